"""Noise that isn't white: an orbit that wanders, the harmonics of the mains, lines too many to fit.

What isn't known as `Hum` is taken as autoregressive: each turn is a weighted sum of those before it, plus a
new white part. Least squares on those new parts is then the maximum of the likelihood.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft

MOST_ORDER = 512  # Turns of memory. A comb needs one period of the mains, which is 225 turns at the LHC.
TURNS_AN_ORDER = 6  # With fewer, the filter would learn the gaps that fitted lines leave in the residual.
# In χ². Each coefficient must gain this, and all together this much more; white noise does in 1 of 1,000.
ORDER_COST, COLOUR_COST = 3.0, 12.0
TAPERED = 0.15  # Of the record at each end, so that strong lines don't leak into the autocorrelation.
TAPER_LOSS = 1.15  # Of information, by that taper.


@dataclass(frozen=True)
class Hum:
    """Interference whose waves are known but for their sizes, such as the harmonics of the mains near a line.

    Attributes:
        waves: of shape (waves, turns). Each is in the record times a Gaussian number with the noise's rms.
        share: of the noise's degrees of freedom that these take, with any that were subtracted before.
    """

    waves: np.ndarray
    share: float


@dataclass(frozen=True)
class Whitener:
    """Turns such noise into white noise.

    Row k of `first` gives the new part of turn k from turns 0 to k. Later turns use its last row.
    """

    first: np.ndarray

    def __call__(self, values: np.ndarray) -> np.ndarray:
        size, length = len(self.first), values.shape[-1]
        points = fft.next_fast_len(length, real=True)
        forward, back = (fft.fft, fft.ifft) if np.iscomplexobj(values) else (fft.rfft, fft.irfft)
        white = back(forward(values, points) * forward(self.first[-1, ::-1], points), points)[..., :length]
        white[..., :size] = values[..., :size] @ self.first.T
        return white


def whitener_for(residual: np.ndarray) -> Whitener | None:
    """For the noise in these rows, by the Yule–Walker equations. None if it is white."""
    length, is_complex = residual.shape[1], np.iscomplexobj(residual)
    most = min(length // TURNS_AN_ORDER, MOST_ORDER)
    ends = np.minimum(np.arange(length), np.arange(length)[::-1]) + 0.5
    tapered = residual * np.sin(np.pi / 2 * np.minimum(ends / (TAPERED * length), 1)) ** 2
    forward, back = (fft.fft, fft.ifft) if is_complex else (fft.rfft, fft.irfft)
    points = fft.next_fast_len(length + most, real=True)
    correlation = back((np.abs(forward(tapered, points)) ** 2).sum(axis=0), points)[: most + 1]
    if not most or not correlation[0].real > 0:
        return None
    correlation /= correlation[0].real * np.append(1, np.full(most, 1 + 1e-12))
    numbers = residual.size * (1 + is_complex) / TAPER_LOSS
    costs = COLOUR_COST + ORDER_COST * (1 + is_complex) * np.arange(1, most + 1)
    # The order can't gain much more than the autocorrelations promise, and they cost nothing.
    if (numbers * np.cumsum(np.abs(correlation[1:]) ** 2) < costs).all():
        return None

    filters = np.eye(most + 1, dtype=correlation.dtype)
    variances = np.ones(most + 1)
    for order in range(1, most + 1):  # Levinson's recursion.
        before = filters[order - 1, :order]
        reflection = -(before @ correlation[1 : order + 1]) / variances[order - 1]
        filters[order, 1 : order + 1] = before
        filters[order, :order] += reflection * before[::-1].conj()
        variances[order] = variances[order - 1] * (1 - abs(reflection) ** 2)
    margins = -numbers * np.log(variances[1:]) - costs
    if not margins.max() > 0:
        return None
    size = int(margins.argmax()) + 2
    return Whitener(filters[:size, :size] / np.sqrt(variances[:size, None]))
