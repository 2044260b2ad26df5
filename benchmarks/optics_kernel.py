"""The batch kernel against xtrack, pyAT and MAD-X, and against the processor, on beam 1 of the 2016 LHC.

Every code computes the optics at all BPMs after each quadrupole has been given a new error. All run on one
core, in CPU time. Needs the `peers` dependencies, and the lattice's files or their download.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.optics_support import LATTICE, best_seconds, plain_madx
from betatron.jobs.local import usable_cores
from betatron.optics.model import load_rings
from betatron.optics.simulation.engines import FastEngine
from betatron.optics.simulation.ensemble import Ensemble
from betatron.optics.simulation.error_model import ErrorModel
from betatron.optics.simulation.lanes import LANES
from betatron.optics.twiss import twiss

TARGET = 5000
# Vector instructions (multiplies, adds and fused ones) for one kick in `track`.
WITHOUT_DISPERSION, WITH_DISPERSION = 23, 35


def xtrack_seconds(madx, tunes):
    import xtrack as xt

    line = xt.Line.from_madx_sequence(madx.sequence.lhcb1)
    line.particle_ref = xt.Particles(mass0=xt.PROTON_MASS_EV, energy0=6500e9)

    def run():
        return line.twiss(method="4d", compute_chromatic_properties=False)

    assert np.allclose([run().qx, run().qy], tunes, atol=1e-3)
    return best_seconds(run)


def pyat_seconds(elements, tunes):
    """From the same table, with each run of passive elements joined into one drift, which favours pyAT."""
    import at

    parts, drift = [], 0.0
    for row in elements.itertuples():
        if row.KEYWORD == "MONITOR":
            part = at.Monitor(row.NAME)
        elif row.K1L:
            part = at.Quadrupole(row.NAME, row.L, row.K1L / row.L, PassMethod="QuadLinearPass")
        elif row.ANGLE and row.L:
            faces = {"EntranceAngle": row.E1, "ExitAngle": row.E2, "PassMethod": "BendLinearPass"}
            part = at.Dipole(row.NAME, row.L, row.ANGLE, **faces)
        else:
            drift += row.L
            continue
        parts += [at.Drift("D", drift), part] if drift else [part]
        drift = 0.0
    ring = at.Lattice([*parts, at.Drift("D", drift)], energy=6500e9, periodicity=1)

    def run():
        return at.linopt2(ring, refpts=at.Monitor, get_chrom=False)

    assert np.allclose(run()[1].tune, np.mod(tunes, 1), atol=1e-3)
    return best_seconds(run)


def main():
    ring = load_rings(LATTICE)[0]
    fast = FastEngine(Ensemble([ring], ErrorModel(rematch=False)))
    kernel, trims = fast.kernels[0], np.zeros((2, LANES))
    draws = fast.ensemble.draw(np.random.default_rng(0), LANES)
    tunes = twiss(ring).tunes

    def batches(count=20):
        for _ in range(count):
            kernel.deviations(draws, trims)

    ours = best_seconds(batches) / 20 / LANES
    with plain_madx() as madx:
        peers = {
            "MAD-X": best_seconds(lambda: madx.input("twiss;"), 3),
            "xtrack": xtrack_seconds(madx, tunes),
        }
    peers["pyAT"] = pyat_seconds(ring.elements, tunes)
    print(f"kernel: {1e6 * ours:.2f} µs a twiss")
    for name, seconds in peers.items():
        print(f"{name}: {1e3 * seconds:.1f} ms, {seconds / ours:,.0f} times the kernel")
    print(
        f"against the faster of xtrack and pyAT: {min(peers['xtrack'], peers['pyAT']) / ours:,.0f} (target {TARGET:,})"
    )

    # A matrix product runs fused multiply-adds at close to the processor's limit.
    matrix = np.ones((1500, 1500))
    limit = 1500**3 / best_seconds(lambda: matrix @ matrix)
    rate = 2 * kernel.kicks * (WITHOUT_DISPERSION + WITH_DISPERSION) / ours
    print(f"kicks alone: {rate / 1e9:.1f}e9 operations a second, {rate / limit:.0%} of a matrix product's")

    cores = usable_cores()
    with ThreadPoolExecutor(cores) as pool:
        together = best_seconds(lambda: list(pool.map(batches, [20] * cores)), clock=time.perf_counter)
    alone = best_seconds(batches, clock=time.perf_counter)
    print(f"{cores} threads: {cores * alone / together:.2f} times one")


if __name__ == "__main__":
    main()
