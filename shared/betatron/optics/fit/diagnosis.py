"""What a fit says beyond its best values: error bars, suspects, faulty BPMs, and how well it predicts."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from betatron.optics.fit.linear import Posterior
from betatron.optics.fit.readings import FOLDS, Readings
from betatron.optics.fit.solve import Fit
from betatron.optics.fit.unknowns import circuit_members
from betatron.optics.fit.variances import IGNORED
from betatron.optics.measurement import wrap
from betatron.optics.response import Quantity
from betatron.optics.ring import Floats, Indices
from betatron.optics.summary import Rejection, Suspect

# A faulty magnet's error has this many times its family's rms, and half of all machines have one.
_FAULT_SIZE, _FAULTS_EXPECTED = 10.0, 0.5
_MAX_FAULTS, _WORTH_NAMING = 10, 0.05
_QUANTITY_NAMES = ("phase x", "phase y", "tune x", "tune y", "beta x", "beta y", "dispersion")


def estimates(fit: Fit, weights: sparse.csr_array) -> pd.DataFrame:
    """For each row of weights on the magnets' relative errors: the sum's ERROR and SIGMA, its rms before
    the measurement, PRIOR, and the fraction of that variance which the measurement RESOLVED."""
    combinations = sparse.csr_array(weights @ fit.problem.unknowns.relative)
    sigma = fit.posterior.sigma(combinations)
    prior = np.sqrt(combinations**2 @ fit.posterior.variance[: len(fit.values)])
    resolved = (1 - (sigma / prior) ** 2).clip(0, 1)
    return pd.DataFrame(
        {"ERROR": combinations @ fit.values, "SIGMA": sigma, "PRIOR": prior, "RESOLVED": resolved}
    )


def combinations(fit: Fit) -> pd.DataFrame:
    """The mean error, weighted by strength, of each triplet's halves, each circuit and each family."""
    problem, magnets = fit.problem, fit.problem.magnets
    place = {name: index for index, name in enumerate(magnets.names)}
    members: dict[tuple[str, str], list[int]] = {}
    for name, index in place.items():
        if match := re.fullmatch(r"MQX[A-Z]*\.[AB]?([123])([LR]\d)", name):
            half = "Q2A+Q2B" if match[1] == "2" else "Q1+Q3"
            members.setdefault((f"{half}.{match[2]}", "triplet"), []).append(index)
    members |= {(name, "circuit"): group for name, group in circuit_members(problem.wiring, magnets).items()}
    for index, family in enumerate(magnets.families):
        members.setdefault((family.name, "family"), []).append(index)
    members = {key: group for key, group in members.items() if len(group) > 1}

    strength, weights = np.zeros(len(place)), np.zeros((len(members), len(place)))
    for ring, columns in zip(problem.rings, magnets.columns, strict=True):
        strength[columns] = np.abs(ring.k1l[ring.magnets])
    for row, group in zip(weights, members.values(), strict=True):
        row[group] = strength[group] / strength[group].sum()
    labels = pd.DataFrame(
        [(*key, len(group)) for key, group in members.items()], columns=["NAME", "KIND", "MAGNETS"]
    )
    table = labels.join(estimates(fit, sparse.csr_array(weights)))
    return table.sort_values("RESOLVED", ascending=False, ignore_index=True)


def suspects(fit: Fit) -> tuple[Indices, list[Suspect]]:
    """Each magnet's rank, from 1, by the odds that it is faulty; and the magnets and circuits worth naming.

    The likeliest fault is accepted before looking for another, so that its neighbours don't fill the list.
    """
    names, count = fit.problem.unknowns.names, len(fit.problem.magnets.names)
    own, variance = slice(len(names)), fit.posterior.variance.copy()
    variance[own] = fit.usual_variance[own]
    members = fit.problem.unknowns.relative[:, own].T.tocsr()
    extra = _FAULT_SIZE**2 * (members @ variance[:count]) / members.sum(axis=1)
    ranked: list[int] = []
    named: dict[int, Suspect] = {}
    for fault in range(1, _MAX_FAULTS + 1):
        posterior = Posterior(fit.posterior.walks, variance)
        score, precision = posterior.score[own], posterior.information[own] + 1 / extra
        log_odds = (score**2 / precision - np.log(extra * precision)) / 2 + np.log(_FAULTS_EXPECTED / count)
        log_odds[list(named)] = -np.inf
        probability = np.exp(log_odds - np.logaddexp.reduce(np.r_[0, log_odds]))
        order = np.argsort(-log_odds, kind="stable")
        if probability.sum() < 0.5:
            break
        for index in order[: max(1, np.count_nonzero(probability >= _WORTH_NAMING))]:
            size = {"error": score[index] / precision[index], "sigma": precision[index] ** -0.5}
            named[index] = Suspect(name=names[index], probability=probability[index], fault=fault, **size)
            ranked += list(order[np.isin(order, members[[index]].indices)])
        variance[order[0]] += extra[order[0]]
    return 1 + np.argsort(pd.unique(np.r_[ranked, order[order < count]])), list(named.values())


