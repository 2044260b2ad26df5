"""From a recording to the tune of each frame."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from betatron.files.out_folder import paths_among
from betatron.tune.coherent.choice import Answers, with_oscillations
from betatron.tune.coherent.planes import line_of_other_plane
from betatron.tune.frames.recording import Recording, RecordingSource, name_of, open_recordings
from betatron.tune.methods import Method, choose_method
from betatron.tune.options import TuneOptions
from betatron.tune.output.channel import channel_summary
from betatron.tune.output.files import joined
from betatron.tune.output.result import TuneResult
from betatron.tune.output.spectrogram import Spectrogram
from betatron.tune.output.summary import TABLES, TuneSummary

Progress = Callable[[float, str], None]


def estimate_tune(
    file: RecordingSource | Sequence[str | Path], *, progress: Progress | None = None, **options: Any
) -> TuneResult:
    """The tune of each frame of a file, a list of files, or an array of turns, frames or spectra.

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
    are_files = isinstance(file, list | tuple) and file and all(isinstance(one, str | Path) for one in file)
    sources: list[Any] = list(file) if are_files else [file]  # type: ignore[arg-type]

    def report(place: int, fraction: float, message: str) -> None:
        if progress:
            progress((place + fraction) / len(sources), message)

    report(0, 0, "loading the tracker, which a new installation compiles once")
    summaries, tables = [], []
    for place, source in enumerate(sources):
        summary, planes, spectrograms = _estimate(source, chosen, label, make_method, partial(report, place))
        summaries.append(summary)
        tables.append(planes)
    if len(sources) > 1:
        (summary, planes), spectrograms = joined(summaries, tables), []
    return TuneResult(planes, summary, spectrograms, paths_among(sources if are_files else file))


def _estimate(
    source: RecordingSource,
    chosen: TuneOptions,
    label: str,
    make_method: Callable[..., Method],
    progress: Progress,
) -> tuple[TuneSummary, list[pd.DataFrame], list[Spectrogram]]:
    settings, tracked, spectrograms = [], [], []
    with open_recordings(source, chosen) as recordings:
        for number, recording in enumerate(recordings):
            window = recording.covered((number and chosen.second_window) or chosen.window)
            own = chosen.model_copy(update={"window": window, "frev": recording.frev})
            method = make_method(recording, own, _other_plane(recording, recordings))
            spectrogram = Spectrogram(recording, own.tune_range)
            for run, block in recording.blocks():
                method.take(run, block)
                spectrogram.take(run, block.amplitudes)
                progress((number + run.stop / len(recording.times)) / len(recordings), "tracking")
            settings.append(own)
            tracked.append(_table(recording, method))
            spectrograms.append(spectrogram)

        choices = [
            partial(with_oscillations, *plane) for plane in zip(recordings, tracked, settings, strict=True)
        ]
        answers: list[Answers] = [choose() for choose in choices]
        if {recording.channel.plane for recording in recordings} == {"H", "V"} and (
            wrong := line_of_other_plane(*(one.oscillations for one in answers))
        ):
            answers[wrong.plane] = choices[wrong.plane](shunned=wrong.tune)
        planes = zip(recordings, answers, settings, spectrograms, TABLES, strict=False)
        channels = [channel_summary(*plane) for plane in planes]
    if label == "auto":
        label = " and ".join(sorted(set().union(*(one.methods for one in answers)))) or "tracker"
    tables = [one.table for one in answers]
    return TuneSummary.of(name_of(source), label, chosen.smooth, channels, tables), tables, spectrograms


def _table(recording: Recording, method: Method) -> pd.DataFrame:
    frames = np.arange(len(recording.times))
    return pd.DataFrame({"frame": frames, "time": recording.times, **method.finish()._asdict()})


def _other_plane(recording: Recording, recordings: list[Recording]) -> Recording | None:
    """The same beam's other plane, if that was chosen too and has the same frames."""
    for other in recordings:
        mine, theirs = ((one.channel.beam, one.form, one.turns, len(one.times)) for one in (recording, other))
        if {recording.channel.plane, other.channel.plane} == {"H", "V"} and mine == theirs:
            return other
    return None
