"""What either method finds: the posterior fit, or a trained regression."""

from dataclasses import dataclass, field

import pandas as pd

from betatron.arrays import Floats
from betatron.optics.fit.verdicts import Rejection, Suspect
from betatron.optics.linear.twiss import Optics


@dataclass(frozen=True)
class Estimate:
    """Only the fit gives the attributes that have defaults.

    Attributes:
        errors: the `error_columns` of each magnet, and its RANK.
        held_out: for each beam and plane, the cross-validated residual of each advance, in 2π.
        optics_sigma: for each beam, (3, nodes): error bars of βx and βy (relative) and the dispersion (m).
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


def error_columns(error: Floats, sigma: Floats, prior: Floats) -> dict[str, Floats]:
    """Relative errors, their error bars, their rms before the measurement, and the fraction of that
    variance which the measurement removed."""
    resolved = (1 - (sigma / prior) ** 2).clip(0, 1)
    return {"ERROR": error, "SIGMA": sigma, "PRIOR": prior, "RESOLVED": resolved}
