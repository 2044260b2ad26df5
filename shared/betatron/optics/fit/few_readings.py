"""The sizes of the errors and of the noise, where the readings are too few to pin them down.

A ring of eight BPMs may show large errors under the stated noise, or small errors under more noise, and the
likeliest of these can be far from the truth. So many sets of sizes are drawn from what is plausible
beforehand, each is weighted by its evidence, and the fit uses their rms. That is above their mean, to
allow for the long tails that doubt about a variance gives to the errors.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from betatron.arrays import Floats
from betatron.optics.fit.faults import FAULT_SIZE, fault_evidence, prior_log_odds
from betatron.optics.fit.linearised.posterior import Posterior
from betatron.optics.fit.linearised.walk import Walk

# With more readings than this, the likeliest sizes will do. The time grows as its cube.
FEW = 70
DRAWS = 600
# Factors on an rms that are one sigma away: for the errors' common scale, for a family against that scale,
# and for a noise that the files don't state, which is expected at this multiple of the least.
_SCALE, _FAMILY, _UNSTATED, _USUAL_UNSTATED = 3.0, 1.2, 4.0, 3.0
# The chance that each advance has noise of its own, instead of each BPM.
_ON_ADVANCES = 0.3


def draw_error_sizes(rng: np.random.Generator, groups: int) -> Floats:
    """(draws, groups): factors on the prior's variances."""
    return (_SCALE ** rng.normal(size=(DRAWS, 1)) * _FAMILY ** rng.normal(size=(DRAWS, groups))) ** 2


def draw_noise_sizes(rng: np.random.Generator, common: Floats, is_stated: bool) -> tuple[Floats, Floats]:
    """Factors on the variances of one plane's phases, and of their slips.

    `common` is (2, draws) of standard normal numbers, which make the planes alike. Error bars that are stated
    are seldom much too large, but now and then far too small.
    """
    sigmas = 0.8 * common[0] + 0.6 * rng.normal(size=DRAWS)
    if is_stated:
        size = np.exp(np.where(sigmas > 0, sigmas**2, 0.6 * sigmas))
    else:
        size = (_USUAL_UNSTATED * _UNSTATED**sigmas) ** 2
    on_advances = np.where(common[1] < np.quantile(common[1], _ON_ADVANCES), 100, 1)
    return size / on_advances, size * on_advances


def weighted_sizes(
    posterior: Posterior, rest: Floats, shapes: sparse.csr_array, sizes: Floats, magnets: int
) -> Floats:
    """The rms of the drawn `sizes`, (draws, components), with each weighted by its evidence.

    A draw gives the terms the variances `rest` + `shapes` · sizes. With K the readings' covariance that
    follows, and y their values, the evidence is exp(−yᵀK⁻¹y / 2) / √det K. The first `magnets` terms may hold
    a fault. Each draw allows for the likeliest one, which would otherwise hide by inflating its family.
    """
    response, data = _dense(posterior.walks, len(rest))
    parts = np.array([response * shape @ response.T for shape in shapes.T.toarray()])
    suspect = np.argmax(posterior.score[:magnets] ** 2 / (posterior.information[:magnets] + 1e-30))
    # With vectors as further rows and columns, the Cholesky factor's last rows hold them whitened.
    count, border = len(data), np.array([data, response[:, suspect]])
    bordered = np.tile(1e30 * np.eye(count + 2), (len(sizes), 1, 1))
    bordered[:, :count, :count] = response * rest @ response.T + np.tensordot(sizes, parts, 1)
    bordered[:, count:, :count], bordered[:, :count, count:] = border, border.T
    root = np.linalg.cholesky(bordered)
    readings, signal = root[:, count, :count], root[:, count + 1, :count]
    evidence = -(readings**2).sum(axis=1) / 2 - np.log(np.einsum("dii->di", root)[:, :count]).sum(axis=1)
    extra = FAULT_SIZE**2 * sizes @ shapes[[suspect]].toarray()[0]
    faulty = fault_evidence((signal * readings).sum(axis=1), (signal**2).sum(axis=1), extra)
    evidence += np.logaddexp(0, faulty + prior_log_odds(magnets))
    return np.sqrt(np.average(sizes**2, axis=0, weights=np.exp(evidence - evidence.max())))


def _dense(walks: Sequence[Walk], terms: int) -> tuple[Floats, Floats]:
    """The response of all readings to all terms, and the readings."""
    blocks, data = [], []
    for walk in walks:
        layout, count = walk.layout, len(walk.layout.shared)
        signals = walk.signals[(np.cumsum(layout.is_reading) - 1)[layout.rows]]
        events = np.r_[layout.kicks, layout.slips]
        near, closing = (
            walk.vectors[rows] @ walk.vectors[events].T * (rows[:, None] > events)
            for rows in (layout.rows, layout.closure)
        )
        block = np.zeros((len(signals), terms))
        block[:, layout.term[events]] = near + signals[:, count:-1] @ closing
        block[:, layout.shared] = signals[:, :count]
        block[np.arange(len(signals)), layout.noise_terms] = 1
        if len(layout.bpm_terms):
            block[np.isin(layout.rows, layout.phase_rows), layout.bpm_terms] = 1
        blocks.append(block)
        data.append(signals[:, -1])
    return np.vstack(blocks), np.concatenate(data)
