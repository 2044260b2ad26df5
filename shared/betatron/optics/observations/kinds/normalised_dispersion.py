"""The normalised dispersion D/√β in √m, in which a BPM's gain cancels."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from betatron.arrays import Floats, Indices
from betatron.optics.lattice.ring import Ring
from betatron.optics.linear.motion import X, linearised_dispersion
from betatron.optics.linear.twiss import Optics
from betatron.optics.observations.folder import MeasurementFolder
from betatron.optics.observations.observable import Noise, Observable, on_ring
from betatron.optics.observations.readings import Readings

if TYPE_CHECKING:
    from betatron.optics.observations.measurement import Measurement


DISPERSION_FILES = ("normalised_dispersion_x.tfs", "getndx.out")
# The noise that the error bars leave out, before the data say otherwise.
_UNSTATED_RMS = 1e-3
# Real values are a few √m at most. This keeps a corrupt one from overflowing the fit.
_LARGEST = 99


class NormalisedDispersion(Observable):
    """The analysis divides by the amplitude that it saw, so under a drive √β is that of the driven motion."""

    title, planes, from_turns, follows_drive, scale_rms = "dispersion", (0,), True, True, 0.02

    @classmethod
    def read(cls, folder: MeasurementFolder) -> dict[str, Any]:
        return {"dispersion": folder.values(DISPERSION_FILES, "NDX")}

    def place(self, ring: Ring, measurement: Measurement) -> Readings:
        node, value, error = on_ring(ring, measurement.dispersion)
        node, first = np.unique(node, return_index=True)
        return Readings.of(self, node, value[first].clip(-_LARGEST, _LARGEST), error[first].clip(0, _LARGEST))

    def predict(self, optics: Optics, nodes: Indices) -> Floats:
        return optics.dispersion[X, nodes] / np.abs(optics.oscillation(0, self.drive).at(X, nodes))

    def derivatives(self, optics: Optics, nodes: Indices) -> Floats:
        amplitude = abs(optics.oscillation(0, self.drive).linearised(X, nodes))
        return (linearised_dispersion(optics, X, nodes) / amplitude).change.real

    def noise(self, readings: Readings, nominal: Optics) -> Noise:
        return Noise.stated_and_unstated(readings.error, _UNSTATED_RMS)
