"""docker-compose.yml on a Docker engine: the image, the idle memory, scaling, and recovery from faults.

python -m benchmarks.containers [image] [scaling] [faults]. Scaling needs two idle cores.
"""

import sys
import time
from datetime import datetime
from pathlib import Path
from statistics import median

import psutil

from benchmarks.service_support import family, verdict
from tests.support.containers import FAULTS, IMAGE, HeldDrill, deployment, inspect, wait_until_both_work
from tests.support.service import ROOT

REFINERS = {"refiners": 12, "starts": 1, "start_steps": 10, "steps": 30, "samples": 1200, "batches": 10}
ROUNDS = 3


def timed(action, *arguments, **options):
    started = time.monotonic()
    action(*arguments, **options)
    return time.monotonic() - started


def idle_megabytes(running):
    """Proportional set size, which counts a shared page once. Reading it needs root."""
    pids = [inspect(container)["State"]["Pid"] for container in running.containers()]
    return sum(process.memory_full_info().pss for pid in pids for process in family(pid)) / 1e6


def image():
    with deployment() as running:
        running.up()
        print(f"Image: {inspect(IMAGE)['Size'] / 1e9:.2f} GB")
        print(f"Idle memory of all containers: {idle_megabytes(running):.0f} MB")
        example = running.client.run("example").stored_id
        tune = {"file": f"{example}/ramp.npy", "window": (0.26, 0.31)}
        magnets = {"model": "collider", "measurement": [f"{example}/b1", f"{example}/b2"]}
        for kind, params in (("tune", tune), ("magnets", magnets)):
            print(f"First {kind} job: {timed(running.client.run, kind, **params):.1f} s")
        print(f"Idle memory after them: {idle_megabytes(running):.0f} MB")
        running.make("down")
        for folder in ("services/betatron/api", "shared/betatron/tune/tracking"):
            # A new file changes the folder's checksum, and so compiles its kernels again.
            (change := Path(ROOT, folder, "_changed.py")).write_text(f"# {time.time()}\n")
            try:
                seconds = timed(running.compose, "build")
            finally:
                change.unlink()
            print(f"Rebuild after a change in {folder}: {seconds:.0f} s; under 60: {verdict(seconds < 60)}")


def scaling():
    def refiners_a_minute(**changes):
        job = running.client.submit("train.refined", recording=recording, **REFINERS | changes)
        steps = [
            step for step in running.steps(running.client.wait(job.id).id) if step["stage"] == "refiners"
        ]
        first = min(datetime.fromisoformat(step["started_at"]) for step in steps)
        last = max(datetime.fromisoformat(step["finished_at"]) for step in steps)
        return 60 * len(steps) / (last - first).total_seconds()

    rates = {}
    with deployment() as running:
        for workers in (1, 2):
            running.up(training=workers)
            recording = f"{running.client.run('example').stored_id}/ramp.npy"
            refiners_a_minute(refiners=2, starts=2)  # Each worker loads TensorFlow.
            rates[workers] = [refiners_a_minute() for _ in range(ROUNDS)]
            print(f"Refiners a minute on {workers}: {', '.join(f'{rate:.1f}' for rate in rates[workers])}")
    ratio = median(rates[2]) / median(rates[1])
    print(f"Two containers against one: {ratio:.2f} times; at least 1.7: {verdict(ratio >= 1.7)}")


def faults():
    print("Seconds from a fault until its job has succeeded, and then until both workers work again")
    with deployment("drills") as running:
        running.up(evaluation=2)
        for name, strike in FAULTS.items():
            drill, started = HeldDrill(running), time.monotonic()
            seconds, again = strike(drill) - started, timed(wait_until_both_work, running)
            print(f"  {name:32} {seconds:5.1f} {again:5.1f}   under 30: {verdict(max(seconds, again) < 30)}")


if __name__ == "__main__":
    for part in (image, scaling, faults):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(f"Load: {psutil.getloadavg()[0]:.1f}")
            part()
