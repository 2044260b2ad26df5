"""The betatron phase at each BPM, in units of 2π, from the measured advances between BPMs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from betatron.arrays import Floats, Indices, wrap
from betatron.errors import InputError
from betatron.files.tfs import TfsFile
from betatron.optics.lattice.ring import Ring
from betatron.optics.linear.twiss import Optics, nominal_optics
from betatron.optics.observations.folder import MeasurementFolder, error_bars, rows_where
from betatron.optics.observations.observable import PLANES, Noise, Observable
from betatron.optics.observations.readings import Readings

if TYPE_CHECKING:
    from betatron.optics.observations.measurement import Measurement

# In order of preference. GetLLM's plain file is the driven motion whenever a free one exists.
PHASE_FILES = ("phase_{}.tfs", "getphase{}_free.out", "getphase{}_free2.out", "getphase{}.out")
DRIVEN_FILE = "phase_driven_{}.tfs"
# How many neighbours on each side outvote a faulty BPM.
_NEIGHBOURS = 4
# The noise that the error bars leave out, of a BPM and between two, before the data say otherwise. In 2π.
_UNSTATED_RMS, _SLIP_RMS = 1e-4, 5e-5


@dataclass(frozen=True)
class DrivenPhases:
    """The advances while exciters drove the beam. Each tuple has an entry for x and one for y.

    Attributes:
        phases: as `Measurement.phases`.
        tunes: the drive's; NaN if the files don't give them.
        exciters: the elements' names; empty if the files don't give them.
        alone: whether no free phases were derived from them.
        natural_tunes: "measured" in the kicks themselves, "assumed" to lie at the intended distance from the
            drive's, or only the "model"'s, which the fit doesn't use. Empty if the files don't say.
    """

    phases: tuple[pd.DataFrame, ...]
    tunes: tuple[float, ...]
    exciters: tuple[str, ...]
    alone: bool
    natural_tunes: str


class Phase(Observable):
    """A BPM's noise enters both of its pairs, so the advances are summed to one phase for each BPM."""

    title, from_turns, follows_drive, accumulates = "phase", True, True, True

    @classmethod
    def read(cls, folder: MeasurementFolder) -> dict[str, Any]:
        free = [phase_table(folder, plane) for plane in PLANES]
        parts: dict[str, Any] = {"phases": tuple(map(_pairs, free, "XY"))}
        parts["is_compensated"] = "_free" in free[0].path.name.lower() or free[0].headers.get(
            "COMPENSATION", ""
        ).lower() in ("model", "equation")
        driven = [_driven_table(folder, plane, table) for plane, table in zip(PLANES, free, strict=True)]
        if all(table is not None for table in driven):
            parts["driven"] = _driven_phases([table for table in driven if table], free)
        return parts

    def place(self, ring: Ring, measurement: Measurement) -> Readings:
        pairs = (measurement.driven if measurement.driven and self.drive else measurement).phases[self.plane]
        start, end = (ring.nodes_named(pairs[column]) for column in ("NAME", "NAME2"))
        # A pair across the ring's start only repeats what the tune says.
        forward = end > start
        node = np.union1d(start[forward], end[forward])
        place = np.searchsorted(node, end)
        adjacent = forward & (place == np.searchsorted(node, start) + 1)
        linked, (change, link_error) = np.zeros(len(node), bool), np.zeros((2, len(node)))
        phase = self.predict(nominal_optics(ring), np.arange(len(ring.s)))
        linked[place[adjacent]] = True
        change[place[adjacent]] = wrap(pairs["PHASE"].to_numpy(float) - phase[end] + phase[start])[adjacent]
        link_error[place[adjacent]] = pairs["ERROR"].to_numpy(float)[adjacent].clip(max=1)

        # Sums are known modulo 1. The neighbours' mean direction says which turn is meant.
        total = np.cumsum(change)
        sums = np.cumsum(np.pad(np.exp(2j * np.pi * total), (_NEIGHBOURS + 1, _NEIGHBOURS)))
        trend = np.unwrap(np.angle(sums[2 * _NEIGHBOURS + 1 :] - sums[: len(node)])) / (2 * np.pi)
        departure = wrap(total - trend)
        value, error = phase[node] + trend + departure, _bpm_errors(link_error)
        return Readings(((self, len(node)),), node, value, error, linked, link_error, departure)

    def predict(self, optics: Optics, nodes: Indices) -> Floats:
        return optics.oscillation(self.plane, self.drive).phase(nodes)

    def derivatives(self, optics: Optics, nodes: Indices) -> Floats:
        motion = optics.oscillation(self.plane, self.drive).linearised(2 * self.plane, nodes)
        return motion.relative_change.imag / (2 * np.pi)

    def noise(self, readings: Readings, nominal: Optics) -> Noise:
        """The stated error bars, a floor, and a floor that falls with the oscillation's amplitude, √β."""
        beta, ones = nominal.beta[self.plane, readings.node], np.ones(len(readings))
        floor = _UNSTATED_RMS**2 * ones
        return Noise(
            [readings.error**2, floor, floor * np.median(beta) / beta],
            slip_shapes=[_SLIP_RMS**2 * ones, 0.01 * readings.link_error**2],
        )

    def fault(self, miss: float, optics: Optics) -> str:
        if abs(abs(miss) - 0.5) < 0.05:
            return "reversed"
        a_turn = abs(wrap(optics.tunes)[self.plane])
        return "off by a turn" if a_turn > 0.05 and abs(abs(miss) - a_turn) < 0.01 else "faulty"


