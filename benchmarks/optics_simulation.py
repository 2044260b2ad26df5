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

from benchmarks.optics_support import LATTICE, best_seconds
from betatron.optics.madx.lattice import load_beam
from betatron.optics.madx.sources import find_source
from betatron.optics.manifests import SHARD_SIZES

SAMPLES = 80_000


def command(samples, *options):
    """Wall seconds, CPU seconds with its MAD-X processes', peak GB of the largest process, and the summary."""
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


def bare_twiss_seconds():
    import psutil

    source = find_source(LATTICE)
    with load_beam(source, source.recipe.beams[0].model_copy(update={"tunes": None})) as madx:
        (child,) = psutil.Process().children()
        return best_seconds(lambda: madx.run("twiss;" * 4), 3, lambda: sum(child.cpu_times()[:2])) / 4


def main():
    command(1)  # Fills the caches of compiled code and of nominal optics.
    twiss = bare_twiss_seconds()
    madx = 2 * SAMPLES * twiss
    print(
        f"MAD-X: {1e3 * twiss:.0f} ms a twiss, so {madx / 3600:.1f} h for {SAMPLES:,} samples without matching"
    )
    wall, cpu, memory, summary = command(SAMPLES)
    print(f"{SAMPLES:,} samples: {wall:.1f} s, {madx / wall:,.0f} times MAD-X (target 2,000)")
    print(f"  {cpu:.1f} s of CPU, {madx / cpu:,.0f} times; {memory:.2f} GB (target 2)")
    print(f"  {summary['unstable']} unstable; gaps to MAD-X: {summary['madx_gaps']}")
    if "--large" in sys.argv:
        wall, cpu, memory, _ = command(10 * SAMPLES)
        print(
            f"{10 * SAMPLES:,} samples: {wall:.0f} s, {cpu:.0f} s of CPU, {memory:.2f} GB (target: the same)"
        )
    shard = SHARD_SIZES["madx"]
    _, cpu, _, summary = command(shard, "--engine", "madx")
    bare = 2 * (shard + summary["unstable"]) * twiss
    print(
        f"a MAD-X shard of {shard}, as a whole command: {cpu:.1f} s of CPU, {cpu / bare:.2f} times a bare twiss"
    )
    print("  for each beam of each draw (target 1.5)")


if __name__ == "__main__":
    main()
