"""The batch kernel against xtrack and pyAT, and against the processor, on beam 1 of the 2016 LHC.

Each computes the periodic optics at all BPMs; the kernel also gives every quadrupole a new error. All run
on one core, in CPU time. Needs the `peers` dependencies, and the lattice's files or their download.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import contextlib
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.optics_support import LATTICE, best_seconds
from betatron.jobs.local import usable_cores
from betatron.optics.lattice.loading import load_rings
from betatron.optics.lattice.madx.sources import find_source
from betatron.optics.linear.twiss import twiss
from betatron.optics.simulation.engines import FastEngine
from betatron.optics.simulation.ensemble import Ensemble
from betatron.optics.simulation.error_model import ErrorModel
from betatron.optics.simulation.lanes import LANES

TARGET = 5000
# Vector instructions (multiplies, adds and fused ones) for one kick in `track`.
WITHOUT_DISPERSION, WITH_DISPERSION = 23, 35


def xtrack_seconds(tunes):
    import xobjects
    import xpart  # noqa: F401 - xtrack imports it only after compiling
    import xtrack as xt

    # Without the xsuite package it compiles its kernels here, which takes minutes and isn't timed.
    xobjects.settings.allow_kernel_compilation = True

    source = find_source(LATTICE)
    text = "\n".join(source.files[name].read_text() for name in source.recipe.files)
    machine = xt.load(string=re.sub(r"(?im)^\s*return\s*;", "", text), format="madx")
    machine.vars.update(source.recipe.settings)
    line = machine["lhcb1"]
    line.particle_ref = xt.Particles(mass0=xt.PROTON_MASS_EV, energy0=6500e9)

    def run():
        return line.twiss(method="4d", chrom=False)

    # The compiler writes into the current folder, and reads any pyproject.toml there.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        # The files' own tunes: matching them wouldn't change the time.
        assert np.allclose([run().qx, run().qy], tunes, atol=0.05)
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

    def batches(count=100):
        buffers = kernel.buffers()
        for _ in range(count):
            kernel.deviations(draws, trims, buffers)

    ours = best_seconds(batches) / 100 / LANES
    peers = {"pyAT": pyat_seconds(ring.elements, tunes)}
    try:
        peers["xtrack"] = xtrack_seconds(tunes)
    except ModuleNotFoundError as error:
        print(f"xtrack is left out: {error}")
    print(f"kernel: {1e6 * ours:.2f} µs a twiss")
    for name, seconds in peers.items():
        print(f"{name}: {1e3 * seconds:.1f} ms, {seconds / ours:,.0f} times the kernel")
    errors = dict(zip(ring.magnet_names, draws[:, 0].tolist(), strict=True))
    ring.twiss(errors)
    table = best_seconds(lambda: ring.twiss(errors))
    print(f"ring.twiss(), {len(ring.elements)} elements as a DataFrame: {1e3 * table:.2f} ms")
    if "xtrack" in peers:
        print(f"  xtrack takes {peers['xtrack'] / table:.0f} times as long (target 20)")
    fastest = min(peers.values())
    print(f"against the fastest of these: {fastest / ours:,.0f} times (target {TARGET:,})")

    # A matrix product runs fused multiply-adds at close to the processor's limit.
    matrix = np.ones((1500, 1500))
    limit = 1500**3 / best_seconds(lambda: matrix @ matrix)
    rate = 2 * kernel.kicks * (WITHOUT_DISPERSION + WITH_DISPERSION) / ours
    print(f"kicks alone: {rate / 1e9:.1f}e9 operations a second, {rate / limit:.0%} of a matrix product's")

    cores = usable_cores()
    with ThreadPoolExecutor(cores) as pool:
        together = best_seconds(lambda: list(pool.map(batches, [100] * cores)), clock=time.perf_counter)
    alone = best_seconds(batches, clock=time.perf_counter)
    print(f"{cores} threads: {cores * alone / together:.2f} times one")


if __name__ == "__main__":
    main()
