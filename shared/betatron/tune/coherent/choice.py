"""Letting the evidence choose, frame by frame, between the tracker's answers and those of fitted lines."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from betatron.arrays import robust_rms
from betatron.errors import InputError
from betatron.harmonics.projection import power
from betatron.tune.coherent.cleaning import centred, cleaned, kick_turns
from betatron.tune.coherent.evidence import are_summits, has_peak, keep_falling
from betatron.tune.coherent.interference import Interference
from betatron.tune.coherent.oscillation import Oscillation, find_oscillation
from betatron.tune.coherent.rows import Row, rows_of
from betatron.tune.frames.recording import Recording
from betatron.tune.options import TuneOptions

LONGEST_FIT = 1 << 17  # Turns. A longer record is fitted in stretches.
MANY_FRAMES = 16  # From so many answers, the tracker's own show whether the beam can be keeping its phase.
MOST_FRAMES = 256  # With more answers, the tracker's stand: a fit takes a hundred times as long.
LOUD = 3.0  # In power, over the usual. No steady signal gets this loud for 256 turns.
RESTLESS = 0.25  # Bins. Answers that scatter by more follow a resonance, or a tune that moves.
LEAST_STRENGTH = 25.0  # In χ². In a frame where a line has less, it has faded.
STRAYING = 30.0  # A line's wander, above which it has no one tune for many frames.
BESIDE = 4  # Bins, beyond which a peak is not the line's own.
LEAD = 16  # Turns before a kick that go with it, for the fit to place it exactly.


class Answers(NamedTuple):
    """`methods` names those of "tracker" and "harmonics" that gave an answer in the table."""

    table: pd.DataFrame
    oscillations: list[Oscillation]
    methods: set[str]


def with_oscillations(
    recording: Recording, table: pd.DataFrame, options: TuneOptions, shunned: float = np.nan
) -> Answers:
    """A method's table, with the answers of the oscillations that the turns hold.

    The tunes come as a spectrum shows them, and leave on the side of 0.5 where they belong. A line at the
    tune `shunned` is the other plane's.
    """
    merger = _Merger(recording, table, options)
    if options.method == "harmonics" and recording.form != "turns":
        raise InputError(
            f"--method harmonics needs turns, and channel {recording.channel.name} holds spectra"
        )
    if options.method == "harmonics":
        stretches = _stretches(recording)
    elif (
        options.method == "auto" and recording.form == "turns" and not _is_settled(recording, table, options)
    ):
        stretches = _likeliest_first(recording, options)
    else:
        stretches = []
    # A stretch costs far more than it does the tracker, so a search stops once it is mostly in vain.
    successes = failures = 0
    for first, stop in stretches:
        is_found = merger.take(first, stop, shunned)
        successes, failures = successes + is_found, failures + (not is_found)
        if failures > successes + (recording.cut is None) and options.method == "auto":
            break
    return merger.finish()


def _is_settled(recording: Recording, table: pd.DataFrame, options: TuneOptions) -> bool:
    """Whether the tracker has followed a resonance, or a tune that moves, through many frames."""
    tunes = table["tune"].dropna()
    if len(tunes) < MANY_FRAMES:
        return False
    is_followed = len(tunes) >= np.ptp(tunes.index) / 2
    is_restless = recording.cut and robust_rms(tunes.to_numpy() - tunes.median()) * recording.turns > RESTLESS
    if is_followed and (len(tunes) > MOST_FRAMES or is_restless):
        return True
    some = tunes.iloc[:: len(tunes) // MANY_FRAMES]
    frames = _frames(recording, some.index).real
    if is_followed and not are_summits(frames, some.to_numpy()):
        return True
    # Under a comb, a summit may be a harmonic that the resonance has raised.
    return not keep_falling(frames, some.to_numpy()) and _has_comb(recording, options, tunes.index[0])


def _has_comb(recording: Recording, options: TuneOptions, frame: int = 0) -> bool:
    """From this frame on. A comb that is only on the beam shows once the beam is there."""
    length, step = recording.cut or (frame + 1, 1)
    turns = recording.read(slice(frame * step, min(frame * step + LONGEST_FIT // 4, length))).ravel()
    return Interference.of(turns, options).has_comb


def _frames(recording: Recording, numbers: Iterable[int]) -> np.ndarray:
    step, size = (recording.cut[1], recording.turns) if recording.cut else (1, 1)
    return np.array([centred(recording.read(slice(n * step, n * step + size)).ravel()) for n in numbers])


def _stretches(recording: Recording) -> list[tuple[int, int]]:
    """Rows, or the turns of a column, to be fitted together."""
    if recording.cut is None:
        return list(pairwise(range(len(recording.times) + 1)))
    length = recording.cut[0]
    return list(pairwise(np.linspace(0, length, -(-length // LONGEST_FIT) + 1).astype(int).tolist()))


def _likeliest_first(recording: Recording, options: TuneOptions) -> list[tuple[int, int]]:
    """The stretches of a long column, by how much they look like a kick. Under a comb, only those that do."""
    stretches = _stretches(recording)
    if len(stretches) == 1 or recording.cut is None:
        return stretches
    loudness = {stretch: _loudness(recording.read(slice(*stretch))) for stretch in stretches}
    least = LOUD if _has_comb(recording, options) else 0
    return sorted((stretch for stretch in stretches if loudness[stretch] >= least), key=loudness.__getitem__)[
        ::-1
    ]


def _loudness(turns: np.ndarray) -> float:
    """The greatest power of 256 successive turns, over the usual one."""
    with np.errstate(all="ignore"):
        levels = np.nan_to_num(power(np.diff(turns[: len(turns) // 256 * 256].reshape(-1, 256))))
        return float(np.nan_to_num(levels.max() / np.median(levels)))


def _is_above_half(recording: Recording, tunes: np.ndarray) -> bool:
    """Whether complex turns have more power at 1 − q than at q, where the tracker saw their real part."""
    answered = np.flatnonzero(np.isfinite(tunes))
    if not len(some := answered[:: len(answered) // MANY_FRAMES + 1]):
        return False
    heights = np.abs(np.fft.fft(_frames(recording, some) * np.hanning(recording.turns))) ** 2
    near = np.rint(tunes[some, None] * recording.turns).astype(int) + np.arange(-BESIDE, BESIDE + 1)
    above, below = (np.take_along_axis(heights, side * near, axis=1).sum() for side in (-1, 1))
    return bool(above > below)


class _Merger:
    """Turns are numbered through the recording. Rows that are separate records count as if end to end."""

    def __init__(self, recording: Recording, table: pd.DataFrame, options: TuneOptions) -> None:
        self.recording, self.table, self.options = recording, table, options
        self.turns, self.tracked = recording.turns, table["tune"].to_numpy()
        length, step = recording.cut or (len(table) * self.turns, self.turns)
        # One more frame ends with the record. It is listed only for a kick that no other frame holds.
        self.starts = np.append(np.arange(len(table)) * step, length - self.turns)
        self.rows: dict[int, Row] = {}
        self.overruled = np.zeros(len(table), bool)
        self.oscillations: list[Oscillation] = []

    def take(self, first: int, stop: int, shunned: float) -> bool:
        """Fit one stretch, and say whether that gave an answer."""
        values = cleaned(self.recording.read(slice(first, stop)).ravel())
        first *= 1 if self.recording.cut else self.turns
        kicks = [turn - LEAD for turn in kick_turns(values)]
        if len(kicks) > 1 + len(values) / self.turns / 2 and len(self.table) > 1:
            return False  # The frames hold several each, which the tracker follows.
        found = [
            oscillation
            for begin, end in pairwise([0, *kicks, len(values)])
            if (oscillation := find_oscillation(values[begin:end], self.options, first + begin, shunned))
        ]
        if kicks and any(one.is_resonance for one in found):
            return False  # They were only its swells.
        residual = centred(values)
        for one in found:
            residual[one.start - first : one.stop - first] = one.residual
        inside = np.flatnonzero((self.starts >= first) & (self.starts + self.turns <= first + len(values)))
        inside = inside[inside < len(self.table)]

        def is_backed(frames: np.ndarray) -> bool:
            """Whether the lines leave a peak where the tracker has its answers for these frames."""
            frames = frames[np.isin(frames, inside) & np.isfinite(self.tracked[frames])]
            turns = residual.real[self.starts[frames, None] - first + np.arange(self.turns)]
            return self.options.method == "auto" and has_peak(turns, self.tracked[frames])

        is_answered = False
        kicked = np.array([one.line.tune for one in found if one.is_kick])
        for one in found:
            if len(kicked) and not one.is_kick and np.abs(kicked - one.line.tune).min() * self.turns > BESIDE:
                continue  # A line that stays, between kicks.
            rows = self._rows(one)
            frames = np.array([frame for frame in rows if frame < len(self.table)], int)
            tunes = np.array([abs(rows[frame].tune - round(rows[frame].tune)) for frame in frames])
            is_own = np.abs(self.tracked[frames, None] - one.overtones()) * self.turns <= BESIDE
            elsewhere = frames[
                (np.abs(self.tracked[frames] - tunes) * self.turns > BESIDE) & ~is_own.any(axis=1)
            ]
            if (
                not one.is_kick
                and len(elsewhere) > np.isfinite(self.tracked[frames]).sum() / 2
                and is_backed(elsewhere)
            ):
                continue  # A line that stays, with a beam beside it.
            if not one.is_kick and one.wander > STRAYING and len(self.table) > 1:
                if self.options.method == "auto" and np.isfinite(self.tracked[frames]).mean() > 0.5:
                    continue
                rows = {
                    frame: row._replace(tune=row.raw_tune, sigma=row.raw_sigma) for frame, row in rows.items()
                }
            for frame, row in rows.items():
                self.rows[frame] = max(row, self.rows.get(frame, row), key=lambda row: row.strength)
            self.oscillations.append(one)
            is_answered = True
        if is_answered:
            others = inside[~np.isin(inside, list(self.rows))]
            self.overruled[others] = not is_backed(others)
        return is_answered

    def _rows(self, oscillation: Oscillation) -> dict[int, Row]:
        """Of the frames in which the line hasn't faded."""
        rows = rows_of(oscillation, self.starts, self.turns)
        extra = rows.pop(len(self.table), None)
        best = max((row.strength for row in rows.values()), default=0)
        if extra and extra.strength > 2 * best:
            return {len(self.table): extra}
        return {frame: row for frame, row in rows.items() if row.strength >= min(LEAST_STRENGTH, best)}

    def finish(self) -> Answers:
        recording, options, extra = self.recording, self.options, len(self.table)
        columns = {name: column.to_numpy(copy=True) for name, column in self.table.items()}
        numbers = [name for name in Row._fields if name in columns]
        overruled = (self.overruled | (options.method == "harmonics")) & (columns["status"] != "gap")
        for name in numbers:
            columns[name][overruled] = np.nan
        columns["status"][overruled] = "no_peak"
        if extra in self.rows:
            columns = {name: np.append(column, column[-1]) for name, column in columns.items()}
            columns["frame"][-1] = extra
            columns["time"][-1] += (self.starts[-1] - self.starts[-2]) / recording.frev

        # The tracker sees only a real part, but a line that was fitted to complex turns is on its own side.
        is_mirrored = options.on_window_side(0) or (
            recording.is_complex and not options.window and _is_above_half(recording, self.tracked)
        )
        frames = np.array(list(self.rows), int)
        mirrored = np.full(len(columns["tune"]), bool(is_mirrored))
        mirrored[frames] &= not recording.is_complex
        for name in numbers:
            columns[name][frames] = [getattr(row, name) for row in self.rows.values()]
            if name.endswith("tune"):
                columns[name][mirrored] = 1 - columns[name][mirrored]
        columns["status"][frames] = "ok"
        counts = {"harmonics": len(frames), "tracker": np.isfinite(columns["tune"]).sum() - len(frames)}
        methods = {name for name, count in counts.items() if count}
        return Answers(pd.DataFrame(columns), sorted(self.oscillations, key=lambda one: one.start), methods)
