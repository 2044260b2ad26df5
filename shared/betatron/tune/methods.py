"""The estimators behind `--method`, each taking a recording's spectra a block at a time."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np

from betatron.errors import InputError
from betatron.tune.baselines import baseline_tunes
from betatron.tune.frames.analyser import Block
from betatron.tune.frames.recording import Recording
from betatron.tune.frames.spectra import Spectra, bins_within, power_of
from betatron.tune.options import METHODS, OWN_METHODS, TuneOptions
from betatron.tune.tracking.tracker import Tracker, Tunes

# After this many frames, the LHC's exponential average has forgotten a frame to within 1e-9.
AVERAGED_FRAMES = 32
BATCH_FRAMES = 1024
MODEL_MARGIN = 0.05  # A network sees this much of the spectrum at once, in tune units.

Estimator = Callable[[Spectra, tuple[float, float]], np.ndarray]


class Method(Protocol):
    def take(self, run: slice, block: Block) -> None: ...

    def finish(self) -> Tunes: ...


def choose_method(
    name: str | Estimator,
) -> tuple[str, Callable[[Recording, TuneOptions, Recording | None], Method]]:
    """What to call a method, and how to set it up for a recording and that of its other plane, if any.

    `name` may be a model's folder.
    """
    if callable(name):
        return getattr(name, "__name__", "custom"), partial(_Framewise, name)
    if name in OWN_METHODS:
        return name, _Tracked
    if name in METHODS:
        return name, partial(_Framewise, lambda spectra, window: baseline_tunes(name, spectra.within(window)))
    if not Path(name).is_dir():
        raise InputError(f"no method {name!r}; choose from {', '.join(METHODS)}, or give a model's folder")
    from betatron.tune.learning.model import TuneModel

    model = TuneModel.load(name)
    return model.name, partial(_Framewise, model.tunes)


class _Tracked:
    def __init__(self, recording: Recording, options: TuneOptions, other_plane: Recording | None) -> None:
        self.smooths, times = options.smooth, recording.times
        intervals = np.diff(times, prepend=times[0])
        usual = np.median(intervals[1:]) if len(times) > 1 else 0
        self.steps = intervals / usual if usual else np.ones(len(times))
        self.tracker = Tracker(recording.turns, options, recording.form == "turns", usual * recording.frev)
        self.other_blocks = other_plane and other_plane.blocks()
        self.answers: list[np.ndarray] = []

    def take(self, run: slice, block: Block) -> None:
        other = next(self.other_blocks)[1] if self.other_blocks else None
        answers = self.tracker.track(block, self.steps[run], other)
        self.answers.append(answers if self.smooths else self.tracker.brief(answers))

    def finish(self) -> Tunes:
        answers = np.concatenate(self.answers)
        if self.smooths:
            self.tracker.smooth(answers)
        return self.tracker.tunes(answers, is_whole_record=True)


class _Framewise:
    """A baseline or a network. These answer whatever a frame holds, and have no sigma."""

    def __init__(self, estimator: Estimator, recording: Recording, options: TuneOptions, _: object) -> None:
        self.estimator, self.recording, self.window = estimator, recording, options.tune_range
        self.band = bins_within(
            recording.tunes, (self.window[0] - MODEL_MARGIN, self.window[1] + MODEL_MARGIN)
        )
        self.tunes, self.gaps = np.empty(len(recording.times)), np.empty(len(recording.times), bool)
        self.pending: list[np.ndarray] = []
        self.done = 0

    def take(self, run: slice, block: Block) -> None:
        recording = self.recording
        self.pending.append(power_of(block.amplitudes[:, self.band]))
        self.gaps[run] = np.isnan(self.pending[-1][:, 0])
        if run.stop - self.done >= BATCH_FRAMES or run.stop == len(self.tunes):
            power = np.concatenate(self.pending)
            times = recording.times[run.stop - len(power) : run.stop]
            spectra = Spectra(power, recording.tunes[self.band], times, recording.frev, recording.mains)
            self.tunes[self.done : run.stop] = self.estimator(spectra, self.window)[self.done - run.stop :]
            self.pending, self.done = [power[-AVERAGED_FRAMES:]], run.stop

    def finish(self) -> Tunes:
        status = np.where(self.gaps, "gap", np.where(np.isnan(self.tunes), "no_peak", "ok"))
        none = np.full(len(self.tunes), np.nan)
        return Tunes(self.tunes, none, status, none, none)
