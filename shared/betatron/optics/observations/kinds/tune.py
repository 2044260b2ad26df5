"""The tune: the phase advance of a whole turn, in units of 2π."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from betatron.arrays import Floats, Indices, wrap
from betatron.optics.lattice.ring import Ring
from betatron.optics.linear.response import PHASE_SHIFT
from betatron.optics.linear.twiss import Optics, nominal_optics
from betatron.optics.observations.folder import MeasurementFolder
from betatron.optics.observations.observable import PLANES, Noise, Observable
from betatron.optics.observations.readings import Readings

if TYPE_CHECKING:
    from betatron.optics.observations.measurement import Measurement

from betatron.optics.observations.kinds.phase import phase_table

_LARGEST_SHIFT = 0.1
_RMS = 2e-4


class Tune(Observable):
    """It is the natural tune, with a `drive` too."""

    title, follows_drive = "tune", True

    @classmethod
    def read(cls, folder: MeasurementFolder) -> dict[str, Any]:
        """From the headers of the phases' files."""
        return {
            "tunes": tuple(
                phase_table(folder, plane).number(f"Q{n}") % 1 for n, plane in enumerate(PLANES, 1)
            )
        }

    def place(self, ring: Ring, measurement: Measurement) -> Readings | None:
        tune, nominal = measurement.tunes[self.plane], nominal_optics(ring).tunes[[self.plane]]
        shift, driven = wrap(tune - nominal), measurement.driven
        # Without natural tunes of its own, a driven measurement gives them by the lens that its exciter is.
        if driven and (tune == driven.tunes[self.plane] or driven.natural_tunes == "model"):
            return None
        # Files that don't know the tune say zero, or worse. The phases then have to give it.
        if tune > 0 and abs(shift[0]) < _LARGEST_SHIFT:
            return Readings.of(self, np.array([len(ring.s) - 1]), nominal + shift)
        return None

    def predict(self, optics: Optics, nodes: Indices) -> Floats:
        return np.full(len(nodes), optics.tunes[self.plane])

    def derivatives(self, optics: Optics, nodes: Indices) -> Floats:
        """ΔQ = Σ δ·β / 4π."""
        result = np.zeros((3, len(nodes), optics.terms))
        result[1, :, PHASE_SHIFT[self.plane]] = 1 / (4 * np.pi)
        return result

    def noise(self, readings: Readings, nominal: Optics) -> Noise:
        # A tune is surer than the sum of hundreds of advances, so they give way first.
        # Under a drive the phases hardly show it, and it defines what the files mean by free motion.
        return Noise(fixed=_RMS**2, always_kept=self.drive is not None)

    def name_at(self, ring: Ring, node: int) -> str:
        return f"Q{self.plane + 1}"
