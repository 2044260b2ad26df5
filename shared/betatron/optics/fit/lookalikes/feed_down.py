"""An orbit that the model lacks, such as that of crossing bumps, and what it does in the sextupoles.

A beam that passes a sextupole at (x, y) sees the gradients k1l = k2l·x and k1sl = k2l·y. A bump runs through
many, and each would make a suspect of the quadrupole beside it.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from betatron.optics.fit.solve import Fit, FitError, solve
from betatron.optics.observations.momentum import has_sextupoles


def with_feed_down_if_likelier(fit: Fit) -> Fit:
    """If the fit needs several faulty magnets, and an orbit in the sextupoles halves that: the new fit."""
    problem = fit.equations.problem
    if _faults(fit) > 1 and any(map(has_sextupoles, problem.rings)):
        with suppress(FitError):
            other = solve(replace(problem, orbit_is_unknown=True))
            return other if 2 * _faults(other) <= _faults(fit) else fit
    return fit


def feed_down_warnings(fit: Fit) -> Iterator[str]:
    if fit.equations.problem.orbit_is_unknown:
        yield (
            "The errors follow the sextupoles, as with orbit bumps that the model lacks. Their feed-down is "
            "counted in the errors of the quadrupoles beside them; give a model with the bumps."
        )


def _faults(fit: Fit) -> int:
    unknowns = fit.equations.unknowns
    return int(fit.is_faulty[np.r_[np.arange(len(unknowns.names)), unknowns.rolls]].sum())
