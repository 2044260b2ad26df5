"""The horizontal dispersion in m. The fit predicts it, but reads only the normalised one."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from betatron.arrays import Floats, Indices
from betatron.optics.linear.response import DISPERSION_WAVE, TERMS, periodic_wave
from betatron.optics.linear.twiss import Optics
from betatron.optics.observations.observable import Observable

if TYPE_CHECKING:
    pass


class Dispersion(Observable):
    title, planes = "absolute dispersion", (0,)

    def predict(self, optics: Optics, nodes: Indices) -> Floats:
        return optics.dispersion[0, nodes]

    def derivatives(self, optics: Optics, nodes: Indices) -> Floats:
        """ΔD = −√β Σ δ·Dⱼ·√βⱼ·cos(|Δφ| − πQ) / (2 sin πQ): each source j kicks the off-momentum orbit."""
        result, root = np.zeros((2, len(nodes), TERMS)), np.sqrt(optics.beta[0, nodes, None])
        result[..., DISPERSION_WAVE] = -root * periodic_wave(optics.phase[0, nodes], optics.tunes[0]) / 2
        return result
