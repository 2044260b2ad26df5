"""Each channel's amplitudes and phases, for lines that are known: a linear least-squares problem."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from betatron.harmonics.line import Line
from betatron.harmonics.noise import Hum

# Noise below this part of a channel's rms is rounding, in the data or in the fit.
RESOLUTION = 1e-7


class Wander(NamedTuple):
    """How a line's phase strays from the fitted one.

    Attributes:
        factor: by which that has raised its covariance. 1 for a line that keeps its phase.
        orders, variances: of the `errors.phase_modes` that the fit leaves out, in rad².
    """

    factor: float = 1.0
    orders: tuple[int, ...] = ()
    variances: tuple[float, ...] = ()


@dataclass(frozen=True)
class LineFit:
    """Lines, and how each channel sees them. A channel that is constant, or has too few samples, is all NaN.

    Attributes:
        lines: with their fitted tunes and envelopes.
        covariances: of each line's `parameters`.
        wanders: of each line's phase.
        phasors: amplitude · exp(2πi·phase) at turn 0, of shape (channels, lines).
        phasor_covariances: of each phasor's real and imaginary part, of shape (channels, lines, 2, 2). They
            leave out the errors of the tune and the envelope, which are common to all channels, and so
            cancel in a phase advance or a ratio of amplitudes.
        offsets, noise: each channel's closed orbit, and the rms of what the fit leaves.
        turns: in the record.
    """

    lines: tuple[Line, ...]
    covariances: tuple[np.ndarray, ...]
    wanders: tuple[Wander, ...]
    phasors: np.ndarray
    phasor_covariances: np.ndarray
    offsets: np.ndarray
    noise: np.ndarray
    turns: int

    @property
    def tunes(self) -> np.ndarray:
        return np.array([line.tune for line in self.lines])

    @property
    def tune_sigmas(self) -> np.ndarray:
        return np.sqrt([covariance[0, 0] for covariance in self.covariances])

    @property
    def amplitudes(self) -> np.ndarray:
        return np.abs(self.phasors)

    @property
    def phases(self) -> np.ndarray:
        """In units of 2π, from −0.5 to 0.5."""
        return np.angle(self.phasors) / (2 * np.pi)

    @property
    def amplitude_sigmas(self) -> np.ndarray:
        return self._sigmas_along(self.phases)

    @property
    def phase_sigmas(self) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._sigmas_along(self.phases + 0.25) / self.amplitudes / (2 * np.pi)

    def _sigmas_along(self, phases: np.ndarray) -> np.ndarray:
        unit = np.stack([np.cos(2 * np.pi * phases), np.sin(2 * np.pi * phases)], axis=-1)
        return np.sqrt(np.einsum("cki,ckij,ckj->ck", unit, self.phasor_covariances, unit))

    def model(self) -> np.ndarray:
        """What the fit says that each channel read, of shape (channels, turns)."""
        parts = self.phasors if np.iscomplexobj(self.offsets) else _as_pairs(self.phasors)
        waves = waves_of(self.lines, np.arange(self.turns, dtype=float))
        return np.column_stack([self.offsets, parts]) @ basis_of(waves, np.iscomplexobj(self.offsets))


def as_matrix(record: ArrayLike) -> np.ndarray:
    """Of shape (channels, turns), in double precision."""
    values = np.atleast_2d(record)
    return values.astype(complex if np.iscomplexobj(values) else float, copy=False)


def waves_of(lines: Sequence[Line], turns: np.ndarray) -> np.ndarray:
    return np.array([line.wave(turns) for line in lines], complex).reshape(len(lines), len(turns))


def basis_of(waves: np.ndarray, is_complex: bool) -> np.ndarray:
    """The rows that a channel combines: 1 for its offset, and each wave, or each wave's two real parts."""
    parts = waves if is_complex else np.stack([waves.real, -waves.imag], axis=1).reshape(-1, waves.shape[1])
    return np.vstack([np.ones(waves.shape[1]), parts])


def phasors_of(parts: np.ndarray) -> np.ndarray:
    """From the coefficients of the waves' rows in `basis_of`."""
    return parts if np.iscomplexobj(parts) else parts[:, 0::2] + 1j * parts[:, 1::2]


def _as_pairs(phasors: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(phasors).view(float)


def inverse(gram: np.ndarray) -> np.ndarray:
    """Of one or many matrices of scalar products. What the data can't tell apart gets a huge variance."""
    scale = np.sqrt(np.abs(np.diagonal(gram, axis1=-2, axis2=-1))) + 1e-100
    scales = scale[..., :, None] * scale[..., None, :]
    return np.linalg.inv(gram / scales + 1e-13 * np.eye(gram.shape[-1])) / scales


def power(values: np.ndarray) -> np.ndarray:
    """Σ|value|² along the last axis."""
    return np.vecdot(values, values).real


def project(record: ArrayLike, lines: Sequence[Line | float], hum: Hum | None = None) -> LineFit:
    """Each channel's offset, noise, amplitudes and phases, for these lines as they are.

    A number stands for a steady line with that tune. The lines' `covariances` are zero.
    """
    values = as_matrix(record)
    known = tuple(line if isinstance(line, Line) else Line(float(line)) for line in lines)
    (channels, turns), is_complex = values.shape, np.iscomplexobj(values)
    basis = basis_of(waves_of(known, np.arange(turns, dtype=float)), is_complex)
    own = len(basis)
    basis = np.vstack([basis, hum.waves]) if hum else basis
    grams = np.tile(basis @ basis.conj().T, (channels, 1, 1))
    counts = np.full(channels, turns)

    # Less the means, so that a large offset doesn't cost the residual its precision.
    with np.errstate(invalid="ignore"):
        means = values.mean(axis=1)
        centred = values - means[:, None]
    for channel in np.flatnonzero(~np.isfinite(means)):
        present = np.isfinite(values[channel])
        counts[channel] = present.sum()
        means[channel] = values[channel, present].sum() / max(counts[channel], 1)
        centred[channel] = np.where(present, values[channel] - means[channel], 0)
        grams[channel] = basis[:, present] @ basis[:, present].conj().T

    grams += np.diag(np.arange(len(basis)) >= own)  # What is known of the hum's sizes.
    products, inverses, total = centred @ basis.conj().T, inverse(grams), power(centred)
    coefficients = np.einsum("ci,cij->cj", products, inverses)
    left = np.maximum(total - np.vecdot(products, coefficients).real, RESOLUTION**2 * total)
    usable = (counts > own) & (total > turns * np.abs(1e-14 * means) ** 2)
    variances = np.where(usable, left / np.maximum(counts * (1 - hum.share if hum else 1) - own, 1), np.nan)
    coefficients[~usable] = np.nan

    if is_complex:
        blocks = np.diagonal(inverses, axis1=1, axis2=2).real[:, 1:own, None, None] * np.eye(2) / 2
    else:
        rows = np.arange(1, own).reshape(-1, 2)
        blocks = inverses[:, rows[:, :, None], rows[:, None, :]]
    return LineFit(
        lines=known,
        covariances=tuple(np.zeros((len(line.parameters),) * 2) for line in known),
        wanders=(Wander(),) * len(known),
        phasors=phasors_of(coefficients[:, 1:own]),
        phasor_covariances=blocks * variances[:, None, None, None],
        offsets=coefficients[:, 0] + means,
        noise=np.sqrt(variances),
        turns=turns,
    )
