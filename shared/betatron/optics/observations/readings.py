"""A measurement placed on its ring, as one list of readings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import pandas as pd

from betatron.arrays import Floats, Indices, Mask, wrap
from betatron.optics.lattice.ring import Ring
from betatron.optics.linear.response import Quantity, values
from betatron.optics.linear.twiss import Optics, nominal_optics
from betatron.optics.observations.measurement import Measurement

FOLDS = 10
_LARGEST_TUNE_SHIFT = 0.1
# How many neighbours outvote a faulty BPM.
_NEIGHBOURS = 4


@dataclass(frozen=True)
class Readings:
    """Measured values of a `Quantity` at nodes, with the error bars that the files state.

    A BPM's noise enters both of its pairs, so the advances are summed to one phase for each BPM.

    Attributes:
        linked: for a phase, whether a measured advance leads to it from the previous reading.
        link_error: that advance's error bar.
        stray: for a phase, how far it is from what its neighbours suggest, in 2π.
    """

    quantity: Indices
    node: Indices
    value: Floats
    error: Floats
    linked: Mask
    link_error: Floats
    stray: Floats

    @classmethod
    def of(cls, quantity: int, node: Indices, value: Floats, error: Floats) -> "Readings":
        zeros = np.zeros(len(node))
        return cls(np.full(len(node), quantity), node, value + zeros, error + zeros, zeros > 0, zeros, zeros)

    @classmethod
    def join(cls, parts: "list[Readings]") -> "Readings":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    @cached_property
    def phases(self) -> Indices:
        return np.flatnonzero(self.quantity <= Quantity.PHASE_Y)

    @cached_property
    def fold(self) -> Indices:
        """For cross-validation: every tenth BPM's turn-by-turn readings share a number. Others have -1."""
        by_turns = (self.quantity <= Quantity.PHASE_Y) | (self.quantity == Quantity.NORMALISED_DISPERSION)
        return np.where(by_turns, np.searchsorted(np.unique(self.node[by_turns]), self.node) % FOLDS, -1)

    def residual(self, optics: Optics) -> Floats:
        return self.value - values(optics, self.quantity, self.node)

    def arrivals(self, plane: int) -> Indices:
        """The readings at which a measured advance of this plane ends. It starts at the reading before."""
        return np.flatnonzero(self.linked & (self.quantity == plane))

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


def place_measurement(ring: Ring, measurement: Measurement) -> Readings:
    named = {
        name for table in measurement.phases for end in ("NAME", "NAME2") for name in table[end].tolist()
    }
    known, nominal = measurement.without(named - ring.node_of.keys()), nominal_optics(ring)
    parts = [_phases(ring, nominal, plane, known.phases[plane]) for plane in range(2)]
    for plane, tune in enumerate(measurement.tunes):
        shift = wrap(tune - nominal.tunes[[plane]])
        # Files that don't know the tune say zero, or worse. The phases then have to give it.
        if tune > 0 and abs(shift[0]) < _LARGEST_TUNE_SHIFT:
            full = nominal.tunes[plane] + shift
            parts.append(Readings.of(Quantity.TUNE_X + plane, np.array([len(ring.s) - 1]), full, 0 * full))
    for plane, table in enumerate(measurement.beta):
        node, beta, error = on_ring(ring, table)
        parts.append(Readings.of(Quantity.BETA_X + plane, node, np.log(beta), np.minimum(error / beta, 10)))
    node, value, error = on_ring(ring, measurement.dispersion)
    node, first = np.unique(node, return_index=True)
    value, error = value[first].clip(-99, 99), error[first].clip(0, 99)
    parts.append(Readings.of(Quantity.NORMALISED_DISPERSION, node, value, error))
    return Readings.join(parts)


def on_ring(ring: Ring, table: pd.DataFrame) -> tuple[Indices, Floats, Floats]:
    """The node, VALUE and ERROR of the rows whose NAME the ring has."""
    known = (nodes := ring.nodes_named(table["NAME"])) >= 0
    return nodes[known], table["VALUE"].to_numpy(float)[known], table["ERROR"].to_numpy(float)[known]


def _phases(ring: Ring, nominal: Optics, plane: int, pairs: pd.DataFrame) -> Readings:
    start, end = (ring.nodes_named(pairs[column]) for column in ("NAME", "NAME2"))
    # A pair across the ring's start only repeats what the tune says.
    forward = end > start
    node = np.union1d(start[forward], end[forward])
    place = np.searchsorted(node, end)
    adjacent = forward & (place == np.searchsorted(node, start) + 1)
    linked, (change, link_error) = np.zeros(len(node), bool), np.zeros((2, len(node)))
    phase = nominal.phase[plane]
    linked[place[adjacent]] = True
    change[place[adjacent]] = wrap(pairs["PHASE"].to_numpy(float) - phase[end] + phase[start])[adjacent]
    link_error[place[adjacent]] = pairs["ERROR"].to_numpy(float)[adjacent].clip(max=1)

    # Sums are known modulo 1. The neighbours' mean direction says which turn is meant.
    total = np.cumsum(change)
    sums = np.cumsum(np.pad(np.exp(2j * np.pi * total), (_NEIGHBOURS + 1, _NEIGHBOURS)))
    trend = np.unwrap(np.angle(sums[2 * _NEIGHBOURS + 1 :] - sums[: len(node)])) / (2 * np.pi)
    stray = wrap(total - trend)
    quantity, value = np.full(len(node), plane), phase[node] + trend + stray
    return Readings(quantity, node, value, _bpm_errors(link_error), linked, link_error, stray)


def _bpm_errors(link_error: Floats) -> Floats:
    """Each BPM's share of its two pairs' variance, by Richardson-Lucy: one noisy BPM explains both."""
    if not link_error.any():
        return link_error
    stated = link_error[1:] > 0
    pair = np.where(stated, link_error[1:], np.median(link_error[link_error > 0])) ** 2
    share = np.minimum(np.r_[pair[0], pair], np.r_[pair, pair[-1]]) / 2
    for _ in range(3):
        ratio = pair / (share[1:] + share[:-1])
        share *= (np.r_[ratio[0], ratio] + np.r_[ratio, ratio[-1]]) / 2
    return np.sqrt(share)
