"""A kick's samples as one matrix, with a row for each channel: a BPM in one plane."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from betatron.arrays import Floats, Indices, Mask, Singles
from betatron.errors import InputError
from betatron.recordings.bpm_turns import BpmTurns
from betatron.recordings.limits import MIN_TURNS

# Channels of each plane. They give the lines and their envelopes, for a tenth of the whole LHC's cost.
_SAMPLED = 40
_MOST_MISSING = 0.1


@dataclass(frozen=True)
class Record:
    """The x channels come first.

    Attributes:
        values: (channels, turns), less each channel's `centre`. A missing sample is zero.
        first_turn: the file's turn in the first column.
        missing: by channel, which samples are missing, if any is.
        dead: by channel, why it has nothing to analyse.
    """

    names: list[str]
    planes: Indices
    values: Singles
    centres: Floats
    first_turn: int
    missing: dict[int, Mask]
    dead: dict[int, str]

    @classmethod
    def of(cls, turns: BpmTurns) -> Self:
        counts, span = [len(names) for names in turns.names], _filled_turns(turns)
        values, centres = np.empty((sum(counts), span.stop - span.start), np.float32), np.zeros(sum(counts))
        with np.errstate(invalid="ignore", over="ignore"):
            for samples, rows in zip(turns.samples, (slice(counts[0]), slice(counts[0], None)), strict=True):
                # An offset of 10⁹ counts would leave single precision no digits for the oscillation.
                some = np.sort(samples[:, np.linspace(span.start, span.stop - 1, 15, dtype=int)], axis=1)
                centre = np.nan_to_num(some[:, 7:8], posinf=0, neginf=0)
                np.subtract(samples[:, span], centre, out=values[rows], casting="unsafe")
                centres[rows] = centre[:, 0]
            squares = np.vecdot(values, values)
        missing = {}
        for channel in np.flatnonzero(~np.isfinite(squares)).tolist():
            missing[channel] = ~(np.abs(values[channel]) < 1e15)
            values[channel, missing[channel]] = 0
            squares[channel] = values[channel] @ values[channel]
        dead = dict.fromkeys(np.flatnonzero(squares == 0).tolist(), "constant")
        dead |= {channel: "no data" for channel, gaps in missing.items() if gaps.mean() > _MOST_MISSING}
        names = [*turns.names[0], *turns.names[1]]
        return cls(names, np.repeat([0, 1], counts), values, centres, span.start, missing, dead)

    def during(self, span: slice) -> Self:
        missing = {channel: gaps[span] for channel, gaps in self.missing.items()}
        start = self.first_turn + span.start
        return type(self)(
            self.names, self.planes, self.values[:, span], self.centres, start, missing, self.dead
        )

    @property
    def turns(self) -> int:
        return self.values.shape[1]

    @property
    def live(self) -> Mask:
        return ~np.isin(np.arange(len(self.names)), list(self.dead))

    @property
    def sampled_channels(self) -> Indices:
        """Some live channels of each plane. They are drawn: a stride could match the lattice's cells."""
        rng, each = np.random.default_rng(0), (np.flatnonzero(self.live & (self.planes == p)) for p in (0, 1))
        return np.concatenate([np.sort(rng.permutation(channels)[:_SAMPLED]) for channels in each])


def _filled_turns(turns: BpmTurns) -> slice:
    """Without the turns at either end in which most BPMs stand still, as where a file is padded."""
    some = np.vstack([samples[:: 1 + len(samples) // 16] for samples in turns.samples])
    with np.errstate(invalid="ignore"):
        moving = (np.abs(np.diff(some)) > 0).sum(axis=0)
    filled = np.flatnonzero(moving > moving.max(initial=0) / 4)
    if some.shape[1] < MIN_TURNS:
        raise InputError(f"{turns.file}: is cut off at {some.shape[1]} turns; {MIN_TURNS} are needed")
    if not len(filled):
        raise InputError(f"{turns.file}: has no oscillation: its BPMs read constants, or nothing")
    # The step into a padding counts as a move.
    start, stop = int(filled[0] + (filled[0] > 0)), int(filled[-1] + 1 + (filled[-1] == len(moving) - 1))
    if stop - start < MIN_TURNS:
        raise InputError(
            f"{turns.file}: is cut off after {stop - start} turns of data; {MIN_TURNS} are needed"
        )
    return slice(start, stop)
