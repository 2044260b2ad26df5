"""Large jobs over HTTP against the library, on an otherwise idle machine, and the first job after `up`.

python -m benchmarks.service_large [--cold]

With --cold, the service starts with no compiled kernels. The target leaves out moving the files, so the time
over HTTP runs from the submission to the job's end. The upload and the download are shown beside it.
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

import betatron
from benchmarks.interfaces.cases import FRAMES, MACHINES, SEED, SPECTRA, WINDOW
from benchmarks.service_support import verdict
from betatron.cli.stack import running_stack
from betatron.tune.beam import Beam
from tests.support.servers import wait_for

REPEATS = 5


def timed(action, *arguments, **options):
    start = time.perf_counter()
    result = action(*arguments, **options)
    return time.perf_counter() - start, result


def compare(client, kind, label, files=(), **params):
    def served():
        upload, ids = timed(lambda: {name: client.upload(params[name]) for name in files})
        seconds, job = timed(lambda: client.wait(client.submit(kind, **params | ids).id))
        return seconds, upload + timed(client.download, job)[0]

    first, *rounds = [(*served(), timed(betatron.run, kind, **params)[0]) for _ in range(1 + REPEATS)]
    over_http, moving, library = (median(times) for times in zip(*rounds, strict=True))
    print(
        f"{label:24} library {library:.2f} s, HTTP {over_http:.2f} s: {over_http / library:.2f} times "
        f"(target: 1.3) {verdict(over_http <= 1.3 * library)}. "
        f"Moving the files {moving:.2f} s. The first over HTTP {first[0]:.2f} s"
    )


def main():
    with tempfile.TemporaryDirectory() as scratch:
        fill = Path(scratch, "fill.npy")
        np.save(fill, Beam(tune=((0.1, 0.305), (0.9, 0.318))).simulate(1800 * FRAMES[-1] + 248, SEED))
        environment = dict(os.environ)
        if "--cold" in sys.argv:
            os.environ["NUMBA_CACHE_DIR"] = f"{scratch}/kernels"
        start = time.perf_counter()
        with running_stack(Path(scratch, "data"), port=0, warm=True) as stack:
            os.environ.clear()
            os.environ.update(environment)
            wait_for(lambda: "warmed up" in (stack.logs / "inference.log").read_text(), 900)
            print(f"Warm {time.perf_counter() - start:.0f} s after the start")
            client = betatron.Client(stack.url, stack.key)
            compare(client, "tune", f"{FRAMES[-1]:,}-frame tune", ["file"], file=fill, window=WINDOW)
            compare(client, "simulate.spectra", f"{SPECTRA[-1]:,} spectra", samples=SPECTRA[-1], seed=SEED)
            optics = {"model": "collider", "samples": MACHINES[-1], "seed": SEED}
            compare(client, "simulate.optics", f"{MACHINES[-1]:,} optics samples", **optics)


if __name__ == "__main__":
    main()
