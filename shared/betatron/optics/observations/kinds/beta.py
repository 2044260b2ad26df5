"""Beta from k-modulation. The fit reads its logarithm, so that errors are relative."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from betatron.arrays import Floats, Indices
from betatron.optics.lattice.ring import Ring
from betatron.optics.linear.twiss import Optics
from betatron.optics.observations.folder import MeasurementFolder
from betatron.optics.observations.observable import PLANES, Noise, Observable, on_ring
from betatron.optics.observations.readings import Readings

if TYPE_CHECKING:
    from betatron.optics.observations.measurement import Measurement

KMOD_FILES = ("beta_kmod_{}.tfs", "getkmodbeta{}.out", "lsa_results.tfs")
_FROM_PHASE_FILES = ("beta_phase_{}.tfs", "getbeta{}_free.out")
# The relative noise that the error bars leave out.
_UNSTATED_RMS = 3e-3


class Beta(Observable):
    title = "beta"

    @classmethod
    def read(cls, folder: MeasurementFolder) -> dict[str, Any]:
        """Beta from the phases is only shown. Fitting it would count the phases twice."""
        return {"beta": _tables(folder, KMOD_FILES), "beta_from_phase": _tables(folder, _FROM_PHASE_FILES)}

    def place(self, ring: Ring, measurement: Measurement) -> Readings:
        node, beta, error = on_ring(ring, measurement.beta[self.plane])
        return Readings.of(self, node, np.log(beta), np.minimum(error / beta, 10))

    def predict(self, optics: Optics, nodes: Indices) -> Floats:
        return np.log(optics.beta[self.plane, nodes])

    def derivatives(self, optics: Optics, nodes: Indices) -> Floats:
        """β = |u|² / Im(u*·u'), for the mode's own coordinate u. Without coupling, the divisor is 1."""
        mode = optics.oscillation(self.plane)
        position = mode.linearised(2 * self.plane, nodes)
        result = 2 * position.relative_change.real
        if optics.is_coupled:
            result -= (position.conj() * mode.linearised(2 * self.plane + 1, nodes)).imag.relative_change.real
        return result

    def noise(self, readings: Readings, nominal: Optics) -> Noise:
        return replace(Noise.stated_and_unstated(readings.error, _UNSTATED_RMS), trusted=True)


def _tables(folder: MeasurementFolder, choices: tuple[str, ...]) -> tuple[pd.DataFrame, ...]:
    return tuple(
        folder.values([name.format(plane) for name in choices], f"BET{plane.upper()}", above=0)
        for plane in PLANES
    )
