"""The normalised dispersion D/√β in √m, in which a BPM's gain cancels."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from betatron.arrays import Floats, Indices
from betatron.optics.lattice.ring import Ring
from betatron.optics.linear.twiss import Optics
from betatron.optics.observations.folder import MeasurementFolder
from betatron.optics.observations.observable import Noise, Observable, on_ring
from betatron.optics.observations.readings import Readings

if TYPE_CHECKING:
    from betatron.optics.observations.measurement import Measurement

from betatron.optics.observations.kinds.beta import Beta
from betatron.optics.observations.kinds.dispersion import Dispersion

DISPERSION_FILES = ("normalised_dispersion_x.tfs", "getndx.out")
# The noise that the error bars leave out, before the data say otherwise.
_UNSTATED_RMS = 1e-3
# Real values are a few √m at most. This keeps a corrupt one from overflowing the fit.
_LARGEST = 99


class NormalisedDispersion(Observable):
    title, planes, from_turns, has_common_scale = "dispersion", (0,), True, True

    @classmethod
    def read(cls, folder: MeasurementFolder) -> dict[str, Any]:
        return {"dispersion": folder.values(DISPERSION_FILES, "NDX")}

    def place(self, ring: Ring, measurement: Measurement) -> Readings:
        node, value, error = on_ring(ring, measurement.dispersion)
        node, first = np.unique(node, return_index=True)
        return Readings.of(self, node, value[first].clip(-_LARGEST, _LARGEST), error[first].clip(0, _LARGEST))

    def predict(self, optics: Optics, nodes: Indices) -> Floats:
        return optics.normalised_dispersion[nodes]

    def derivatives(self, optics: Optics, nodes: Indices) -> Floats:
        """Δ(D/√β) = ΔD/√β − (D/√β)·Δβ/2β."""
        of_dispersion = Dispersion().derivatives(optics, nodes) / np.sqrt(optics.beta[0, nodes, None])
        return of_dispersion - self.predict(optics, nodes)[:, None] * Beta(0).derivatives(optics, nodes) / 2

    def noise(self, readings: Readings, nominal: Optics) -> Noise:
        return Noise.stated_and_unstated(readings.error, _UNSTATED_RMS)
