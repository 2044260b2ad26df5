"""The strength of the coupling: the driving terms f1001 and f1010, and the closest tune approach C⁻."""

from collections.abc import Callable
from typing import Any

import numpy as np

from betatron.arrays import Complexes, Floats, Indices, wrap
from betatron.optics.linear.linearised import Linearised
from betatron.optics.linear.motion import Drive
from betatron.optics.linear.twiss import Optics

DIFFERENCE, SUM = "f1001", "f1010"
# For x and y. Both must be at one node.
Drives = tuple[Drive | None, Drive | None]


def driving_term(optics: Optics, name: str, nodes: Indices, drives: Drives = (None, None)) -> Complexes:
    """f1001 or f1010 at these nodes, signed as in omc3's files. With `drives`, that of the driven motion.

    They are (C₁₂ − C₂₁ + i·(C₁₁ + C₂₂)) / 4γ and (−C₁₂ − C₂₁ + i·(C₁₁ − C₂₂)) / 4γ, with C the normalised
    coupling matrix of MAD-X's table (Calaga, Tomás and Franchi, Phys. Rev. ST Accel. Beams 8, 034001).
    """
    return _term(name, drives, lambda plane, row: optics.oscillation(plane, drives[plane]).at(row, nodes))


def linearised_driving_term(
    optics: Optics, name: str, nodes: Indices, drives: Drives = (None, None)
) -> Linearised:
    return _term(
        name, drives, lambda plane, row: optics.oscillation(plane, drives[plane]).linearised(row, nodes)
    )


def closest_approach(optics: Optics, s: Floats) -> complex:
    """C⁻, whose modulus is the least distance to which the tunes can be brought. `s` is the nodes'.

    It is the mean round the ring of 4Δ·f1001 / (1 + 4·|f1001|²), with Δ the tunes' distance, once the phase
    that f1001 gains from the ring's start is taken out
    (Persson and Tomás, Phys. Rev. ST Accel. Beams 17, 051004).
    """
    return complex(approach_weights(optics, s) @ driving_term(optics, DIFFERENCE, np.arange(len(s))))


def approach_weights(optics: Optics, s: Floats) -> Complexes:
    """What f1001 at each node is multiplied by in C⁻."""
    distance = wrap(np.diff(-optics.tunes))[0]
    size = np.abs(driving_term(optics, DIFFERENCE, np.arange(len(s))))
    phase = optics.phase[0] - optics.phase[1] - distance * s / s[-1]
    return 4 * distance * np.diff(s, prepend=0) / s[-1] * np.exp(2j * np.pi * phase) / (1 + 4 * size**2)


def _term(name: str, drives: Drives, motion: Callable[[int, int], Any]) -> Any:
    """The vertical oscillation's part in x is a sum of the horizontal one (f1001) and its conjugate (f1010).

    The horizontal one's part in y gives the same terms for free motion. Under a drive the two differ a
    little, and the analysis programs take their mean.
    """

    def seen_in(plane: int) -> Any:
        own, other = plane, 1 - plane
        position, slope = motion(own, 2 * own), motion(own, 2 * own + 1)
        share = (position.conj() * slope).imag
        if name == DIFFERENCE:
            position, slope = position.conj(), slope.conj()
        part = (position * motion(other, 2 * own + 1) - slope * motion(other, 2 * own)) / share
        phase = position * motion(other, 2 * other)
        term = part * phase.conj() / abs(phase) * (-1 / 4)
        return term.conj() if name == DIFFERENCE and not plane else term

    return (seen_in(0) + seen_in(1)) * 0.5 if any(drives) else seen_in(0)
