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
    """Several files have no spectrograms."""
    several = len(tables) > 1
    facts = {"Method": summary.method + (", smoothed" if summary.smoothed else "")}
    cards, warnings = [], []
    for number, (channel, table) in enumerate(zip(summary.channels, tables, strict=True), 1):
        tab = f"{number}: {channel.plane or channel.channel}" if several else ""
        of = f" ({tab})" if several else ""
        facts[f"Last tune{of}"] = _last_tune(table)
        facts |= {name + of: text for name, text in _kick_facts(channel).items()}
        facts[f"Frames with a tune{of}"] = f"{channel.frames_ok:,} of {channel.frames:,}"
        facts[f"Channel{of}"] = channel.channel + (f", beam {channel.beam}" if channel.beam else "")
        facts[f"Window{of}"] = "{:g} to {:g}".format(*channel.window)
        cards.append(
            _sections(channel, table, spectrograms[number - 1], tab)
            if spectrograms
            else [_overview(table, tab)]
        )
        if not channel.frames_ok:
            low, high = channel.window
            advice = " If a candidate is the tune, put the window around it." * bool(channel.candidates)
            warnings.append(f"Channel {channel.channel} shows no tune from {low:g} to {high:g}.{advice}")
    if summary.tune_distance is not None:
        facts["Distance of the tunes"] = f"{summary.tune_distance:.5f}"
    facts["Input"], facts["Read as"] = summary.file, summary.channels[0].read_as
    facts["Start"] = _date(summary.channels[0].start_time) or "not in the file"
    sections = [section for alike in zip(*cards, strict=True) for section in alike]
    return Report(f"Tune of {summary.file}", facts, sections + _lists(summary), warnings)


def _date(seconds: float | None) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC" if seconds else ""


def _kick_facts(channel: ChannelSummary) -> dict[str, str]:
    """Of the last kick or drive."""
    facts = {
        "Natural tune": channel.natural_tune and f"{channel.natural_tune:.5f}",
        "Amplitude": channel.amplitude and f"{channel.amplitude:.4g}",
        "Damping time": channel.damping_turns and f"{channel.damping_turns:.4g} turns",
    }
    return {name: text for name, text in facts.items() if isinstance(text, str)}


def _overview(table: pd.DataFrame, tab: str) -> Figure | Table:
    time, tune, sigma = table[["time", "tune", "sigma"]].to_numpy()[:: ceil(len(table) / MOST_POINTS)].T
    return Figure(
        "Tune", TIME, "Tune", [points("tune", time, tune, 2 * sigma)], caption="Bars are two sigma.", tab=tab
    )


def _lists(summary: TuneSummary) -> list[Figure | Table]:
    """The files, if there are several, and the fitted lines, if there are any."""
    files = [
        [
            one.file,
            one.channel,
            _date(one.start_time),
            one.method,
            _with_sigma(one.tune, one.sigma),
            one.amplitude,
            one.damping_turns,
        ]
        for one in summary.files
    ]
    lines = [
        [
            channel.channel,
            one.role,
            _with_sigma(one.tune, one.sigma),
            one.amplitude,
            one.damping_turns,
            one.first_turn,
            one.turns,
        ]
        for channel in summary.channels
        for one in channel.lines
    ]
    kick = ["Tune", "Amplitude", "Damping time [turns]"]
    tables = [
        Table("Files", ["File", "Channel", "Start", "Method", *kick], files),
        Table("Fitted lines", ["Channel", "Line", *kick, "From turn", "Turns"], lines),
    ]
    return [table for table in tables if table.rows]


def _last_tune(table: pd.DataFrame) -> str:
    answered = table.dropna(subset="tune")
    return "none" if answered.empty else _with_sigma(*answered[["tune", "sigma"]].iloc[-1])


def _with_sigma(tune: float | None, sigma: float | None) -> str:
    if tune is None or sigma is None or not sigma > 0:
        return "none" if tune is None else f"{tune:.5f}"
    digits = max(5, ceil(-np.log10(sigma)))
    return f"{tune:.{digits}f} ± {sigma:.{digits}f}"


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
    is_mirrored = (channel.last_tune or channel.window[0]) >= 0.5

    def on_side(tunes: np.ndarray) -> np.ndarray:
        return 1 - tunes if is_mirrored else tunes

    order = slice(None, None, -1 if is_mirrored else 1)
    image = heatmap(spectra.times, on_side(spectra.tunes)[order], spectra.power[:, order])
    curves = [band("tune", time, tune, 2 * sigma), mark("tune", time, tune)]
    if spectrogram.group == 1 and np.ptp(spectrogram.window) > 32 * spectra.bin_width:
        for method in OVERLAID:
            tunes = baseline_tunes(method, spectra.within(spectrogram.window))
            curves.append(mark(method.upper(), spectra.times, on_side(tunes), visible="legendonly"))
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
            [line("mean", on_side(spectrogram.tunes), decibels)],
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
