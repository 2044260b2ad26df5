"""The coupled fit and its correction: on the 2016 LHC at 40 cm in MAD-X, and on real measurements.

BETATRON_REFERENCE_DATA names the real data. xtrack tracks the kicks: see `benchmarks.kicks.machines`.
"""

import json
import os
import resource
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.linalg import cho_factor, cho_solve
from threadpoolctl import threadpool_limits

import betatron
from benchmarks.kicks.machines import tracked_machines
from benchmarks.magnet_machines import arguments
from benchmarks.optics_support import LATTICE, best_seconds
from betatron.arrays import rms
from betatron.optics.correction.coupling import correct_coupling
from betatron.optics.fit.findings.coupling import f1001_rms
from betatron.optics.lattice.madx.sequences import beam_sources, load_beam
from betatron.optics.linear.strengths import Strengths
from betatron.optics.linear.twiss import nominal_optics, twiss
from betatron.optics.observations.kinds.coupling import DifferenceCoupling, SumCoupling
from betatron.optics.observations.readings import Readings
from tests.support.coupling import coupled_twiss, measure_coupled, rolled_machine, set_machine

BETAS, TERM_NOISE, ROLL_RMS = ["BETX", "BETY"], 2e-3, 2e-4


def beta_misses(result, true):
    """Relative, and in error bars."""
    fitted = result.twiss().set_index("NAME").loc[true.index]
    miss = (fitted[BETAS] - true[BETAS]).to_numpy()
    return miss / true[BETAS].to_numpy(), miss / fitted[["ERRBETX", "ERRBETY"]].to_numpy()


def from_kicks(ring, madx, given):
    """The truth is the tracked machine in MAD-X, whose `dqmin` is |C⁻|."""
    print("Three kicks: |C⁻| true, found, after one correction, after both; beating missed; rms |f1001|")
    for machine in tracked_machines(given.work, "lhc_coupled", given.kicked, given.seed):
        k1l = pd.Series(json.loads((machine.folder / "strengths.json").read_text())["k1l"]).rename(str.upper)
        rolls = (
            pd.Series(machine.figures["rolls"]).rename(str.upper).reindex(ring.names, fill_value=0).to_numpy()
        )
        # The dipoles' gradients are no nodes of the ring, so they go in by name.
        gradients = k1l - ring.elements.set_index(ring.element_names)["K1L"].reindex(k1l.index)
        set_machine(madx, ring, ring.k1l, rolls, gradients)
        true, before = coupled_twiss(madx, ring).loc[machine.truth.index.str.upper()], closest(madx)
        tables = betatron.analyse_kicks(list(machine.kicks(np.random.default_rng(given.seed))), ring).tables
        result = betatron.find_magnet_errors(ring, betatron.Measurement.of_tables(Path("kicks"), tables))
        result.write(out := given.work / "coupled")
        scripts = [
            out / "correction" / f"{name}_correct.madx" for name in ("coupling", "changeparameters_iter")
        ]
        saved = {
            name: madx.evaluate(name)[0]
            for one in (result.correction, result.correction.coupling)
            for name in one.circuits.names
        }
        after = []
        for script in scripts:
            madx.run(script.read_text())
            after.append(closest(madx))
        table = coupled_twiss(madx, ring)
        madx.run("".join(f"{name} = {value!r};" for name, value in saved.items()))
        found, skew = result.summary.coupling[0], result.correction.coupling
        best = correct_coupling([result.problem.rings[0]], [result.correction.optics], skew.circuits, 1)
        limit = f1001_rms(result.problem.rings[0], best.optics[0])
        print(
            f"  {before:.5f} {found.c_minus:.5f} ± {found.c_minus_sigma:.5f} {after[0]:.5f} {after[1]:.5f}; "
            f"{rms(beta_misses(result, true)[0]):.2%}; {rms(np.hypot(table['F1001R'], table['F1001I'])):.4f} "
            f"of {found.f1001:.4f}, where these circuits' limit is {limit:.4f}",
            flush=True,
        )


def closest(madx):
    madx.twiss(["NAME"])
    return abs(madx.evaluate("table(summ, dqmin)")[0])


def strong_coupling(ring, madx, given):
    rng, misses, pulls, roll_pulls, suspects = np.random.default_rng(given.seed), [], [], [], 0
    for _ in range(given.machines):
        k1l, rolls = rolled_machine(ring, rng, rng.uniform(0.02, 0.03))
        set_machine(madx, ring, k1l, rolls)
        true = coupled_twiss(madx, ring)
        result = betatron.find_magnet_errors(ring, measure_coupled(true, rng), correct=False)
        miss, pull = beta_misses(result, true)
        misses.append(rms(miss))
        pulls.append(pull)
        roll_pulls.append((result.table["ROLL"] - rolls[ring.magnets]) / result.table["ROLL_SIGMA"])
        suspects += bool(result.summary.suspects or result.summary.roll_suspects)
    print(
        f"|C⁻| of 0.02 to 0.03, {given.machines} machines: "
        f"beating missed {np.mean(misses):.2%} (worst {max(misses):.2%}), "
        f"{np.mean(np.abs(pulls) < 1):.0%} of betas "
        f"and {np.mean(np.abs(roll_pulls) < 1):.0%} of rolls within their bars, "
        f"{suspects} with a suspect",
        flush=True,
    )


