"""Each plane's oscillation in time, which all BPMs share.

Channel i reads orbitᵢ + Σ over modes m of Re[cᵢₘ·uₘ(n)], with the wave uₘ(n) = eₘ(n)·exp(2πi·Qₘ·n). The
complex envelope e is any slow function, so ramps, decoherence, recoherence and a drifting tune need no
model. The phasors c and the waves u are fitted in turn, each by least squares given the other.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import fft

from betatron.arrays import Complexes, Floats, Singles, wrap
from betatron.harmonics.projection import basis_of, inverse, phasors_of

_FASTEST = 0.03  # In tune: an envelope holds no modulation above this.
_COST_OF_A_TERM = 4.0  # In noise variances. A term that noise alone fills is kept with a chance of 2%.


@dataclass(frozen=True)
class Waves:
    """Each mode's rough `tunes`, and its (modes, turns) `envelopes` about them, which reach 1.

    `noise` is the rms of what each envelope leaves of one turn.
    """

    tunes: Floats
    envelopes: Complexes
    carriers: Complexes
    noise: Floats

    @classmethod
    def fit(cls, values: Singles, tunes: Floats, phasors: Complexes, rounds: int) -> Self:
        """From (channels, modes) `phasors` that are right but for noise and a factor for each mode."""
        carriers = np.exp(2j * np.pi * np.outer(tunes, np.arange(values.shape[1])))
        waves, orbit = cls(tunes, np.zeros_like(carriers), carriers, 0 * tunes), values.mean(axis=1)
        totals = np.vecdot(values, values) - values.shape[1] * orbit.astype(float) ** 2
        weights = 1 / np.maximum(totals, 1e-30)
        for _ in range(rounds):
            rough = waves.seen(values, orbit, phasors, weights) * carriers.conj()
            envelopes = np.array([_smooth(one, waves.bandwidth) for one in rough])
            highest, noise = np.abs(envelopes).max(axis=1), np.std((rough - envelopes).real, axis=1)
            waves = cls(tunes, envelopes / highest[:, None], carriers, noise / highest)
            coefficients = waves.coefficients(values)
            orbit, phasors = coefficients[:, 0], phasors_of(coefficients[:, 1:])
        return waves

    @property
    def waves(self) -> Complexes:
        return self.envelopes * self.carriers

    @property
    def basis(self) -> Floats:
        """The rows that a channel combines: 1 for the orbit, then the two real parts of each wave."""
        return basis_of(self.waves, is_complex=False)

    @property
    def bandwidth(self) -> float:
        """Half the distance to the nearest other line, so that no envelope can take up that line."""
        mirrors = np.abs(wrap(2 * self.tunes))
        return float(min(*mirrors / 2, *np.abs(np.diff(self.tunes)) / 2, _FASTEST))

    @property
    def mean_tunes(self) -> Floats:
        """The mean phase advance of a turn, weighted by the power."""
        steps = np.vecdot(self.envelopes[:, :-1], self.envelopes[:, 1:])
        return self.tunes + np.angle(steps) / (2 * np.pi)

    def coefficients(self, values: Singles) -> Floats:
        """Of each channel, for the rows of `basis`."""
        basis = self.basis
        return (values @ basis.T.astype(values.dtype)) @ inverse(basis @ basis.T)

    def seen(self, values: Singles, orbit: Floats, phasors: Complexes, weights: Floats) -> Complexes:
        """Each mode's wave as all channels together saw it: these waves, plus what they leave, unsmoothed."""
        parts = np.ascontiguousarray(phasors, complex).view(float)
        mixing = parts.T * weights / (np.repeat(weights @ np.abs(phasors) ** 2, 2)[:, None] / 2 + 1e-300)
        left = mixing.astype(values.dtype) @ values - mixing @ np.column_stack([orbit, parts]) @ self.basis
        return self.waves + left[0::2] - 1j * left[1::2]


def _smooth(series: Complexes, bandwidth: float) -> Complexes:
    """Its first cosines, as many as stand out of the noise, and a parabola for the slopes at its two ends."""
    length = len(series)
    terms, most = fft.dct(series, norm="ortho"), max(int(2 * bandwidth * length), 1)
    power = np.abs(terms) ** 2
    noise = np.median(power[most:]) / np.log(2)
    kept = int(np.cumsum(power[:most] - _COST_OF_A_TERM * noise).argmax()) + 1
    time = np.linspace(-1, 1, length)
    ends = fft.dct(np.array([time, time**2]), norm="ortho")[:, kept:]
    terms[kept:] = inverse(ends @ ends.T) @ (ends @ terms[kept:]) @ ends
    return fft.idct(terms, norm="ortho")
