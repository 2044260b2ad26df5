"""The time from posting a frame to its answer: four streams at 6.25 Hz, while a network trains.

python -m benchmarks.tune_live [SECONDS] [--idle]

With --idle, nothing trains. Each stream's client is a process of its own, as each front end would be.
Every way of posting gets new streams. Their trackers work hardest in the first seconds, while they lock on.
"""

import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.service_support import cpu_seconds, verdict
from betatron.cli.stack import running_stack
from betatron.client import Client
from betatron.tune.scenarios import WINDOW, random_fill
from tests.support.recordings import frames_of, length_of
from tests.support.servers import wait_for

STREAMS, INTERVAL, LOCKING_FRAMES = 4, 0.16, 50


def feed(url, key, fills, start):
    """Post the frames of these fills together. `fills` maps each stream's id to its frames."""
    client, seconds = Client(url, key), []
    streams = [client.stream(stream_id) for stream_id in fills]
    client.streams(1)  # It connects.
    for number, frames in enumerate(zip(*fills.values(), strict=True)):
        time.sleep(max(start + number * INTERVAL - time.time(), 0))
        before = time.perf_counter()
        client.send(dict(zip(streams, frames, strict=True)))
        seconds += [[time.perf_counter() - before] * len(streams)]
    return seconds


def start_training(client):
    spectra = client.wait(client.submit("simulate.spectra", samples=20_000).id)
    training = client.submit("train.network", dataset=spectra.id, batches=10_000_000)
    wait_for(lambda: client.job(training.id).progress > 0, 300)
    return training.id


def main():
    arguments = [word for word in sys.argv[1:] if word != "--idle"]
    count = round(float(arguments[0] if arguments else 30) / INTERVAL)
    frames = [frames_of(random_fill(seed).simulate(length_of(count), seed)) for seed in range(STREAMS)]
    with (
        multiprocessing.get_context("fork").Pool(STREAMS) as pool,
        tempfile.TemporaryDirectory() as data,
        running_stack(Path(data), port=0) as stack,
    ):
        client = Client(stack.url, stack.key)
        training = None if "--idle" in sys.argv else start_training(client)
        wait_for(lambda: any(worker.service == "inference" for worker in client.workers().workers))
        for name, together, stagger in (
            ("in four requests at the same instant", False, 0),
            ("in one request", True, 0),
            ("evenly staggered", False, INTERVAL / STREAMS),
        ):
            fills = {client.open_stream(window=WINDOW).id: own for own in frames}
            groups = [fills] if together else [dict([fill]) for fill in fills.items()]
            pids = [stack.processes[part].pid for part in ("api", "inference")]
            before, start = np.array(list(map(cpu_seconds, pids))), time.time() + 0.5
            tasks = [(stack.url, stack.key, group, start + stagger * n) for n, group in enumerate(groups)]
            milliseconds = 1000 * np.hstack(pool.starmap(feed, tasks, chunksize=1))
            api, worker = 1000 * (list(map(cpu_seconds, pids)) - before) / milliseconds.size
            median, p99 = np.percentile(milliseconds, [50, 99])
            locked = np.percentile(milliseconds[min(LOCKING_FRAMES, count // 2) :], 99)
            print(
                f"{milliseconds.size} frames, {name}: median {median:.1f} ms, p99 {p99:.1f} ms "
                f"(target: 20 ms) {verdict(p99 <= 20)}, and {locked:.1f} ms once locked. "
                f"CPU a frame: API {api:.1f} ms, worker {worker:.1f} ms"
            )
        assert not training or client.job(training).state == "running", "the training job ended too soon"


if __name__ == "__main__":
    main()