def resolvable_rolls(ring):
    """Those whose fault shows at 5 sigmas, and leaves 3 unexplained by another's of up to thrice its size."""
    kinds = [*DifferenceCoupling.each_plane(), *SumCoupling.each_plane()]
    response = Readings.join([Readings.of(kind, ring.bpms) for kind in kinds]).response(
        ring, nominal_optics(ring, True)
    )
    effects = (
        -2
        * ROLL_RMS
        * ring.k1l[ring.magnets]
        * (np.arange(2 * len(ring.s))[:, None] == len(ring.s) + ring.magnets)
    )
    matrix = np.transpose([response.change(one) for one in effects.T]) / TERM_NOISE
    overlap = 100 * cho_solve(cho_factor(np.eye(len(ring.magnets)) + matrix.T @ matrix), matrix.T @ matrix)
    power = np.diag(overlap).copy()
    size = (overlap / np.maximum(power, 1e-30)).clip(-3, 3)
    unexplained = power[:, None] - 2 * size * overlap + size**2 * power
    np.fill_diagonal(unexplained, np.inf)
    return np.flatnonzero((power > 25) & (unexplained.min(axis=1) > 9))


def rolled_magnet(ring, madx, given):
    rng, resolvable = np.random.default_rng(given.seed + 1), resolvable_rolls(ring)

    def ranks():
        while True:
            k1l, faulty = rolled_machine(ring, rng, 1e-3)[0], rng.choice(resolvable)
            rolls = rng.normal(0, ROLL_RMS, len(k1l)) * (ring.k1l != 0)
            rolls[ring.magnets[faulty]] = rng.choice([-10, 10]) * ROLL_RMS
            # The triplets' rolls are corrected where they are, as in the real machine.
            rolls[np.char.startswith(ring.names, "MQX") & (np.arange(len(k1l)) != ring.magnets[faulty])] /= 4
            if twiss(ring, Strengths(k1l).rolled(rolls)):
                set_machine(madx, ring, k1l, rolls)
                measured = measure_coupled(coupled_twiss(madx, ring), rng, term_noise=TERM_NOISE)
                yield betatron.find_magnet_errors(ring, measured, correct=False).table["ROLL_RANK"][faulty]

    first = np.equal(list(islice(ranks(), given.faults)), 1)
    print(f"One of {len(resolvable)} resolvable rolls at 10 rms: first in {first.sum()} of {len(first)}")


def real_cases(data):
    print("Real: rms |f1001|, its held-out error (of each part), |C⁻|, and the held-out phases in 1e-3 × 2π")
    for model in sorted(data.glob("*/model_b?")):
        if (folder := model.with_name(model.name[-2:])).is_dir():
            summary = betatron.find_magnet_errors(model, folder, correct=False).summary
            for one in summary.coupling:
                print(
                    f"  {model.parent.name:18} {folder.name} {one.f1001:.3f} {one.residual_held_out:.4f} "
                    f"{one.c_minus:.4f} ± {one.c_minus_sigma:.4f} {1e3 * summary.residual_held_out:.2f}",
                    flush=True,
                )


def speed(ring, data):
    case = data / "lhc2015_injection"
    rings = [betatron.Ring.load(case / f"model_b{beam}") for beam in (1, 2)]
    measured = [betatron.Measurement.load(case / f"b{beam}") for beam in (1, 2)]
    seconds = best_seconds(lambda: betatron.find_magnet_errors(rings, measured, correct=False), repeats=2)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"Two real coupled beams: {seconds:.2f} s, {memory:.2f} GB")
    strengths = Strengths(ring.k1l).rolled(np.random.default_rng(0).normal(0, 1e-5, len(ring.s)))
    seconds = best_seconds(lambda: [twiss(ring, strengths) for _ in range(100)]) / 100
    print(f"One coupled twiss: {1e6 * seconds:.0f} µs; benchmarks.optics_kernel times xtrack's")


def main():
    given = arguments(__doc__, machines=20, faults=30, kicked=3, seed=1)
    ring, data = betatron.Ring.load(LATTICE), Path(os.environ["BETATRON_REFERENCE_DATA"], "optics")
    with threadpool_limits(1):
        speed(ring, data)
        real_cases(data)
        for study in (from_kicks, strong_coupling, rolled_magnet):
            with load_beam(*beam_sources([LATTICE])[0]) as madx:
                study(ring, madx, given)


if __name__ == "__main__":
    main()
