"""`betatron simulate optics` on the 2016 LHC, as a whole command, against MAD-X's bare twiss calls.

With `--large` it also makes 800,000 samples, which takes minutes and 21 GB of disk.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.optics_support import LATTICE, best_seconds
from betatron.optics.lattice.madx.sequences import beam_sources, load_beam
from betatron.optics.lattice.madx.sources import find_source
from betatron.optics.simulation.engines import FastEngine, simulate
from betatron.optics.simulation.ensemble import Ensemble
from betatron.optics.simulation.madx_engine import open_madx_engine
from betatron.optics.simulation.manifest import SHARD_SIZES
from tests.support.madx_machines import load_ensemble

SAMPLES = 80_000
BUMPS = {"on_x1": -185, "on_x2": 200, "on_x5": 185, "on_x8": -250}


def command(samples, *options):
    """Wall seconds, CPU seconds (MAD-X's too), peak GB of the largest process, and the summary."""
    with tempfile.TemporaryDirectory() as out:
        line = [sys.executable, "-m", "betatron.cli.main", "simulate", "optics", "--model", LATTICE]
        start = time.perf_counter()
        process = subprocess.Popen(
            [*line, "--samples", str(samples), "--out", out, *options], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        summary = json.loads(Path(out, "summary.json").read_text())
        return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6, summary


def cpu_seconds():
    """Of this process and its running MAD-X processes."""
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def bare_twiss_seconds():
    source = find_source(LATTICE)
    with load_beam(source, source.recipe.beams[0].model_copy(update={"tunes": None})) as madx:
        return best_seconds(lambda: madx.run("twiss;" * 4), 3, cpu_seconds) / 4


def seconds_a_twiss_with_bumps(samples=4):
    """Once the lattice is loaded, with the crossing bumps and triplet offsets of the paper's job files."""
    base = load_ensemble(LATTICE, "paper-jobs")
    fast = FastEngine(Ensemble(base.rings, base.model.model_copy(update={"knobs": BUMPS})))
    simulate(fast, 1, 0)
    with open_madx_engine(beam_sources([LATTICE]), fast) as engine:
        start = cpu_seconds()
        simulate(engine, samples, 0)
        calls = sum(beam.twiss_calls for beam in engine.beams)
        return (cpu_seconds() - start) / calls, calls / samples / 2


def main():
    command(1)  # Fills the caches of compiled code and of nominal optics.
    twiss = bare_twiss_seconds()
    madx = 2 * SAMPLES * twiss
    print(f"MAD-X: {1e3 * twiss:.0f} ms a twiss, so {madx / 3600:.1f} h for {SAMPLES:,} samples, unmatched")
    wall, cpu, memory, summary = command(SAMPLES)
    print(f"{SAMPLES:,} samples: {wall:.1f} s, {madx / wall:,.0f} times MAD-X (target 2,000)")
    print(f"  {cpu:.1f} s of CPU, {madx / cpu:,.0f} times; {memory:.2f} GB (target 2)")
    print(f"  {summary['unstable']} unstable; gaps to MAD-X: {summary['madx_gaps']}")
    if "--large" in sys.argv:
        wall, cpu, memory, _ = command(10 * SAMPLES)
        print(f"{10 * SAMPLES:,} samples: {wall:.0f} s, {cpu:.0f} s CPU, {memory:.2f} GB (target: the same)")
    print("MAD-X workers, in CPU time, against their bare twiss calls (target 1.5):")
    shard = SHARD_SIZES["madx"]
    _, cpu, _, summary = command(shard, "--engine", "madx")
    print(f"  a whole command for {shard} samples: {cpu / (2 * (shard + summary['unstable']) * twiss):.2f}")
    seconds, calls = seconds_a_twiss_with_bumps()
    print(f"  with bumps and offsets, once loaded: {seconds / twiss:.2f}, with {calls:.1f} calls a beam")


if __name__ == "__main__":
    main()