def rejections(fit: Fit) -> list[Rejection]:
    found = []
    for beam, (ring, read) in enumerate(zip(fit.problem.rings, fit.problem.readings, strict=True)):
        noise = fit.posterior.mean[fit.problem.layouts[beam].noise_terms]
        for row in np.flatnonzero(fit.left_out[beam] | (fit.jumps[beam] != 0)):
            quantity, miss, reason = read.quantity[row], noise[row], "faulty"
            if not fit.left_out[beam][row]:
                miss, reason = fit.jumps[beam][row], "jump"
            elif quantity <= Quantity.PHASE_Y and abs(abs(miss) - 0.5) < 0.05:
                reason = "reversed"
            elif quantity <= Quantity.PHASE_Y:
                a_turn = abs(wrap(fit.optics[beam].tunes)[quantity])
                reason = "off by a turn" if a_turn > 0.05 and abs(abs(miss) - a_turn) < 0.01 else reason
            is_tune = quantity in (Quantity.TUNE_X, Quantity.TUNE_Y)
            name = f"Q{quantity - Quantity.TUNE_X + 1}" if is_tune else str(ring.names[read.node[row]])
            found.append(
                Rejection(
                    beam=beam + 1, name=name, quantity=_QUANTITY_NAMES[quantity], reason=reason, miss=miss
                )
            )
    return found


def optics_sigma(fit: Fit) -> list[Floats]:
    """For each beam, (3, nodes): the error bars of βx and βy, both relative, and of the dispersion in m.

    They are what the other readings predict for further readings that count for nothing.
    """
    problem, wanted = fit.problem, (Quantity.BETA_X, Quantity.BETA_Y, Quantity.DISPERSION)
    extended = []
    for ring, read in zip(problem.rings, problem.readings, strict=True):
        nodes, zero = np.arange(len(ring.s)), np.zeros(1)
        extended.append(Readings.join([read, *(Readings.of(one, nodes, zero, zero) for one in wanted)]))
    wider = replace(problem, readings=extended)
    variance = np.full(wider.layouts[-1].slip_terms[-1] + 1, IGNORED)
    variance[: len(fit.values)] = fit.posterior.variance[: len(fit.values)]
    for old, new in zip(problem.layouts, wider.layouts, strict=True):
        variance[new.noise_terms[: len(old.noise_terms)]] = fit.posterior.variance[old.noise_terms]
        variance[new.slip_terms] = fit.posterior.variance[old.slip_terms]
    doubt = (1 / Posterior(wider.walks(fit.optics), variance).information - variance).clip(min=0)
    layouts = zip(problem.layouts, wider.layouts, strict=True)
    return [np.sqrt(doubt[new.noise_terms[len(old.noise_terms) :]]).reshape(3, -1) for old, new in layouts]


def held_out_residuals(fit: Fit) -> list[list[Floats]]:
    """For each beam and plane, the residual of each advance when the BPM that it ends at is hidden.

    Each fold solves the problem again, linearised at the fit and with the variances that it learned.
    """
    problem = fit.problem
    residuals = [[np.zeros(len(read.arrivals(plane))) for plane in range(2)] for read in problem.readings]
    for fold in range(FOLDS):
        variance = fit.posterior.variance.copy()
        for read, layout in zip(problem.readings, problem.layouts, strict=True):
            variance[layout.noise_terms[read.fold == fold]] = IGNORED
        step = Posterior(fit.posterior.walks, variance).mean[: len(fit.values)] - fit.values
        for beam, (read, walk) in enumerate(zip(problem.readings, fit.posterior.walks, strict=True)):
            left = read.residual(fit.optics[beam]) - walk.response.change(
                problem.unknowns.effects[beam] @ step
            )
            read.record_fold(fold, left, residuals[beam])
    return residuals
