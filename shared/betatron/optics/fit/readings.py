"""A measurement placed on its ring, as one list of readings."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import pandas as pd

from betatron.optics.measurement import Measurement, wrap
from betatron.optics.response import Quantity, values
from betatron.optics.ring import Floats, Indices, Mask, Ring
from betatron.optics.twiss import Optics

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

    def record_fold(self, fold: int, residual: Floats, planes: list[Floats]) -> None:
        """Into each plane's array of advances, write the residuals of those that end at the fold's BPMs."""
        for plane, recorded in enumerate(planes):
            hidden = self.fold[self.arrivals(plane)] == fold
            recorded[hidden] = self.advance_residual(plane, residual)[hidden]


def place_measurement(ring: Ring, nominal: Optics, measurement: Measurement) -> Readings:
    named = pd.concat([table[column] for table in measurement.phases for column in ("NAME", "NAME2")])
    known = measurement.without(set(named.tolist()) - ring.node_of.keys())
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
    node, value, error = on_ring(ring, measurement.dispersion.drop_duplicates("NAME"))
    parts.append(Readings.of(Quantity.NORMALISED_DISPERSION, node, value.clip(-99, 99), error.clip(0, 99)))
    return Readings.join(parts)


def on_ring(ring: Ring, table: pd.DataFrame) -> tuple[Indices, Floats, Floats]:
    """The node, VALUE and ERROR of the rows whose NAME the ring has."""
    nodes = ring.nodes_named(table["NAME"])
    value, error = table[["VALUE", "ERROR"]].to_numpy(float)[nodes >= 0].T
    return nodes[nodes >= 0], value, error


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
