"""The report of a tune job."""

from datetime import UTC, datetime
from math import ceil

import numpy as np
import pandas as pd

from betatron.reports import Figure, Report, Table, band, heatmap, line, points
from betatron.tune.baselines import baseline_tunes
from betatron.tune.output.spectrogram import Spectrogram
from betatron.tune.output.summary import ChannelSummary, TuneSummary
from betatron.tune.stability import LHC_WINDOW_WIDTH, THRESHOLD, Stability

MOST_POINTS = 5000  # In a curve.
OVERLAID = ("bq", "wma15")  # Where the spectrogram has kept every frame.
TIME = "Time [s]"


def tune_report(summary: TuneSummary, tables: list[pd.DataFrame], spectrograms: list[Spectrogram]) -> Report:
    several = len(tables) > 1
    facts = {"Method": summary.method + (", smoothed" if summary.smoothed else "")}
    cards, warnings = [], []
    for number, (channel, table) in enumerate(zip(summary.channels, tables, strict=True), 1):
        tab = f"{number}: {channel.plane or channel.channel}" if several else ""
        of = f" ({tab})" if several else ""
        facts[f"Last tune{of}"] = _last_tune(table)
        facts[f"Frames with a tune{of}"] = f"{channel.frames_ok:,} of {channel.frames:,}"
        cards.append(_sections(channel, table, spectrograms[number - 1], tab))
        if not channel.frames_ok:
            low, high = channel.window
            advice = " If a candidate is the tune, put the window around it." * bool(channel.candidates)
            warnings.append(f"Channel {channel.channel} shows no tune from {low:g} to {high:g}.{advice}")
    facts["Read as"] = summary.channels[0].read_as
    if start := summary.channels[0].start_time:
        facts["Start"] = f"{datetime.fromtimestamp(start, UTC):%Y-%m-%d %H:%M:%S} UTC"
    sections = [section for alike in zip(*cards, strict=True) for section in alike]
    return Report(f"Tune of {summary.file}", facts, sections, warnings)


def _last_tune(table: pd.DataFrame) -> str:
    answered = table.dropna(subset="tune")
    if answered.empty:
        return "none"
    tune, sigma = answered[["tune", "sigma"]].iloc[-1]
    digits = max(5, ceil(-np.log10(sigma))) if sigma > 0 else 5
    return f"{tune:.{digits}f}" + (f" ± {sigma:.{digits}f}" if sigma > 0 else "")


def _sections(
    channel: ChannelSummary, table: pd.DataFrame, spectrogram: Spectrogram, tab: str
) -> list[Figure | Table]:
    every = ceil(len(table) / MOST_POINTS)
    time, tune, sigma = table[["time", "tune", "sigma"]].to_numpy().T
    interval = np.median(np.diff(time)) if len(time) > 1 else 0
    fast, slow = Stability(interval or 1.0, LHC_WINDOW_WIDTH).update(tune)[::every].T
    time, tune, sigma = time[::every], tune[::every], sigma[::every]
    mark = line if len(time) > 50 else points
    spectrum, frames = spectrogram.last_spectrum()
    with np.errstate(divide="ignore"):
        decibels = np.where(spectrum > 0, 10 * np.log10(spectrum), np.nan)
    spectra = spectrogram.spectra()
    image = heatmap(spectra.times, spectra.tunes, spectra.power)
    curves = [band("tune", time, tune, 2 * sigma), mark("tune", time, tune)]
    if spectrogram.group == 1 and np.ptp(spectrogram.window) > 32 * spectra.bin_width:
        for method in OVERLAID:
            tunes = baseline_tunes(method, spectra.within(spectrogram.window))
            curves.append(mark(method.upper(), spectra.times, tunes, visible="legendonly"))
    return [
        Figure("Spectrogram", TIME, "Tune", [image, *curves], tab=tab),
        Figure("Tune", TIME, "Tune", curves, caption="The band is two sigma on each side.", tab=tab),
        Figure(
            "Stability",
            TIME,
            "Mean change a frame [share of a 100-bin window]",
            [line("fast (2 s)", time, fast), line("slow (10 s)", time, slow)],
            caption=f"The LHC's tune feedback switches off when either passes {THRESHOLD}.",
            tab=tab,
        ),
        Figure(
            "Spectrum",
            "Tune",
            "Power [dB]",
            [line("mean", spectrogram.tunes, decibels)],
            caption=f"The mean of the last {frames} frames.",
            tab=tab,
        ),
        Table(
            "Candidates",
            ["Tune", "Half-width", "Height [dB]"],
            [[peak.tune, peak.half_width, peak.height_db] for peak in channel.candidates],
            caption="The peaks of that spectrum. To follow another, put the window around it.",
            tab=tab,
        ),
    ]
