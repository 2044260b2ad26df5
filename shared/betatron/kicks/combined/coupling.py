"""The coupling's driving terms from each plane's line in the other, to first order."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from betatron.arrays import Complexes, Floats, wrap
from betatron.kicks.combined.averaging import ModeLines
from betatron.kicks.combined.model import BpmModel

_FEWEST_BPMS = 5
_APPROXIMATION = 0.03  # Of |f1001|: what the beating, the drive and the second order add to each part.


@dataclass(frozen=True)
class DrivingTerms:
    """f1001 and f1010 at each BPM, signed as in omc3's files, and the rms of their parts, or NaN."""

    values: Complexes
    errors: Floats

    @classmethod
    def of(
        cls, modes: list[ModeLines], free: Complexes, model: BpmModel, tunes: Floats, naturals: Floats
    ) -> Self | None:
        """`free` are the main lines without the drive, `tunes` the lines' tunes, and `naturals` the ring's.

        Over √β, the y mode's line in x is a wave that runs with the x phase, −2i·f1001·ζy, and one against
        it, 2i·f1010*·ζy. A BPM and its two neighbours tell them apart.
        The x mode's line in y gives f1001* and f1010* likewise. omc3's terms are minus their conjugates.
        """
        has_lines = np.isfinite(modes[0].phasors + modes[1].phasors).all(axis=0)
        if len(both := np.flatnonzero(modes[0].measured & modes[1].measured & has_lines)) < _FEWEST_BPMS:
            return None
        sizes = [np.median(np.abs(one.main[both]) / np.sqrt(model.beta[one.mode, both])) for one in modes]
        found, weights, signs = [], [], np.array([[-1], [1]])
        for plane, other in enumerate(modes[::-1]):
            waves, variances = _two_waves(
                other.phasors[plane, both], other.errors[plane, both], free[plane, both]
            )
            # A drive is nearer to each resonance than the free motion is, or farther.
            to_free = np.sin(np.pi * (naturals[plane] + signs * tunes[1 - plane]))
            to_free /= np.sin(np.pi * (naturals[plane] + signs * naturals[1 - plane]))
            scale = to_free * sizes[plane] / sizes[1 - plane] / 2
            difference, total = 1j * scale * waves * np.exp(-1j * np.angle(free[1 - plane, both]))
            found.append([-difference if plane else -difference.conj(), total])
            weights.append(1 / (variances * scale**2))
        values = np.full((2, len(model.names)), np.nan, complex)
        errors = values.real.copy()
        values[:, both] = np.average(found, axis=0, weights=weights)
        errors[:, both] = np.hypot(np.sum(weights, axis=0) ** -0.5, _APPROXIMATION * np.abs(values[0, both]))
        return cls(values, errors)

    def closest_approach(self, model: BpmModel, naturals: Floats) -> float:
        """|C⁻| = 4Δ·|⟨f1001·exp(2πi·(μx − μy − Δ·s/C)) / (1 + 4·|f1001|²)⟩|, where Δ = Qx − Qy."""
        seen, distance = np.isfinite(self.values[0]), wrap(np.diff(-naturals))[0]
        phase = model.phase[0] - model.phase[1] - distance * model.s / model.twiss["S"].iloc[-1]
        values, errors = self.values[0, seen], self.errors[0, seen]
        terms = values * np.exp(2j * np.pi * phase[seen]) / (1 + 4 * np.abs(values) ** 2)
        return float(4 * abs(distance * np.average(terms, weights=1 / (errors**2 + np.median(errors) ** 2))))


def _two_waves(lines: Complexes, errors: Floats, own: Complexes) -> tuple[Complexes, Floats]:
    """(2, BPMs): the parts of a line that run with a plane's `own` phase and against it, and their variances.

    They are relative to its own amplitude, which takes out √β and each BPM's gain. A source of coupling
    between the three BPMs leaves a residual, by which the variances grow.
    """
    near = np.clip(np.arange(len(own)) - 1, 0, len(own) - 3)[:, None] + np.arange(3)
    advance, noise = np.exp(1j * np.angle(own[near] / own[:, None])), (errors / np.abs(own))[near]
    basis = np.stack([advance, advance.conj()], axis=2) / noise[..., None]
    measured, adjoint = (lines / errors)[near, None], basis.conj().swapaxes(1, 2)
    covariance = np.linalg.inv(adjoint @ basis + np.eye(2))
    waves = covariance @ adjoint @ measured
    excess = (np.abs(measured - basis @ waves) ** 2).sum(axis=(1, 2)) / 2
    return waves[..., 0].T, np.diagonal(covariance, axis1=1, axis2=2).real.T * np.maximum(excess, 1)
