"""The betatron phase at each BPM, in units of 2π, from the measured advances between BPMs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from betatron.arrays import Floats, Indices, wrap
from betatron.errors import InputError
from betatron.files.tfs import TfsFile
from betatron.optics.lattice.ring import Ring
from betatron.optics.linear.response import BEATING, PHASE_SHIFT, TERMS, periodic_wave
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


class Phase(Observable):
    """A BPM's noise enters both of its pairs, so the advances are summed to one phase for each BPM."""

    title, from_turns, accumulates = "phase", True, True

    @classmethod
    def read(cls, folder: MeasurementFolder) -> dict[str, Any]:
        return {"phases": tuple(_pairs(phase_table(folder, plane), plane.upper()) for plane in PLANES)}

    def place(self, ring: Ring, measurement: Measurement) -> Readings:
        pairs = measurement.phases[self.plane]
        start, end = (ring.nodes_named(pairs[column]) for column in ("NAME", "NAME2"))
        # A pair across the ring's start only repeats what the tune says.
        forward = end > start
        node = np.union1d(start[forward], end[forward])
        place = np.searchsorted(node, end)
        adjacent = forward & (place == np.searchsorted(node, start) + 1)
        linked, (change, link_error) = np.zeros(len(node), bool), np.zeros((2, len(node)))
        phase = nominal_optics(ring).phase[self.plane]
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
        return optics.phase[self.plane, nodes]

    def derivatives(self, optics: Optics, nodes: Indices) -> Floats:
        """Δμ = −∫ (Δβ/β) dμ: a step of δ·β / 4π at each source, and the beating wave a quarter-period on."""
        result, wave, tune = np.zeros((2, len(nodes), TERMS)), BEATING[self.plane], optics.tunes[self.plane]
        result[0, :, PHASE_SHIFT[self.plane]] = 1 / (4 * np.pi)
        result[..., wave] = periodic_wave(2 * self.predict(optics, nodes) - 1 / 4, 2 * tune) / (8 * np.pi)
        # Phases count from the ring's start.
        result[1, :, wave] -= periodic_wave(np.array([-1 / 4]), 2 * tune)[1] / (8 * np.pi)
        return result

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
    """The file of the free motion's advances in the plane "x" or "y"."""
    expected = [name.format(plane) for name in PHASE_FILES]
    present = [name for name in expected if name in folder]
    if not present and DRIVEN_FILE.format(plane) in folder:
        raise InputError(
            f"{folder.origin}: has only the driven motion's phases ({DRIVEN_FILE.format(plane)}); "
            "analyse the data again with compensation, which writes the free ones"
        )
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
