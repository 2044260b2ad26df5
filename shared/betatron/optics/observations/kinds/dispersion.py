"""The dispersion in m. The fit predicts it, but reads only the normalised one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from betatron.arrays import Floats, Indices
from betatron.optics.linear.motion import linearised_dispersion
from betatron.optics.linear.twiss import Optics
from betatron.optics.observations.observable import Observable

if TYPE_CHECKING:
    pass


class Dispersion(Observable):
    title, planes = "absolute dispersion", (0,)

    def predict(self, optics: Optics, nodes: Indices) -> Floats:
        return optics.dispersion[2 * self.plane, nodes]

    def derivatives(self, optics: Optics, nodes: Indices) -> Floats:
        return linearised_dispersion(optics, 2 * self.plane, nodes).change.real


class VerticalDispersion(Dispersion):
    title, planes, shows_coupling = "vertical dispersion", (1,), True