def phase_table(folder: MeasurementFolder, plane: str) -> TfsFile:
    """The file of the free motion's advances in the plane "x" or "y", or else that of the driven motion's."""
    expected = [name.format(plane) for name in PHASE_FILES]
    present = [name for name in (*expected, DRIVEN_FILE.format(plane)) if name in folder]
    if not present:
        raise InputError(
            f"{folder.origin}: no {plane} phase advances here; expected {expected[0]} or {expected[-1]}"
        )
    # GetLLM leaves only a header in the free files of a measurement that wasn't driven.
    for name in present:
        table = folder.table(name, ["NAME", "NAME2", f"PHASE{plane.upper()}"], name != present[-1])
        if len(table):
            break
    return table


def _driven_table(folder: MeasurementFolder, plane: str, free: TfsFile) -> TfsFile | None:
    required, plain = ["NAME", "NAME2", f"PHASE{plane.upper()}"], PHASE_FILES[-1].format(plane)
    if DRIVEN_FILE.format(plane) in folder:
        return folder.table(DRIVEN_FILE.format(plane), required)
    is_getllms_free = "_free" in free.path.name.lower()
    return (
        folder.table(plain, required, may_be_empty=True) or None
        if is_getllms_free and plain in folder
        else None
    )


def _driven_phases(driven: list[TfsFile], free: list[TfsFile]) -> DrivenPhases:
    tunes = []
    for header, table, beside in zip(("Q1", "Q2"), driven, free, strict=True):
        # omc3 writes the natural tunes into these files too.
        is_natural = "MEASURE_OPTICS:VERSION" in table.headers
        is_natural |= table is not beside and table.number(header) == beside.number(header)
        tunes.append(np.nan if is_natural else table.number(header) % 1)
    return DrivenPhases(
        tuple(map(_pairs, driven, "XY")),
        tuple(tunes),
        tuple(
            table.headers.get(f"EXCITER_{letter}", "").upper()
            for table, letter in zip(driven, "XY", strict=True)
        ),
        alone=driven[0] is free[0],
        natural_tunes=free[0].headers.get("NATURAL_TUNES", "").lower(),
    )


def _pairs(table: TfsFile, letter: str) -> pd.DataFrame:
    phase, model = table.numbers(f"PHASE{letter}"), table.numbers(f"PHASE{letter}MDL", f"PH{letter}MDL")
    if (np.abs(phase) > 1.5).sum() > 0.25 * np.isfinite(phase).sum():
        raise InputError(f"{table.path}: PHASE{letter} must be in units of 2π, modulo 1")
    pairs = {
        "NAME": table.names("NAME"),
        "NAME2": table.names("NAME2"),
        "PHASE": phase,
        "ERROR": error_bars(table, f"ERRPHASE{letter}", f"STDPH{letter}"),
        # A column of zeros is no model.
        "MODEL": np.where(model == 0, np.nan, model),
    }
    return rows_where(pairs, np.isfinite(phase))


def _bpm_errors(link_error: Floats) -> Floats:
    """Each BPM's rms σᵢ, such that a pair's variance is σᵢ² + σᵢ₊₁².

    Three Richardson-Lucy steps share it out, so that one noisy BPM explains both of its pairs.
    """
    if not link_error.any():
        return link_error
    stated = link_error[1:] > 0
    pair = np.where(stated, link_error[1:], np.median(link_error[link_error > 0])) ** 2
    share = np.minimum(np.r_[pair[0], pair], np.r_[pair, pair[-1]]) / 2
    for _ in range(3):
        ratio = pair / (share[1:] + share[:-1])
        share *= (np.r_[ratio[0], ratio] + np.r_[ratio, ratio[-1]]) / 2
    return np.sqrt(share)
