"""What a fit says beyond its best values: error bars, suspects, faulty BPMs, and how well it predicts."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri

from betatron.arrays import Floats, Indices
from betatron.optics.fit.faults import FAULT_SIZE, fault_evidence, prior_log_odds
from betatron.optics.fit.findings.verdicts import Rejection, Suspect
from betatron.optics.fit.found_errors import error_columns
from betatron.optics.fit.linearised.posterior import Posterior
from betatron.optics.fit.linearised.walk import Walk, lay_out
from betatron.optics.fit.lookalikes.other_optics import unknown_strengths
from betatron.optics.fit.solve import Fit
from betatron.optics.fit.unknowns import TRIM, Change
from betatron.optics.fit.variances import IGNORED
from betatron.optics.linear.twiss import twiss_of_all
from betatron.optics.observations.kinds.beta import Beta
from betatron.optics.observations.kinds.dispersion import Dispersion
from betatron.optics.observations.readings import FOLDS, Readings

_MAX_FAULTS, _WORTH_NAMING = 10, 0.05
# A chance, and a log B.
_THREE_SIGMAS, _SOME_EVIDENCE = 0.0027, 2.0
# With faults allowed for, a magnet is beyond so many of its error bars with at most this chance.
_PROMISED, _BROKEN_PROMISES = 5.0, 1e-4
# Each costs a solution of the linear problem.
_DOUBTS_FOLLOWED = 3


def estimates(
    fit: Fit, weights: sparse.csr_array, doubt: Floats | float = 0.0, parts: sparse.csr_array | None = None
) -> dict[str, Floats]:
    """The `error_columns` of the sums that these rows of weights make of the magnets' relative errors.

    `doubt` is a further variance of each. `parts` takes the place of `Unknowns.relative`, for the rolls.
    """
    if parts is None:
        doubt = doubt + weights.power(2) @ unknown_strengths(fit.equations.problem) ** 2
    combinations = sparse.csr_array(weights @ (fit.equations.unknowns.relative if parts is None else parts))
    sigma = np.sqrt(fit.posterior.sigma(combinations) ** 2 + doubt)
    # The tune trims' prior is only meant to be wide. Counting it would make any magnet look resolved.
    variance = fit.posterior.variance[: len(fit.values)] * (fit.equations.unknowns.group != TRIM)
    prior = np.maximum(np.sqrt(combinations.power(2) @ variance), sigma)
    return error_columns(combinations @ fit.values, sigma, prior)


def combinations(fit: Fit, parts: sparse.csr_array | None = None) -> pd.DataFrame:
    """The mean error, weighted by strength, of each triplet's halves, each circuit and each family."""
    problem, magnets = fit.equations.problem, fit.equations.problem.magnets
    members: dict[tuple[str, str], list[int]] = {}
    for index, name in enumerate(magnets.names):
        if match := re.fullmatch(r"MQX[A-Z]*\.[AB]?([123])([LR]\d)", name):
            half = "Q2A+Q2B" if match[1] == "2" else "Q1+Q3"
            members.setdefault((f"{half}.{match[2]}", "triplet"), []).append(index)
    members |= {(name, "circuit"): group for name, group in fit.equations.unknowns.circuits.items()}
    for index, family in enumerate(magnets.families):
        members.setdefault((family.name, "family"), []).append(index)
    members = {key: group for key, group in members.items() if len(group) > 1}

    strength, weights = np.zeros(len(magnets.names)), np.zeros((len(members), len(magnets.names)))
    for ring, columns in zip(problem.rings, magnets.columns, strict=True):
        strength[columns] = np.abs(ring.k1l[ring.magnets])
    for row, group in zip(weights, members.values(), strict=True):
        row[group] = strength[group] / strength[group].sum()
    names, kinds = ([key[part] for key in members] for part in range(2))
    labels = {"NAME": names, "KIND": kinds, "MAGNETS": [len(group) for group in members.values()]}
    table = pd.DataFrame(labels | estimates(fit, sparse.csr_array(weights), parts=parts))
    return table.sort_values("RESOLVED", ascending=False, ignore_index=True)


def magnet_errors(fit: Fit, doubt: Floats) -> dict[str, Floats]:
    """Each magnet's `error_columns`, with a SIGMA that also holds if it has a fault that hardly shows."""
    columns = estimates(fit, sparse.eye_array(len(doubt), format="csr"), doubt + _if_all_counted(fit) ** 2)
    return columns | {"SIGMA": np.maximum(columns["SIGMA"], _reach_of_faults(fit, len(doubt)) / _PROMISED)}


def _if_all_counted(fit: Fit) -> Floats:
    """How each magnet's error moves if the readings that only count less are sound, as they may well be."""
    posterior, variance = fit.posterior, fit.posterior.variance.copy()
    for layout, left_out in zip(fit.equations.layouts, fit.left_out, strict=True):
        kept = layout.noise_terms[~left_out]
        variance[kept] = fit.usual_variance[kept]
    step = Posterior(posterior.walks, variance).mean - posterior.mean
    return fit.equations.unknowns.relative @ step[: len(fit.values)]


