"""What either method finds: the posterior fit, or a trained regression."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from betatron.arrays import Floats, rms
from betatron.optics.fit.findings.verdicts import BeamCoupling, BetaStar, Rejection, Suspect
from betatron.optics.lattice.ring import Ring
from betatron.optics.linear.twiss import Optics


@dataclass(frozen=True)
class FoundCoupling:
    """`rolls` has each magnet's ROLL in rad, and ROLL_SIGMA and so on as for its gradient error."""

    rolls: pd.DataFrame
    suspects: list[Suspect]
    combinations: pd.DataFrame
    beams: list[BeamCoupling]


@dataclass(frozen=True)
class Estimate:
    """Only the fit gives the attributes that have defaults.

    Attributes:
        errors: the `error_columns` of each magnet, and its RANK.
        optics: for each beam, on momentum.
        held_out: for each beam and plane, the cross-validated residual of each advance, in 2π.
        optics_sigma: for each beam, (3, nodes): error bars of βx and βy (relative) and the dispersion (m).
        to_correct: each beam's optics without what `exciter_lenses` describes, where that differs.
        changes: for each round after the first, the magnets and circuits that changed since that.
        off_momentum: by the `place` of each beam that was, its Δp/p and its optics there.
    """

    method: str
    errors: pd.DataFrame
    optics: list[Optics]
    held_out: list[list[Floats]]
    optics_sigma: list[Floats] | None = None
    combinations: pd.DataFrame | None = None
    suspects: list[Suspect] = field(default_factory=list)
    rejected: list[Rejection] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    iterations: int | None = None
    scale: float | None = None
    beta_stars: list[BetaStar] | None = None
    coupling: FoundCoupling | None = None
    to_correct: list[Optics] | None = None
    changes: list[list[Suspect]] = field(default_factory=list)
    off_momentum: dict[int, tuple[float, Optics]] = field(default_factory=dict)

    def unseen_beating(self, rings: Sequence[Ring]) -> Floats:
        """(beams, 2): the rms of beta's relative error bars at the BPMs; zero if the method has none."""
        if not self.optics_sigma:
            return np.zeros((len(rings), 2))
        beams = zip(rings, self.optics_sigma, strict=True)
        return np.array(
            [[rms(sigma[plane, ring.modelled_bpms]) for plane in range(2)] for ring, sigma in beams]
        )

    def as_measured(self, place: int) -> Optics:
        """The optics to compare with this measurement."""
        return self.off_momentum[place][1] if place in self.off_momentum else self.optics[place - 1]


def error_columns(error: Floats, sigma: Floats, prior: Floats) -> dict[str, Floats]:
    """Relative errors, their error bars, their rms before the measurement, and the fraction of that
    variance which the measurement removed."""
    resolved = (1 - (sigma / prior) ** 2).clip(0, 1)
    return {"ERROR": error, "SIGMA": sigma, "PRIOR": prior, "RESOLVED": resolved}
