"""Free and driven oscillations, and how they change with the magnets' strengths.

Any motion is u(s) = Σₐ cₐ·wₐ(s), with w = (v₁, v₁*, v₂, v₂*) the two modes and their conjugates. The cₐ stay
constant along the ring but for kicks, and a turn multiplies each by its eigenvalue λₐ. A motion that repeats
with the factor λ = e^(2πiQ), and gets the kick κ at an exciter, therefore starts with cₐ = λₐ·κₐ / (λ − λₐ).
That is exact, coupling included. A free oscillation is one mode by itself.

A change δK of the gradients kicks by δcₐ = (i/2)·σₐ·Σ wₐ†·δK·w_b·c_b, where σ = (1, −1, 1, −1). The products
wₐ†·δK·w_b are the driving terms of `linear.response`, and the same periodic condition closes their sum.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from betatron.arrays import Complexes, Floats, Indices
from betatron.optics.linear.linearised import Linearised

if TYPE_CHECKING:
    from betatron.optics.linear.twiss import Optics

# The rows of a motion.
X, PX, Y, PY = range(4)
COUPLED_TERMS = 14
_SIGNS = np.array([1, -1, 1, -1])


def _kick_tables() -> tuple[Complexes, Complexes]:
    """δcₐ for each driving term: (a, b, term) for the motion w_b, and (a, term) for the dispersion."""
    unit = np.eye(COUPLED_TERMS)
    own1, own2 = unit[0], unit[3]
    beat1, beat2, with_d1, difference, total, with_d2 = (
        unit[t] + 1j * unit[t + 1] for t in (1, 4, 6, 8, 10, 12)
    )
    products = [
        [own1, beat1.conj(), difference.conj(), total.conj()],
        [beat1, own1, total, difference],
        [difference, total.conj(), own2, beat2.conj()],
        [total, difference.conj(), beat2, own2],
    ]
    with_dispersion = np.array([with_d1.conj(), with_d1, with_d2.conj(), with_d2])
    return 0.5j * _SIGNS[:, None, None] * np.array(products), 0.5j * _SIGNS[:, None] * with_dispersion


_KICKS, _DISPERSION_KICKS = _kick_tables()


@dataclass(frozen=True)
class Drive:
    """An exciter, such as an AC dipole: its `node`, and the fractional `tune` at which it kicks."""

    node: int
    tune: float


class Oscillation:
    """One plane's free or driven oscillation, scaled as a mode is, and with phase zero at the ring's start.

    So for driven motion too, |u|² in its own plane is a beta function and arg u a phase.
    """

    def __init__(self, optics: Optics, plane: int, drive: Drive | None) -> None:
        self._basis, self._free_phase, self._terms = optics.basis, optics.phase[plane], optics.terms
        self._plane, self._drive, own = plane, drive, 2 * plane
        eigenvalues = optics.eigenvalues
        if drive:
            self._closing = eigenvalues / (np.exp(2j * np.pi * drive.tune) - eigenvalues)
            kick = optics.basis[own, drive.node].conj() / (2j * _SIGNS)
            before = self._closing * kick
        else:
            others = np.arange(4) != own
            self._closing = others * eigenvalues / np.where(others, eigenvalues[own] - eigenvalues, 1)
            before, kick = 1.0 * ~others + 0j, np.zeros(4)
        self._start = optics.basis[own, -1] / eigenvalues
        position = self._start @ before
        scale = np.sqrt(abs(_SIGNS @ np.abs(before) ** 2)) * position / abs(position)
        self._before, self._after = before / scale, (before + kick) / scale

    def at(self, row: int, nodes: Indices) -> Complexes:
        """x, x', y or y' at the exit of these nodes."""
        basis = self._basis[row, nodes]
        if not self._drive:
            return basis @ self._before
        return np.where(nodes < self._drive.node, basis @ self._before, basis @ self._after)

    def linearised(self, row: int, nodes: Indices) -> Linearised:
        basis, (before, after) = self._basis[row, nodes], self._changes
        change = basis @ after
        if self._drive:
            change = np.where((nodes < self._drive.node)[:, None], basis @ before, change)
        return Linearised(self.at(row, nodes), change)

    def phase(self, nodes: Indices) -> Floats:
        """In its own plane, in 2π from the ring's start."""
        free = self._free_phase[nodes]
        if not self._drive:
            return free
        own = 2 * self._plane
        return free + np.angle(self.at(own, nodes) / self._basis[own, nodes, own]) / (2 * np.pi)

    @cached_property
    def _changes(self) -> tuple[Complexes, Complexes]:
        """(3, a, terms): δcₐ before the exciter and after it."""
        kicks = _KICKS[..., : self._terms]
        of_before, of_after = self._before @ kicks, self._after @ kicks
        of_kick, closing = of_after - of_before, self._closing[:, None]
        at_start = np.array([0 * of_after, closing * of_after, -closing * of_kick])
        # The scale and the starting phase stay as they are defined.
        size = ((_SIGNS * self._before.conj()) @ at_start).real / (_SIGNS @ np.abs(self._before) ** 2)
        rescaling = (size + 1j * (self._start @ at_start / (self._start @ self._before)).imag)[:, None]
        before, after = (at_start - rescaling * one[:, None] for one in (self._before, self._after))
        before[0], after[0] = of_before, of_after
        after[2] -= of_kick
        return before, after


def linearised_dispersion(optics: Optics, row: int, nodes: Indices) -> Linearised:
    """The dispersion repeats with λ = 1, and a change of gradient kicks it by −δK·D."""
    kicks, eigenvalues = _DISPERSION_KICKS[:, : optics.terms], optics.eigenvalues[:, None]
    parts = np.array([kicks, eigenvalues / (1 - eigenvalues) * kicks, 0 * kicks])
    return Linearised(optics.dispersion[row, nodes], (optics.basis[row, nodes] @ parts).real)
