"""β* and the waist at each IP, with error bars.

In the drift around an IP, β(s) = β_w + (s − w)²/β_w, where the waist lies at w = α/γ from the IP and has
β_w = 1/γ. The readings are nearly linear in ln β_w and in w, so those two have a Gaussian posterior. But
β* = β_w + w²/β_w has not: a waist that is poorly known can only raise it. Its figures are therefore sums
over that Gaussian, not first-order ones. A reading of β* itself leaves the sign of w open, so it is no
part of the Gaussian, and weights the sums instead.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from betatron.arrays import Floats, Indices
from betatron.optics.fit.findings.verdicts import BetaStar
from betatron.optics.fit.linearised.posterior import Posterior
from betatron.optics.fit.solve import Fit
from betatron.optics.fit.variances import IGNORED
from betatron.optics.linear.twiss import Optics
from betatron.optics.observations.kinds.alpha import Alpha
from betatron.optics.observations.kinds.beta import Beta
from betatron.optics.observations.measured_machine import MeasuredBeam
from betatron.optics.observations.observable import PLANES
from betatron.optics.observations.readings import Readings


def _normal_grid(count: int) -> Floats:
    """Equally likely values of a standard normal variable, scaled to an rms of exactly 1."""
    values = ndtri((np.arange(count) + 0.5) / count)
    return values / values.std()


_OF_WAIST, _OF_SIZE = _normal_grid(256), _normal_grid(32)[:, None]


def beta_stars(beam: MeasuredBeam, optics: Optics, fit: Fit | None = None) -> Iterator[BetaStar]:
    """Those of these optics or, with the `fit` that found them, the posterior's means."""
    ring, read = beam.ring, beam.readings
    if not len(ring.ips):
        return
    (sizes, waists), (_, nominal_waists) = (_waists(one, ring.ips) for one in (optics, beam.nominal))
    at_ips = read.where(lambda kind: isinstance(kind, Beta)) & np.isin(read.node, ring.ips)
    if fit:
        noise = fit.equations.layouts[beam.place - 1].noise_terms
        gaussians = _gaussians(fit, beam, optics, noise[at_ips])
    for (index, node), (plane, letter) in product(enumerate(ring.ips), enumerate(PLANES)):
        if not ring.is_modelled[node]:
            continue
        figures: dict[str, Any] = {
            "beta": optics.beta[plane, node],
            "sigma": None,
            "waist": waists[plane, index],
        }
        if fit:
            rows = at_ips & (read.node == node) & (read.plane == plane)
            drawn = _draw(sizes[plane, index], waists[plane, index], gaussians[:, plane, index])
            figures = _moments(*drawn, read.value[rows], fit.posterior.variance[noise[rows]])
        yield BetaStar(
            beam=beam.place,
            name=str(ring.names[node]),
            plane=letter,
            nominal=beam.nominal.beta[plane, node],
            nominal_waist=nominal_waists[plane, index],
            **figures,
        )


def _waists(optics: Optics, nodes: Indices) -> tuple[Floats, Floats]:
    """β_w and w, each (planes, nodes)."""
    sizes = optics.beta[:, nodes] / (1 + optics.alpha[:, nodes] ** 2)
    return sizes, sizes * optics.alpha[:, nodes]


def _gaussians(fit: Fit, beam: MeasuredBeam, optics: Optics, ignored: Indices) -> Floats:
    """(5, planes, IPs): for ln β_w and for w/β_w, their means' distances from the fit, their error bars, and
    their correlation, all without the readings whose noise terms are `ignored`."""
    ips, posterior = beam.ring.ips, fit.posterior
    if len(ignored):
        variance = posterior.variance.copy()
        variance[ignored] = IGNORED
        posterior = Posterior(posterior.walks, variance)
    wanted = Readings.join([Readings.of(kind(plane), ips) for kind in (Beta, Alpha) for plane in range(2)])
    effects = fit.equations.unknowns.effects_on_momentum(beam.place - 1)
    of_log_beta, of_alpha = np.split(wanted.response(beam.ring, optics).matrix(effects), 2)
    alpha = optics.alpha[:, ips].reshape(-1, 1)
    of_size = of_log_beta - 2 * alpha / (1 + alpha**2) * of_alpha
    of_waist = of_alpha + alpha * of_size
    rows = sparse.csr_array(np.vstack([of_size, of_waist, of_size + of_waist]))
    size, waist, both = np.split(posterior.sigma(rows), 3)
    correlation = ((both**2 - size**2 - waist**2) / np.maximum(2 * size * waist, 1e-30)).clip(-1, 1)
    step = (posterior.mean - fit.posterior.mean)[: len(fit.values)]
    return np.reshape([of_size @ step, of_waist @ step, size, waist, correlation], (5, 2, -1))


def _draw(size: float, waist: float, gaussian: Floats) -> tuple[Floats, Floats]:
    """Equally likely pairs of β* and w, around the fitted β_w and w."""
    size_shift, waist_shift, size_sigma, waist_sigma, correlation = gaussian
    waists = waist + size * (waist_shift + waist_sigma * _OF_WAIST)
    sigmas = correlation * _OF_WAIST + np.sqrt(1 - correlation**2) * _OF_SIZE
    sizes = size * np.exp(size_shift + size_sigma * sigmas)
    return (sizes + waists**2 / sizes).ravel(), np.broadcast_to(waists, sizes.shape).ravel()


def _moments(betas: Floats, waists: Floats, measured: Floats, variance: Floats) -> dict[str, float]:
    """With each pair weighted by the readings of ln β* that were `measured`."""
    cost = ((np.log(betas)[:, None] - measured) ** 2 / variance).sum(axis=1)
    weights = np.exp((cost.min() - cost) / 2)
    beta, waist = np.average([betas, waists], axis=1, weights=weights)
    sigma, waist_sigma = np.sqrt(np.cov(betas, waists, aweights=weights, ddof=0).diagonal())
    low, high = np.quantile(betas, [0.025, 0.975], weights=weights, method="inverted_cdf")
    return {
        "beta": beta,
        "sigma": sigma,
        "low": low,
        "high": high,
        "waist": waist,
        "waist_sigma": waist_sigma,
    }