def _reach_of_faults(fit: Fit, count: int) -> Floats:
    """For each magnet, the distance from the fit beyond which a further fault puts it with a tiny chance.

    Readings can't rule out a fault in a magnet that they hardly see, so its posterior has a long tail: with
    the fault's probability, a Gaussian of the prior variance V = v + `extra` in place of v.
    """
    posterior, own = fit.posterior, slice(count)
    score, information, usual = posterior.score[own], posterior.information[own], posterior.variance[own]
    extra = FAULT_SIZE**2 * usual * ~fit.is_faulty[own]
    log_odds = fault_evidence(score, information, extra) + prior_log_odds(count)
    tail = _BROKEN_PROMISES / np.maximum(_probabilities(log_odds), _BROKEN_PROMISES)
    wide, shrink = usual + extra, 1 / (1 + extra * information)
    distance = np.abs(score * (wide * shrink - usual))
    spread = np.sqrt((wide - wide**2 * information * shrink).clip(min=0))
    # The nearer side's tail counts alone, unless both sides' make more.
    return np.maximum(distance - spread * ndtri(tail.clip(max=0.999)), -spread * ndtri(tail / 2)) * (tail < 1)


def _probabilities(log_odds: Floats) -> Floats:
    """Of faults that exclude each other, from the odds of each against none."""
    return np.exp(log_odds - np.logaddexp.reduce(np.r_[0, log_odds]))


def suspects(fit: Fit) -> tuple[Indices, list[Suspect], Floats]:
    """The `likely_faults` among the gradients of the magnets and of their circuits."""
    unknowns = fit.equations.unknowns
    own = np.arange(len(unknowns.names))
    return likely_faults(fit, own, unknowns.names, unknowns.relative[:, own].T.tocsr())


def likely_changes(fit: Fit, change: Change) -> tuple[Indices, list[Suspect], Floats]:
    """The `likely_faults` among their changes. One may be as large as a fault, though the rest are small."""
    members = change.relative[:, change.terms].T.tocsr()
    usual = fit.usual_variance[: members.shape[1]]
    return likely_faults(fit, change.terms, fit.equations.unknowns.names, members, usual)


def likely_faults(
    fit: Fit, own: Indices, names: Sequence[str], members: sparse.csr_array, usual: Floats | None = None
) -> tuple[Indices, list[Suspect], Floats]:
    """Each magnet's rank, from 1, by the odds that it is faulty; the magnets and circuits worth naming; and
    the variance that each magnet's error has beyond the posterior's, from doubt about who is at fault.

    `own` are the terms that may be at fault, the magnets' first, and `members` is (those terms, magnets).
    `usual` is the variance that each magnet's fault is measured against, if it isn't that of its term.
    The likeliest fault is accepted before looking for another, so that its neighbours don't fill the list.
    """
    count, variance = members.shape[1], fit.posterior.variance.copy()
    variance[own] = fit.usual_variance[own]
    extra = (
        FAULT_SIZE**2 * (members @ (variance[own[:count]] if usual is None else usual)) / members.sum(axis=1)
    )
    ranked: list[int] = []
    named: dict[int, Suspect] = {}
    doubt = np.zeros(len(names))
    for fault in range(1, _MAX_FAULTS + 1):
        posterior = Posterior(fit.posterior.walks, variance)
        score, precision = posterior.score[own], posterior.information[own] + 1 / extra
        evidence = fault_evidence(score, posterior.information[own], extra)
        log_odds = evidence + prior_log_odds(count)
        log_odds[list(named)] = -np.inf
        probability = _probabilities(log_odds)
        order = np.argsort(-log_odds, kind="stable")
        rivals = np.where(evidence > _SOME_EVIDENCE, probability, 0)
        doubt = np.maximum(doubt, _doubt(rivals, score / precision, fit.values[own]))
        if probability.sum() < 0.5:
            break
        for index in order[: max(1, np.count_nonzero(probability >= _WORTH_NAMING))]:
            size = {"error": score[index] / precision[index], "sigma": precision[index] ** -0.5}
            named[index] = Suspect(name=names[index], probability=probability[index], fault=fault, **size)
            ranked += list(order[np.isin(order, members[[index]].indices)])
        variance[own[order[0]]] += extra[order[0]]
    rank = 1 + np.argsort(pd.unique(np.r_[ranked, order[order < count]]))
    return rank, list(named.values()), doubt @ members


def widen_by_doubt(fit: Fit, doubt: Floats, sigmas: list[Floats]) -> None:
    """Add to each beam's `optics_sigma` what the greatest of the magnets' doubts mean for beta.

    If a magnet's error is other than fitted, the other unknowns make up for it at the readings, and what they
    can't make up for elsewhere is a change of beta. Widening that magnet's prior moves the fit just that way.
    """
    equations, posterior = fit.equations, fit.posterior
    likeliest = np.argsort(-doubt / fit.usual_variance[: len(doubt)])[:_DOUBTS_FOLLOWED]
    for magnet in likeliest[doubt[likeliest] > 0]:
        variance = posterior.variance.copy()
        variance[magnet] += doubt[magnet]
        step = (Posterior(posterior.walks, variance).mean - posterior.mean)[: len(fit.values)]
        step *= np.sqrt(doubt[magnet]) / (step[magnet] or np.inf)
        moved = twiss_of_all(equations.problem.rings, equations.strengths(fit.values + step))
        for sigma, before, after in zip(sigmas, fit.optics, moved or [], strict=False):
            sigma[:2] = np.hypot(sigma[:2], after.beta / before.beta - 1)


