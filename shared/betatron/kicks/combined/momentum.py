"""Each kick's momentum, from its closed orbit, and the dispersion."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from betatron.arrays import Floats, Indices, Mask, robust_rms
from betatron.kicks.combined.model import BpmModel
from betatron.kicks.combined.placing import PlacedKick

_SAME_MOMENTUM = 4e-5  # In dp/p. Steps of the RF are 10⁻⁴ and more.
# The least share of a change of orbit that has the dispersion's shape, if the momentum made it.
_LEAST_SHARE = 0.5


@dataclass(frozen=True)
class Orbits:
    """(kicks, planes, BPMs) closed orbits in m, and each kick's dp/p from those that are `on_momentum`."""

    values: Floats
    errors: Floats
    momenta: Floats
    on_momentum: Mask

    @classmethod
    def of(cls, kicks: Sequence[PlacedKick], model: BpmModel, metres: float) -> Self:
        """`metres` is the length of the files' unit."""
        values = metres * np.array([kick.orbit for kick in kicks])
        errors = metres * np.array([kick.orbit_errors for kick in kicks])
        # Over √β, a dipole's error moves every BPM alike, so the insertions don't outweigh the arcs.
        seen, root = np.isfinite(values[:, 0]).all(axis=0), np.sqrt(model.beta[0])
        shape, orbits = (model.dispersion[0] / root)[seen], (values[:, 0] / root)[:, seen]
        if not shape.any():
            return cls(values, errors, np.zeros(len(kicks)), np.ones(len(kicks), bool))
        changes = orbits - orbits[np.abs(orbits @ shape).argmin()]
        momenta = np.array([robust_slope(change, shape) for change in changes])
        left = np.array([robust_rms(row) for row in changes - np.outer(momenta, shape)])
        explained = np.abs(momenta) * np.sqrt(np.mean(shape**2))
        on_momentum = (np.abs(momenta) < _SAME_MOMENTUM) | (explained < _LEAST_SHARE * (explained + left))
        return cls(values, errors, momenta - momenta[on_momentum].mean(), on_momentum)

    def sides(self) -> list[Indices]:
        """The kicks at the nearest momentum below, and those at the nearest above."""
        steps = [
            np.where(~self.on_momentum & (sign * self.momenta > 0), sign * self.momenta, np.inf)
            for sign in (-1, 1)
        ]
        return [np.flatnonzero(step < step.min() + _SAME_MOMENTUM) for step in steps]

    def mean(self) -> tuple[Floats, Floats]:
        """The orbit on momentum, and its error: from the noise or, if larger, from the kicks' scatter."""
        values, errors = (np.ma.masked_invalid(one[self.on_momentum]) for one in (self.values, self.errors))
        variance = np.ma.maximum((errors**2).mean(axis=0), values.var(axis=0, ddof=1).filled(0))
        return values.mean(axis=0).filled(np.nan), np.sqrt(variance / values.count(axis=0)).filled(np.nan)

    def dispersion(self) -> tuple[Floats, Floats] | None:
        """Each BPM's slope of orbit against momentum, in m, and its error. None at a single momentum."""
        if self.on_momentum.all():
            return None
        values = np.ma.masked_invalid(self.values)
        momenta = np.ma.array(np.broadcast_to(self.momenta[:, None, None], values.shape), mask=values.mask)
        values, momenta = values - values.mean(axis=0), momenta - momenta.mean(axis=0)
        lever = np.ma.masked_less((momenta**2).sum(axis=0), _SAME_MOMENTUM**2)
        slope = (momenta * values).sum(axis=0) / lever
        scatter = ((values - slope * momenta) ** 2).sum(axis=0) / (values.count(axis=0) - 2)
        noise = np.ma.masked_invalid(self.errors**2).mean(axis=0).filled(np.nan)
        # A few kicks tell a BPM's own scatter poorly, so the usual excess over the noise is a floor.
        usual = np.ma.median(scatter / noise, axis=1, keepdims=True).filled(1).clip(min=1)
        variance = np.maximum(scatter.filled(0), usual * noise)
        return slope.filled(np.nan), np.sqrt(variance / lever.filled(np.nan))


def robust_slope(values: Floats, shape: Floats) -> float:
    """The multiple of `shape` that is nearest to the values, less their outliers."""
    kept = np.ones(len(values), bool)
    for _ in range(3):
        slope = values[kept] @ shape[kept] / (shape[kept] @ shape[kept] + 1e-300)
        left = np.abs(values - slope * shape)
        kept = left <= 5 * robust_rms(left)
    return float(slope)
