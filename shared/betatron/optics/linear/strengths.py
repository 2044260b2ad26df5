"""The state of a machine: the strength of every magnet."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from betatron.arrays import Floats


@dataclass(frozen=True)
class Strengths:
    """Integrated gradients at every node of a ring, in 1/m, in the sign that the beam sees.

    A thin magnet kicks by Δx' = −k1l·x + k1sl·y and Δy' = k1l·y + k1sl·x, as in MAD-X. Without `k1sl`, the
    skew gradients are the design's, and an uncoupled design takes the faster 2×2 optics.
    """

    k1l: Floats
    k1sl: Floats | None = None

    @classmethod
    def upright(cls, k1l: Floats) -> Self:
        return cls(k1l)

    @classmethod
    def unstacked(cls, values: Floats, nodes: int) -> Self:
        """The inverse of `stacked`."""
        return cls(values[:nodes], values[nodes:] if len(values) > nodes else None)

    @property
    def skew(self) -> Floats:
        """`k1sl`, or zeros."""
        return np.zeros(len(self.k1l)) if self.k1sl is None else self.k1sl

    def plus(self, change: Floats) -> Self:
        """With a `stacked` change added. One of k1l alone leaves k1sl as it is."""
        added = self.unstacked(change, len(self.k1l))
        return type(self)(self.k1l + added.k1l, self.k1sl if added.k1sl is None else self.skew + added.k1sl)

    @property
    def stacked(self) -> Floats:
        """k1l at every node, and then k1sl if there is any. Responses and their matrices use this order."""
        return self.k1l if self.k1sl is None else np.concatenate([self.k1l, self.k1sl])

    def rolled(self, angles: Floats) -> Self:
        """With each magnet turned about the beam by ψ (rad): k1l − i·k1sl is multiplied by e^(2iψ)."""
        turned = (self.k1l - 1j * self.skew) * np.exp(2j * angles)
        return type(self)(np.ascontiguousarray(turned.real), -turned.imag)
