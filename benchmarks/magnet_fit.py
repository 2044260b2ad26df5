"""Accuracy of the magnet fit on both beams of the 2016 LHC, on machines that MAD-X simulated."""

import numpy as np
from scipy.linalg import solve_triangular

from benchmarks.magnet_machines import arguments, at_bpms, machines, measure, per_error, rms, trained_ridge
from betatron import BetatronError, find_magnet_errors
from betatron.optics.learning.predictor import Predictor
from betatron.optics.linear.twiss import nominal_optics, twiss
from betatron.optics.observations.kinds.phase import Phase
from betatron.optics.observations.readings import Readings
from betatron.optics.simulation.ensemble import Ensemble
from tests.support.madx_machines import load_ensemble

LATTICE = "lhc-2016-40cm"
FAULT = 10


class FaultyEnsemble(Ensemble):
    """In each machine, one of the `candidates` is off by ten times its family's rms."""

    candidates = ()

    def draw(self, rng, machines):
        values, chosen = super().draw(rng, machines), rng.choice(self.candidates, machines)
        sizes = np.array([self.magnets.families[one].rms for one in chosen])
        values[chosen, np.arange(machines)] = FAULT * sizes * rng.choice([-1, 1], machines)
        return values


def beta_errors(rings, optics, machine):
    """For each beam: estimated minus true beta-beating at the BPMs."""
    found = []
    for ring, fitted, table in zip(rings, optics, machine.twiss, strict=True):
        nodes, true = at_bpms(ring, table)
        found.append((fitted.beta[:, nodes] - true) / nominal_optics(ring).beta[:, nodes])
    return found


def star_pulls(summary, machine):
    """At IP1 and IP5: (found − true) / error bar for β* and the waist, and whether β* is in its 95% range."""
    for star in summary.beta_star:
        if star.name in ("IP1", "IP5"):
            true = machine.twiss[star.beam - 1].set_index("NAME").loc[star.name]
            beta, alpha = (true[column + star.plane.upper()] for column in ("BET", "ALF"))
            waist = alpha * beta / (1 + alpha**2)
            yield (
                (star.beta - beta) / star.sigma,
                (star.waist - waist) / star.waist_sigma,
                star.low < beta < star.high,
            )


def accuracy(title, ensemble, population, target, **how):
    rng, rings = np.random.default_rng(0), ensemble.rings
    left, before, errors_within, beta_within, stars, alarms = [], [], [], [], [], 0
    for machine in population:
        measured = [measure(table, ensemble.model.measured, rng, **how) for table in machine.twiss]
        before.append(rms(beta_errors(rings, map(nominal_optics, rings), machine)))
        try:
            result = find_magnet_errors(rings, measured, correct=False)
        except BetatronError as error:
            print(f"  refused at {before[-1]:.0%} beating: {error}")
            left.append(np.nan)
            continue
        estimate = result.estimate
        left.append(rms(beta_errors(rings, estimate.optics, machine)))
        table = result.table.set_index("NAME")
        errors_within.append(((table["ERROR"] - machine.errors).abs() < table["SIGMA"]).mean())
        for ring, optics, sigma, true in zip(
            rings, estimate.optics, estimate.optics_sigma, machine.twiss, strict=True
        ):
            nodes, beta = at_bpms(ring, true)
            beta_within.append(np.mean(np.abs(beta / optics.beta[:, nodes] - 1) < sigma[:2, nodes]))
        stars += star_pulls(result.summary, machine)
        alarms += bool(estimate.suspects)
    left, (of_beta, of_waist, in_range) = np.array(left), np.transpose(stars)
    print(
        f"{title}: {len(left)} machines, beating {np.mean(before):.1%} (worst {max(before):.0%})\n"
        f"  residual: mean {np.nanmean(left):.3%}, worst {np.nanmax(left):.2%}, "
        f"under 1.5% in {np.mean(left < 0.015):.0%}; target: {target}\n"
        f"  within one sigma: {np.mean(errors_within):.1%} of errors (target 63 to 73%), "
        f"{np.mean(beta_within):.1%} of betas; machines with a false suspect: {alarms}\n"
        f"  pulls at IP1 and IP5 (target: rms 0.8 to 1.25, mean within 0.3): β* rms {rms(of_beta):.2f}, mean "
        f"{of_beta.mean():+.2f}, worst {abs(of_beta).max():.1f}, {in_range.mean():.0%} in its 95% range; "
        f"waist rms {rms(of_waist):.2f}, mean {of_waist.mean():+.2f}",
        flush=True,
    )


