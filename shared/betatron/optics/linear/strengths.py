"""The state of a machine: the strength of every magnet."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from betatron.arrays import Floats


@dataclass(frozen=True)
class Strengths:
    """Integrated gradients at every node of a ring, in 1/m, in the sign that the beam sees.

    A thin magnet kicks by Δx' = −k1l·x + k1sl·y and Δy' = k1l·y + k1sl·x, as in MAD-X.
    """

    k1l: Floats
    k1sl: Floats

    @classmethod
    def upright(cls, k1l: Floats) -> Self:
        """With no skew gradient anywhere."""
        return cls(k1l, np.zeros(len(k1l)))

    def rolled(self, angles: Floats) -> Self:
        """With each magnet turned about the beam by ψ (rad): k1l − i·k1sl is multiplied by e^(2iψ)."""
        turned = (self.k1l - 1j * self.k1sl) * np.exp(2j * angles)
        return type(self)(turned.real, -turned.imag)
