"""Beta at each BPM from the phase advances to its neighbours: the N-BPM method. No BPM's gain enters.

If the model's transfer maps hold near BPM i, its advance φ to any neighbour and the model's φₘ obey

    cot φ = (β / βₘ)·cot φₘ + c,

where c depends on α. Both unknowns are fitted by generalised least squares. The covariance holds the BPMs'
noise, and the gradient errors between them: δK1L at k adds βₖ·δK1L·sin²(μⱼ − μₖ) to the advance to BPM j.
"""

import numpy as np
from scipy import special

from betatron.arrays import Floats, Indices, wrap
from betatron.kicks.combined.model import BpmModel
from betatron.kicks.combined.wiring import neighbourhoods

_NEIGHBOURS = 5  # On each side.
# The rms of the relative gradient errors is the first of these that explains the median BPM's residual.
_GRADIENT_ERRORS = 5e-4 * 2.0 ** np.arange(7)


def beta_from_phases(
    model: BpmModel, plane: int, bpms: Indices, phases: Floats, errors: Floats
) -> tuple[Floats, Floats]:
    """β / βₘ and its error at these of the model's `bpms`, from their free `phases` and `errors` in 2π."""
    own = np.arange(len(bpms))[:, None]
    near = neighbourhoods(len(bpms), _NEIGHBOURS)
    near = near[near != own].reshape(len(bpms), -1)
    design_phase, freedom = model.phase[plane, bpms], near.shape[1] - 2
    nominal = 2 * np.pi * (design_phase[near] - design_phase[own])
    beating = phases - design_phase
    measured = nominal + 2 * np.pi * wrap(beating[near] - beating[own])
    variances = (2 * np.pi * errors) ** 2
    noise = variances[near, None] * np.eye(near.shape[1]) + variances[:, None, None]
    gradients = _gradient_covariance(model, plane, bpms, near)
    for size in _GRADIENT_ERRORS:
        ratio, variance, chi_squared = _fit(measured, nominal, np.linalg.inv(noise + size**2 * gradients))
        if np.median(chi_squared) <= special.chdtri(freedom, 0.5):
            break
    # A faulty magnet spoils its neighbourhood by more than the others' errors allow.
    return ratio, np.sqrt(variance * np.maximum(chi_squared / freedom, 1))


def _gradient_covariance(model: BpmModel, plane: int, bpms: Indices, near: Indices) -> Floats:
    """Of each BPM's advances to those `near` it, in rad², if every gradient has an rms error of 100%.

    sin²(μⱼ − μₖ) is a product of one vector for j and one for k, so running sums serve all pairs.
    """

    def vectors(phase: Floats, sign: int) -> Floats:
        return np.stack(
            [np.ones_like(phase), sign * np.cos(4 * np.pi * phase), sign * np.sin(4 * np.pi * phase)], -1
        )

    twiss, letter = model.twiss, "XY"[plane]
    effects = (twiss[f"BET{letter}"] * twiss["K1L"]).to_numpy(float)
    sources = effects[:, None] * vectors(twiss[f"MU{letter}"].to_numpy(float), 1)
    sums = np.cumsum(sources[:, :, None] * sources[:, None, :], axis=0)
    sums = sums[twiss.index.isin(model.names[bpms])]
    # Two advances share the magnets up to the nearer of their BPMs, and none if those are on opposite sides.
    own, first, second = np.arange(len(bpms))[:, None, None], near[:, :, None], near[:, None, :]
    nearer = np.clip(own, np.minimum(first, second), np.maximum(first, second))
    shared = (sums[nearer] - sums[own]) * np.sign(nearer - own)[..., None, None]
    seen = vectors(model.phase[plane, bpms], -1)[near] / 2
    return np.einsum("ija,ijkab,ikb->ijk", seen, shared, seen)


def _fit(measured: Floats, nominal: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Each row's β / βₘ, its variance and χ², by Gauss-Newton steps in the phases, which have no poles."""
    sine, cosine = np.sin(nominal), np.cos(nominal)
    log_ratio, offset = np.zeros((2, len(measured), 1))
    for _ in range(6):
        scaled = np.exp(log_ratio) * cosine
        predicted = scaled + offset * sine + 1j * sine
        misses = np.angle(np.exp(1j * measured) * predicted.conj())[..., None]
        slopes = np.stack([scaled, sine], axis=1) * (-sine / np.abs(predicted) ** 2)[:, None]
        # A weak prior keeps a BPM near the model where its neighbours all lie half a wave away.
        covariance = np.linalg.inv(slopes @ weights @ slopes.swapaxes(1, 2) + np.eye(2))
        step = covariance @ (slopes @ weights @ misses - np.stack([log_ratio, offset], axis=1))
        log_ratio, offset = log_ratio + step[:, 0].clip(-0.5, 0.5), offset + step[:, 1].clip(-1, 1)
    ratio = np.exp(log_ratio[:, 0])
    return ratio, ratio**2 * covariance[:, 0, 0], (misses.swapaxes(1, 2) @ weights @ misses)[:, 0, 0]
