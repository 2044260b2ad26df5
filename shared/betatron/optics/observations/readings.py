"""Readings of several kinds at the nodes of one ring, as one list."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betatron.arrays import Floats, Indices, Mask, wrap
from betatron.optics.lattice.ring import Ring
from betatron.optics.linear.response import Response, driving_terms
from betatron.optics.linear.twiss import Optics
from betatron.optics.observations.observable import Observable

FOLDS = 10
_ARRAYS = ("node", "value", "error", "linked", "link_error", "departure")


@dataclass(frozen=True)
class Readings:
    """Measured values at nodes, with the error bars that the files state.

    Attributes:
        runs: the kinds in the order of the arrays, each with its number of readings.
        linked: for a phase, whether a measured advance leads to it from the previous reading.
        link_error: that advance's error bar.
        departure: for a phase, how far it is from what its neighbours suggest, in 2π.
    """

    runs: tuple[tuple[Observable, int], ...]
    node: Indices
    value: Floats
    error: Floats
    linked: Mask
    link_error: Floats
    departure: Floats

    @classmethod
    def of(
        cls, kind: Observable, node: Indices, value: Floats | float = 0.0, error: Floats | float = 0.0
    ) -> "Readings":
        zeros = np.zeros(len(node))
        return cls(((kind, len(node)),), node, value + zeros, error + zeros, zeros > 0, zeros, zeros)

    @classmethod
    def join(cls, parts: "Sequence[Readings]") -> "Readings":
        runs = tuple(run for part in parts for run in part.runs)
        return cls(runs, *(np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAYS))

    def __len__(self) -> int:
        return len(self.node)

    def by_kind(self) -> Iterator[tuple[Observable, slice]]:
        """Each kind that has readings, and their rows."""
        start = 0
        for kind, count in self.runs:
            if count:
                yield kind, slice(start, start + count)
            start += count

    def part(self, kind: Observable, rows: slice) -> "Readings":
        """One of those that `by_kind` lists."""
        return Readings(((kind, rows.stop - rows.start),), *(getattr(self, name)[rows] for name in _ARRAYS))

    def where(self, chosen: Callable[[Observable], bool]) -> Mask:
        """The readings whose kind is `chosen`."""
        return np.repeat([chosen(kind) for kind, _ in self.runs], [count for _, count in self.runs])

    def kind_at(self, row: int) -> Observable:
        return next(kind for kind, rows in self.by_kind() if row < rows.stop)

    @cached_property
    def plane(self) -> Indices:
        return self.where(lambda kind: kind.plane == 1).astype(np.intp)

    @cached_property
    def phases(self) -> Indices:
        return np.flatnonzero(self.where(lambda kind: kind.accumulates))

    def phases_in(self, plane: int) -> Indices:
        return self.phases[self.plane[self.phases] == plane]

    @cached_property
    def fold(self) -> Indices:
        """For cross-validation: every tenth BPM's turn-by-turn readings share a number. Others have -1."""
        by_turns = self.where(lambda kind: kind.from_turns)
        return np.where(by_turns, np.searchsorted(np.unique(self.node[by_turns]), self.node) % FOLDS, -1)

    def predict(self, optics: Optics) -> Floats:
        return np.concatenate([kind.predict(optics, self.node[rows]) for kind, rows in self.by_kind()])

    def residual(self, optics: Optics) -> Floats:
        return self.value - self.predict(optics)

    def response(self, ring: Ring, optics: Optics) -> Response:
        """How the predictions follow the strengths, to first order around these optics."""
        ends = [*self.exciters, len(ring.s) - 1]
        near, around = np.empty((len(self), optics.terms)), np.zeros((len(self), len(ends), optics.terms))
        for kind, rows in self.by_kind():
            near[rows], around[rows, -1], at_exciter = kind.derivatives(optics, self.node[rows])
            if kind.drive:
                around[rows, ends.index(kind.drive.node)] += at_exciter
        terms = driving_terms(ring, optics)
        return Response(self.node, terms, near, around.reshape(len(self), -1), np.array(ends))

    @property
    def exciters(self) -> list[int]:
        """The nodes at which the readings' motion is driven."""
        return sorted({kind.drive.node for kind, _ in self.by_kind() if kind.drive})

    def arrivals(self, plane: int) -> Indices:
        """The readings at which a measured advance of this plane ends. It starts at the reading before."""
        return np.flatnonzero(self.linked & (self.plane == plane))

    def advance_residual(self, plane: int, residual: Floats) -> Floats:
        """From the residual of every reading to that of each of the plane's advances."""
        rows = self.arrivals(plane)
        return wrap(residual[rows] - residual[rows - 1])


def cross_validate(
    readings: Sequence[Readings], blind: Callable[[int], Sequence[Floats]]
) -> list[list[Floats]]:
    """For each beam and plane, the residual of each advance when the BPM that it ends at is hidden.

    `blind(fold)` gives each beam's residuals from a method that wasn't shown that fold.
    """
    found = [[np.zeros(len(read.arrivals(plane))) for plane in range(2)] for read in readings]
    for fold in range(FOLDS):
        for read, residual, planes in zip(readings, blind(fold), found, strict=True):
            for plane, recorded in enumerate(planes):
                hidden = read.fold[read.arrivals(plane)] == fold
                recorded[hidden] = read.advance_residual(plane, residual)[hidden]
    return found
