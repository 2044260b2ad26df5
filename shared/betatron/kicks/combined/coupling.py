"""The coupling's driving terms from each plane's line in the other, to first order."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from betatron.arrays import Complexes, Floats, wrap
from betatron.kicks.combined.averaging import ModeLines
from betatron.kicks.combined.model import BpmModel

_FEWEST_BPMS = 5


@dataclass(frozen=True)
class DrivingTerms:
    """f1001 and f1010 at each BPM, signed as in omc3's files, and the rms of their parts, or NaN."""

    values: Complexes
    errors: Floats

    @classmethod
    def of(cls, modes: list[ModeLines], model: BpmModel, tunes: Floats, naturals: Floats) -> Self | None:
        """`tunes` are the lines', and `naturals` the ring's. None if too few BPMs read both planes.

        Over √β, the y mode's line in x is a wave that runs with the x phase, −2i·f1001·ζy, and one against
        it, 2i·f1010*·ζy. A BPM and its two neighbours tell them apart.
        The x mode's line in y gives f1001* and f1010* likewise. omc3's terms are minus their conjugates.
        """
        both = np.flatnonzero(
            modes[0].measured & modes[1].measured & np.isfinite(sum(one.phasors for one in modes)).all(0)
        )
        if len(both) < _FEWEST_BPMS:
            return None
        near = both[np.clip(np.arange(len(both)) - 1, 0, len(both) - 3)[:, None] + np.arange(3)]
        sizes = [np.median(np.abs(one.main[both]) / np.sqrt(model.beta[one.mode, both])) for one in modes]
        found, weights = [], []
        for plane, (own, other) in enumerate((modes, modes[::-1])):
            # Over the plane's own amplitude, which takes out √β and the BPM's gain.
            lines, noise = (
                one[plane, near] / np.abs(own.main[near]) for one in (other.phasors, other.errors)
            )
            advance = np.exp(1j * np.angle(own.main[near] / own.main[both, None]))
            basis = np.stack([advance, advance.conj()], axis=2) / noise[..., None]
            covariance = np.linalg.inv(basis.conj().swapaxes(1, 2) @ basis + np.eye(2))
            parts = (covariance @ basis.conj().swapaxes(1, 2) @ (lines / noise)[..., None])[..., 0].T
            # A drive is nearer to one resonance's tune than the free motion, or farther.
            signs = np.array([-1, 1])
            to_free = np.sin(np.pi * (naturals[plane] + signs * tunes[1 - plane]))
            to_free /= np.sin(np.pi * (naturals[plane] + signs * naturals[1 - plane]))
            scale = (to_free * sizes[plane] / sizes[1 - plane] / 2)[:, None]
            difference, total = parts * scale * 1j * np.exp(-1j * np.angle(other.main[both]))
            found.append([-difference if plane else -difference.conj(), total])
            weights.append(1 / (np.diagonal(covariance, axis1=1, axis2=2).real.T * scale**2))
        values, errors = (
            np.full((2, len(model.names)), np.nan, complex),
            np.full((2, len(model.names)), np.nan),
        )
        values[:, both] = np.average(found, axis=0, weights=weights)
        errors[:, both] = np.sum(weights, axis=0) ** -0.5
        return cls(values, errors)

    def closest_approach(self, model: BpmModel, naturals: Floats) -> float:
        """|C⁻| = 4Δ·|⟨f1001·exp(2πi·(μx − μy − Δ·s/C)) / (1 + 4·|f1001|²)⟩|, where Δ = Qx − Qy."""
        seen, distance = np.isfinite(self.values[0]), wrap(np.diff(-naturals))[0]
        phase = model.phase[0] - model.phase[1] - distance * model.s / model.twiss["S"].iloc[-1]
        terms = (
            self.values[0, seen]
            * np.exp(2j * np.pi * phase[seen])
            / (1 + 4 * np.abs(self.values[0, seen]) ** 2)
        )
        weights = 1 / (self.errors[0, seen] ** 2 + np.median(self.errors[0, seen]) ** 2)
        return float(4 * abs(distance * np.average(terms, weights=weights)))
