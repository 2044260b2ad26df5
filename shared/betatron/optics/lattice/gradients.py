"""The gradients of a twiss table: listed in each magnet's own frame, and seen by the beam after its TILT."""

import numpy as np
import pandas as pd

from betatron.arrays import Floats
from betatron.optics.linear.strengths import Strengths

# A TILT this close to a multiple of 45° is one: files give π/2 to as few as five digits.
_ROUNDED_TILT = 1e-4


def column(table: pd.DataFrame, name: str) -> Floats:
    """An optional column: zeros if the table lacks it."""
    return table[name].to_numpy(float) if name in table else np.zeros(len(table))


def turned(strengths: Strengths, tilt: Floats) -> Strengths:
    """`Strengths.rolled`, but exact at multiples of 45°, so that an upright magnet stays upright."""
    eighths = np.round(tilt / (np.pi / 4))
    exact = np.abs(tilt - eighths * np.pi / 4) < _ROUNDED_TILT
    factor = np.where(exact, np.array([1, 1j, -1, -1j])[eighths.astype(int) % 4], np.exp(2j * tilt))
    gradient = (strengths.k1l - 1j * strengths.skew) * factor
    return Strengths(gradient.real + 0.0, 0.0 - gradient.imag)


def seen_gradients(table: pd.DataFrame) -> Strengths:
    """At each row, as the beam sees them. A magnet with TILT = π/2 and a positive K1L defocuses in x."""
    return turned(Strengths(column(table, "K1L"), column(table, "K1SL")), column(table, "TILT"))