def ridge_accuracy(ridge, ensemble, population):
    """On the very measurements that `accuracy` gives the fit by default."""
    rng, rings, left = np.random.default_rng(0), ensemble.rings, []
    for machine in population:
        measured = [measure(table, ensemble.model.measured, rng) for table in machine.twiss]
        optics = list(map(twiss, rings, Predictor(ridge, rings, measured).predict()[0][1]))
        if all(optics):
            left.append(rms(beta_errors(rings, optics, machine)))
    print(
        f"The ridge, noise on each advance: stable for {len(left)} of {len(population)} machines\n"
        f"  residual: mean {np.mean(left):.3%}, median {np.median(left):.3%}; the fit's target is half",
        flush=True,
    )


def visibility(ensemble):
    """Which faults the phases can detect, and which they can also tell from every other magnet's.

    It comes from the dense response at the nominal optics, before any machine is drawn. A fault is
    detectable at 5 sigma, and resolvable if each rival that could mimic it with up to three times a
    fault's size leaves 3 sigma unexplained.
    """
    magnets, measured, blocks = ensemble.magnets, ensemble.model.measured, []
    for ring, columns in zip(ensemble.rings, magnets.columns, strict=True):
        optics, nodes = nominal_optics(ring), at_bpms(ring, ring.elements)[0]
        for plane in range(2):
            phases = Readings.of(Phase(plane), nodes).response(ring, optics).matrix(per_error(ring))
            noise = measured.phase_noise * np.sqrt(measured.reference_beta / optics.beta[plane, nodes[:-1]])
            blocks.append(np.zeros((len(noise), len(magnets.names))))
            blocks[-1][:, columns] = np.diff(phases, axis=0) / noise[:, None]
    response = np.vstack(blocks)
    root = np.linalg.cholesky(np.eye(len(response)) + response @ magnets.covariance() @ response.T)
    faults = solve_triangular(root, response, lower=True) * [FAULT * one.rms for one in magnets.families]
    overlap = faults.T @ faults
    power = np.diag(overlap).copy()
    size = (overlap / np.maximum(power, 1e-30)).clip(-3, 3)
    unexplained = power[:, None] - 2 * size * overlap + size**2 * power
    np.fill_diagonal(unexplained, np.inf)
    return power > 25, (power > 25) & (unexplained.min(axis=1) > 9)


def ranking(title, base, candidates, folder, count, target):
    ensemble, rng = FaultyEnsemble(base.rings, base.model), np.random.default_rng(0)
    ensemble.candidates, first, named = np.flatnonzero(candidates), [], []
    for machine in machines(folder, LATTICE, ensemble, count, seed=4):
        faulty = (machine.errors.abs() / [one.rms for one in ensemble.magnets.families]).idxmax()
        measured = [measure(table, base.model.measured, rng) for table in machine.twiss]
        rank = find_magnet_errors(base.rings, measured).table.set_index("NAME")["RANK"][faulty]
        first.append(rank == 1)
        named.append(rank <= 3)
    print(
        f"{title} ({candidates.sum()} of {len(candidates)} magnets): first in {sum(first)} of {count}, "
        f"among the first three in {sum(named)}; target: {target}",
        flush=True,
    )


def main():
    given = arguments(__doc__, machines=30, parts="paper,ridge,sparse,large,gaussian,faults")
    paper, work, count = load_ensemble(LATTICE, "paper"), given.work, given.machines

    def changed(name, seed, **changes):
        ensemble = Ensemble(paper.rings, paper.model.model_copy(update=changes))
        return ensemble, list(machines(work / name, LATTICE, ensemble, count, seed))

    usual, sparse = changed("paper", 1), {"missing": 0.1, "phases_only": True}
    if "paper" in given.parts:
        accuracy("The paper's set-up, noise on each advance", *usual, "0.5%")
        accuracy("The paper's set-up, noise on each BPM", *usual, "0.5%", on_bpms=True)
    if "ridge" in given.parts:
        ridge_accuracy(trained_ridge(work / "ridge", [LATTICE], 80_000, "all"), *usual)
    if "sparse" in given.parts:
        accuracy("Phases alone, 10% missing, noise on each advance", *usual, "0.65%", **sparse)
        accuracy("Phases alone, 10% missing, noise on each BPM", *usual, "0.65%", on_bpms=True, **sparse)
    if "large" in given.parts:
        accuracy("Errors three times larger", *changed("large", 2, scale=3), "95% under 1.5%")
    if "gaussian" in given.parts:
        accuracy("Gaussian errors", *changed("gaussian", 3, distribution="gaussian"), "none")
    if "faults" in given.parts:
        detectable, resolvable = visibility(paper)
        ranking("A resolvable fault", paper, resolvable, work / "resolvable", count, "90% first")
        ranking("A fault with a twin", paper, detectable & ~resolvable, work / "twins", count, "none")


if __name__ == "__main__":
    main()
