"""From a recording to the tune of each frame."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from betatron.files.out_folder import paths_among
from betatron.tune.frames.recording import Recording, RecordingSource, name_of, open_recordings
from betatron.tune.methods import Method, choose_method
from betatron.tune.options import TuneOptions
from betatron.tune.output.result import TuneResult
from betatron.tune.output.spectrogram import Spectrogram
from betatron.tune.output.summary import TABLES, ChannelSummary, TuneSummary


def estimate_tune(
    file: RecordingSource, *, progress: Callable[[float, str], None] | None = None, **options: Any
) -> TuneResult:
    """The tune of each frame of a recording: a file, or an array of turns, frames or spectra.

    The options are the fields of `TuneOptions`. `method` may also be a function from `Spectra` and a window
    to each frame's tune. `progress` is told the fraction that is done.

    >>> result = estimate_tune("example/ramp.npy", window=(0.26, 0.31))  # doctest: +SKIP
    >>> result.table, result.summary.last_tune  # doctest: +SKIP
    """
    function = options["method"] if callable(options.get("method")) else None
    if "method" in options:
        options["method"] = str(options["method"])
    chosen = TuneOptions.checked(options)
    label, make_method = choose_method(function or chosen.method)
    tables, channels, spectrograms = [], [], []
    with open_recordings(file, chosen) as recordings:
        for number, recording in enumerate(recordings):
            window = recording.covered((number and chosen.second_window) or chosen.window)
            own = chosen.model_copy(update={"window": window, "frev": recording.frev})
            method = make_method(recording, own)
            spectrogram = Spectrogram(recording, own.tune_range)
            if progress and not number:
                progress(0, "loading the tracker, which a new installation compiles once")
            for run, block in recording.blocks():
                method.take(run, block)
                spectrogram.take(run, block.amplitudes)
                if progress:
                    progress((number + run.stop / len(recording.times)) / len(recordings), "tracking")
            tables.append(_table(recording, method))
            tables[-1]["tune"] = own.on_window_side(tables[-1]["tune"])
            spectrograms.append(spectrogram)
            channels.append(
                _summarise(recording, tables[-1], TABLES[number], window or own.tune_range, spectrogram)
            )
    summary = TuneSummary(
        file=name_of(file),
        method=label,
        smoothed=chosen.smooth,
        channels=channels,
        **channels[0].model_dump(include={"frames", "frames_ok", "last_tune", "median_tune"}),
    )
    return TuneResult(tables, summary, spectrograms, paths_among(file))


def _table(recording: Recording, method: Method) -> pd.DataFrame:
    tune, sigma, status = method.finish()
    frames = np.arange(len(tune))
    return pd.DataFrame(
        {"frame": frames, "time": recording.times, "tune": tune, "sigma": sigma, "status": status}
    )


def _summarise(
    recording: Recording,
    table: pd.DataFrame,
    name: str,
    window: tuple[float, float],
    spectrogram: Spectrogram,
) -> ChannelSummary:
    tunes, sigmas = table["tune"].dropna(), table["sigma"].dropna()
    return ChannelSummary(
        channel=recording.channel.name,
        table=name,
        plane=recording.channel.plane,
        beam=recording.channel.beam,
        read_as=recording.describe(),
        start_time=recording.start_time,
        window=window,
        frames=len(table),
        frames_ok=len(tunes),
        last_tune=tunes.iloc[-1] if len(tunes) else None,
        median_tune=tunes.median() if len(tunes) else None,
        median_sigma=sigmas.median() if len(sigmas) else None,
        statuses=table["status"].value_counts().to_dict(),
        candidates=spectrogram.candidates(),
    )
