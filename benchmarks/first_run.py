"""The CPU time of the first job after an installation, which compiles its kernels, and of a later one."""

import os
import resource
import subprocess
import tempfile
from pathlib import Path

import betatron
from betatron.cli.stack import BETATRON

JOBS = {
    "tune": "tune ramp.npy --window 0.26 0.31",
    "kicks": "kicks kicks_b1 --model model_b1.tfs",
    "magnets": "magnets --model model_b1.tfs --measurement b1",
    "magnets, from kicks": "magnets --model model_b1.tfs --measurement kicks_b1",
}


def cpu_seconds(line, folder, kernels):
    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before, environment = used(), os.environ | {"NUMBA_CACHE_DIR": str(kernels)}
    subprocess.run(line, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)
    return used() - before


def main():
    example = betatron.run("example")
    for name, job in JOBS.items():
        with tempfile.TemporaryDirectory() as scratch:
            line = [*BETATRON, *job.split(), "--out", Path(scratch, "out")]
            first, later = (cpu_seconds(line, example.folder, Path(scratch, "kernels")) for _ in range(2))
        print(f"{name}: {first:.1f} s at first, then {later:.1f} s: {first / later:.1f} times", flush=True)


if __name__ == "__main__":
    main()