def _doubt(probability: Floats, if_faulty: Floats, fitted: Floats) -> Floats:
    """The fit gives a fault to one term, or to none if it is faint, where the evidence may be divided.

    This is each term's mean square distance from its values if it is faulty and if it is sound. Either
    counts at least a ninth, and so lies within three sigmas, unless it is less likely than that means.
    """

    def weight(chance: Floats) -> Floats:
        return np.where(chance > _THREE_SIGMAS, np.maximum(chance, 1 / 9), 0)

    if_sound = np.where(probability > _THREE_SIGMAS, weight(1 - probability), 0) * fitted**2
    return weight(probability) * (if_faulty - fitted) ** 2 + if_sound


def rejections(fit: Fit) -> list[Rejection]:
    found = []
    for beam, given in enumerate(fit.equations.beams):
        ring, read = given.ring, given.readings
        for row in np.flatnonzero(fit.left_out[beam] | (fit.jumps[beam] != 0)).tolist():
            kind, miss, reason = read.kind_at(row), fit.jumps[beam][row], "jump"
            if fit.left_out[beam][row]:
                miss = fit.misses[beam][row]
                reason = kind.fault(miss, fit.optics[beam])
            name = kind.name_at(ring, read.node[row])
            found.append(
                Rejection(beam=given.place, name=name, quantity=kind.label, reason=reason, miss=miss)
            )
    return found


def optics_sigma(fit: Fit) -> list[Floats]:
    """For each beam, (3, nodes): the error bars of βx and βy, both relative, and of the dispersion in m.

    Each node gets further readings of these, with so large a variance V that they don't affect the fit.
    The variance of what the real readings predict for one is then 1/information − V. Between the
    magnets of a local circuit, this misses that circuit's own kick, which is far too small to show there.
    """
    places = range(1, len(fit.optics) + 1)
    # Two at a time, which bounds the memory.
    return [one for start in places[::2] for one in _optics_sigma(fit, (start, start + 1))]


def _optics_sigma(fit: Fit, places: Sequence[int]) -> list[Floats]:
    equations = fit.equations
    wanted, beams = (Beta(0), Beta(1), Dispersion()), []
    for beam in equations.beams:
        more = [Readings.of(one, np.arange(len(beam.ring.s))) for one in wanted if beam.place in places]
        beams.append(replace(beam, readings=Readings.join([beam.readings, *more])))
    wider = lay_out(equations.unknowns, equations.is_local, beams)
    variance, added = np.full(wider[-1].slip_terms[-1] + 1, IGNORED), []
    variance[: len(fit.values)] = fit.posterior.variance[: len(fit.values)]
    for old, new, optics in zip(equations.layouts, wider, fit.optics, strict=True):
        measured, more_terms = np.split(new.noise_terms, [len(old.rows)])
        variance[measured] = fit.posterior.variance[old.noise_terms]
        variance[new.slip_terms] = fit.posterior.variance[old.slip_terms]
        # The dispersion is in m, and may be hundreds of them.
        variance[np.split(more_terms, 3)[2]] *= max(np.abs(optics.dispersion[0]).max(), 1) ** 2
        added.append(more_terms)
    walks = list(map(Walk.at, wider, beams, fit.optics))
    for walk, old, offset in zip(walks, equations.layouts, equations.unknowns.offsets, strict=True):
        # The further readings are on momentum.
        rows = (np.cumsum(walk.layout.is_reading) - 1)[walk.layout.rows[len(old.rows) :]]
        walk.signals[rows, np.searchsorted(walk.layout.shared, offset)] = 0
    information = Posterior(walks, variance).information
    return [
        np.sqrt((1 / information[terms] - variance[terms]).clip(min=0)).reshape(3, -1)
        for terms in added
        if len(terms)
    ]


def blind_residuals(fit: Fit) -> list[list[Floats]]:
    """For each fold and beam, every reading's residual when that fold's BPMs are hidden.

    Each fold solves the problem again, linearised at the fit and with the variances that it learned.
    """
    equations, walks = fit.equations, fit.posterior.walks
    readings = [beam.readings for beam in equations.beams]
    at_fit = [read.residual(optics) for read, optics in zip(readings, fit.optics, strict=True)]

    def blind(fold: int) -> list[Floats]:
        variance = fit.posterior.variance.copy()
        for read, layout in zip(readings, equations.layouts, strict=True):
            variance[layout.noise_terms[read.fold == fold]] = IGNORED
        step = Posterior(walks, variance).mean[: len(fit.values)] - fit.values
        beams = zip(at_fit, walks, equations.unknowns.effects, strict=True)
        return [residual - walk.response.change(effects @ step) for residual, walk, effects in beams]

    return [blind(fold) for fold in range(FOLDS)]
