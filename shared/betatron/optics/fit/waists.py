"""β* and the waist at each IP, with error bars.

In the drift around an IP, β(s) = β_w + (s − w)²/β_w, where the waist lies at w = α/γ from the IP and has
β_w = 1/γ. The readings are nearly linear in ln β_w and in w, so those two have a Gaussian posterior. But
β* = β_w + w²/β_w has not: a waist that is poorly known can only raise it. Its figures are therefore sums
over that Gaussian, not first-order ones.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from betatron.arrays import Floats
from betatron.optics.fit.solve import Fit
from betatron.optics.fit.verdicts import BetaStar
from betatron.optics.linear.twiss import Optics
from betatron.optics.observations.kinds.alpha import Alpha
from betatron.optics.observations.kinds.beta import Beta
from betatron.optics.observations.measured_machine import MeasuredBeam
from betatron.optics.observations.observable import PLANES
from betatron.optics.observations.readings import Readings

# Equally likely values of a standard normal variable, scaled to an rms of exactly 1.
_GRID = ndtri((np.arange(64) + 0.5) / 64)
_GRID /= _GRID.std()


def beta_stars(beam: MeasuredBeam, optics: Optics, fit: Fit | None = None) -> Iterator[BetaStar]:
    """Those of these optics. With the `fit` that found them, β* is the posterior's mean."""
    ring = beam.ring
    if not len(ring.ips):
        return
    beta, alpha = optics.beta[:, ring.ips], optics.alpha[:, ring.ips]
    at_waist = beta / (1 + alpha**2)
    waist = alpha * at_waist
    nominal_beta, nominal_alpha = beam.nominal.beta[:, ring.ips], beam.nominal.alpha[:, ring.ips]
    covariance = _covariance(fit, beam, optics) if fit else None
    for index, node in enumerate(ring.ips):
        for plane, letter in enumerate(PLANES):
            at = plane, index
            figures: dict[str, Any] = {"beta": beta[at], "sigma": None}
            if covariance is not None:
                figures = _spread(at_waist[at], waist[at], *covariance[:, plane, index])
            yield BetaStar(
                beam=beam.place,
                name=str(ring.names[node]),
                plane=letter,
                nominal=nominal_beta[at],
                nominal_waist=nominal_alpha[at] * nominal_beta[at] / (1 + nominal_alpha[at] ** 2),
                waist=waist[at],
                **figures,
            )


def _covariance(fit: Fit, beam: MeasuredBeam, optics: Optics) -> Floats:
    """(3, planes, IPs): the error bars of ln β_w and of w, and their correlation."""
    ips = beam.ring.ips
    wanted = Readings.join([Readings.of(kind(plane), ips) for kind in (Beta, Alpha) for plane in range(2)])
    effects = fit.equations.unknowns.effects_on_momentum(beam.place - 1)
    of_log_beta, of_alpha = np.split(wanted.response(beam.ring, optics).matrix(effects), 2)
    beta, alpha = (values[:, ips].reshape(-1, 1) for values in (optics.beta, optics.alpha))
    of_size = of_log_beta - 2 * alpha / (1 + alpha**2) * of_alpha
    # In units of β_w, which makes the two alike in size.
    of_waist = of_alpha + alpha * of_size
    rows = sparse.csr_array(np.vstack([of_size, of_waist, of_size + of_waist]))
    size, waist, both = np.split(fit.posterior.sigma(rows), 3)
    correlation = ((both**2 - size**2 - waist**2) / np.maximum(2 * size * waist, 1e-30)).clip(-1, 1)
    return np.reshape([size, waist * (beta / (1 + alpha**2)).ravel(), correlation], (3, 2, -1))


def _spread(
    at_waist: float, waist: float, size_sigma: float, waist_sigma: float, correlation: float
) -> dict[str, float]:
    waists = waist + waist_sigma * _GRID
    sizes = at_waist * np.exp(
        size_sigma * (correlation * _GRID + np.sqrt(1 - correlation**2) * _GRID[:, None])
    )
    beta = sizes + waists**2 / sizes
    low, high = np.quantile(beta, [0.025, 0.975])
    return {"beta": beta.mean(), "sigma": beta.std(), "low": low, "high": high, "waist_sigma": waist_sigma}
