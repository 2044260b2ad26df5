"""Tracking frames as they arrive."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from betatron.errors import InputError
from betatron.recordings.limits import MIN_TURNS
from betatron.tune.frames.analyser import Analyser
from betatron.tune.frames.turns_or_spectra import Form, form_of, turns_behind
from betatron.tune.options import FRAME_TURNS, StreamOptions
from betatron.tune.stability import Stability, switched_off
from betatron.tune.tracking.tracker import Tracker

VERSION = 1


class LiveAnswer(NamedTuple):
    """`fast` and `slow` are the feedback's stability measures. `stable` needs a tune, and both in bounds."""

    tune: float | None
    sigma: float | None
    status: str
    fast: float
    slow: float
    stable: bool


class LiveTracker:
    """Answers each frame as `estimate_tune` would in a file. The options are the fields of `StreamOptions`.

    >>> tracker = LiveTracker(window=(0.26, 0.31))
    >>> (answer,) = tracker.update([frame])  # doctest: +SKIP
    """

    def __init__(self, **options: Any) -> None:
        self.options = StreamOptions.checked(options)
        low, high = self.options.tune_range
        unit = high - low if self.options.stability_unit == "window" else 1.0
        self.interval = self.options.step_for(FRAME_TURNS) / self.options.frev  # Until a frame has come.
        self._stability = Stability(self.interval, unit)
        self._last_time: float | None = None
        # Known from the first frame that isn't empty.
        self._length = 0
        self._stages: tuple[Analyser, Tracker] | None = None

    def __repr__(self) -> str:
        low, high = self.options.tune_range
        frames = "no frames yet"
        if self._stages:
            analyser, _ = self._stages
            kind = "frames" if analyser.form == "turns" else "spectra"
            frames = f"{kind} of {analyser.turns} turns"
        last = f", last tune {self._stability.last:.5f}" if np.isfinite(self._stability.last) else ""
        return f"<LiveTracker: tunes {low:g} to {high:g}, {frames}{last}>"

    def update(self, frames: ArrayLike, times: Sequence[float] | None = None) -> list[LiveAnswer]:
        """Answer rows of turns or spectra. `times` (s) let the tracker allow for frames that are missing."""
        rows = np.atleast_2d(frames)
        if rows.ndim != 2 or rows.shape[1] < MIN_TURNS or rows.dtype.kind not in "fiu":
            raise InputError(f"a frame must be {MIN_TURNS} or more real numbers")
        if not len(rows) or (times is not None and len(times) != len(rows)):
            raise InputError("give one or more frames, and a time for each or for none")
        if not self._stages and (rows[:, 1:] > rows[:, :1]).any() | (rows[:, 1:] < rows[:, :1]).any():
            form = form_of(rows, "", self.options)
            self._begin(form, rows.shape[1], rows.shape[1] if form == "turns" else turns_behind(rows))
        if self._stages and rows.shape[1] != self._length:
            raise InputError(f"the stream's frames have {self._length} numbers, and this one {rows.shape[1]}")

        steps = np.ones(len(rows))
        if times is not None:
            before = times[0] if self._last_time is None else self._last_time
            steps = np.diff(times, prepend=before) / self.interval
        self._last_time = None if times is None else times[-1]
        if self._stages:
            analyser, tracker = self._stages
            tunes, sigmas, statuses, *_ = tracker.tunes(tracker.track(analyser.analyse(rows), steps))
        else:
            tunes = sigmas = np.full(len(rows), np.nan)
            statuses = np.full(len(rows), "gap")
        measures = self._stability.update(tunes)
        stable = np.isfinite(tunes) & ~switched_off(measures)
        columns = (self.options.on_window_side(tunes), sigmas, statuses, *measures.T, stable)
        answers = map(LiveAnswer._make, zip(*(column.tolist() for column in columns), strict=True))
        return [
            answer if answer.status == "ok" else answer._replace(tune=None, sigma=None) for answer in answers
        ]

    def _begin(self, form: Form, length: int, turns: int) -> tuple[Analyser, Tracker]:
        self._length = length
        self.interval = self._stability.frame_seconds = self.options.step_for(turns) / self.options.frev
        self._stages = Analyser(form, turns), Tracker(turns, self.options, form == "turns")
        return self._stages

    def to_bytes(self) -> bytes:
        """A line of JSON, then the last frame and the tracker's arrays."""
        header = {"version": VERSION, "stability": asdict(self._stability), "last_time": self._last_time}
        if not self._stages:
            return json.dumps(header).encode()
        analyser, tracker = self._stages
        header |= {"form": analyser.form, "length": self._length, "turns": analyser.turns}
        header |= {"dtype": analyser.previous.dtype.str, "previous": len(analyser.previous)}
        return b"".join([json.dumps(header).encode(), b"\n", analyser.previous.tobytes(), tracker.to_bytes()])

    def restore(self, stored: bytes | None) -> Self:
        """Carry on from `to_bytes`. What another version stored is dropped, and the tracker relocks."""
        line, _, arrays = (stored or b"{}").partition(b"\n")
        header = json.loads(line)
        if header.get("version") == VERSION:
            self._stability, self._last_time = Stability(**header["stability"]), header["last_time"]
            if arrays:
                analyser, tracker = self._begin(header["form"], header["length"], header["turns"])
                analyser.previous = np.frombuffer(arrays, header["dtype"], header["previous"])
                tracker.restore(arrays[analyser.previous.nbytes :])
        return self
