"""A fill's time beside that of its FFT alone, and the memory that a long one takes."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import fft

from betatron import estimate_tune
from betatron.tune.scenarios import NO_TUNE, WINDOW, random_fill
from tests.support.recordings import TURNS, frames_of, length_of

FRAMES, LONG_FRAMES = 10_000, 100_000
HANN = np.hanning(TURNS + 1)[:-1]


def cpu_seconds(work):
    def once():
        start = time.process_time()
        work()
        return time.process_time() - start

    return min(once() for _ in range(3))


def fft_alone(turns):
    """Window and transform, in the data's own precision, in blocks that stay in the cache."""
    frames, hann = frames_of(turns), HANN.astype(turns.dtype)
    for start in range(0, len(frames), 64):
        fft.rfft(frames[start : start + 64] * hann)


def peak_memory(*arguments):
    """Of the command, in MB. A small process starts it, as a child's count begins at its parent's size."""
    command = [sys.executable, "-m", "betatron.cli.main", *map(str, arguments)]
    script = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(subprocess.check_output([sys.executable, "-c", script, *command])) / 1000


def main():
    os.environ.pop("BETATRON_SERVER", None)
    fill = random_fill(1000).simulate(length_of(FRAMES), 1000)
    noise = NO_TUNE["interference"].simulate(length_of(FRAMES), 1000)
    with tempfile.TemporaryDirectory() as scratch:
        path, out = Path(scratch, "fill.npy"), Path(scratch, "out")
        np.save(path, fill)
        print(f"{FRAMES:,} frames, CPU time (target: at most 10 times the FFT)")
        for name, turns, work in (
            ("float32 turns", fill, lambda turns: estimate_tune(turns, window=WINDOW)),
            ("float64 turns", fill.astype(float), lambda turns: estimate_tune(turns, window=WINDOW)),
            ("from a file to the report", fill, lambda _: estimate_tune(path, window=WINDOW).write(out)),
            ("overlapping frames", fill, lambda turns: estimate_tune(frames_of(turns), window=WINDOW)),
            ("smoothed", fill, lambda turns: estimate_tune(turns, window=WINDOW, smooth=True)),
            ("no beam", noise, lambda turns: estimate_tune(turns, window=WINDOW)),
            ("no window", fill, estimate_tune),
        ):
            floor, ours = cpu_seconds(lambda: fft_alone(turns)), cpu_seconds(lambda: work(turns))  # noqa: B023
            print(f"  {name:26} {ours:5.2f} s, {ours / floor:4.1f} times the FFT's {floor:.3f} s", flush=True)

        long = np.lib.format.open_memmap(path, "w+", np.float32, (length_of(LONG_FRAMES),))
        for start in range(0, len(long), len(fill)):
            long[start : start + len(fill)] = fill[: len(long) - start]
        del long
        print(f"{LONG_FRAMES:,} frames through the command (target: under 1000 MB)")
        for extra in ([], ["--smooth"]):
            megabytes = peak_memory("tune", path, "--window", *WINDOW, *extra, "--out", out)
            print(f"  {'smoothed' if extra else 'causal':26} {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
