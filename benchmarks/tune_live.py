"""The time from posting a frame to its answer: four streams at 6.25 Hz, while a network trains.

python -m benchmarks.tune_live [SECONDS]
"""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from betatron.cli.stack import running_stack
from betatron.client import Client
from betatron.tune.scenarios import WINDOW, random_fill
from tests.support.recordings import frames_of, length_of
from tests.support.servers import wait_for

STREAMS, INTERVAL = 4, 0.16


def feed(stream, frames, start):
    seconds = []
    for number, frame in enumerate(frames):
        time.sleep(max(start + number * INTERVAL - time.perf_counter(), 0))
        before = time.perf_counter()
        stream.send(frame)
        seconds.append(time.perf_counter() - before)
    return seconds


def main():
    count = round(float(sys.argv[1] if sys.argv[1:] else 30) / INTERVAL)
    fills = [frames_of(random_fill(seed).simulate(length_of(count), seed)) for seed in range(STREAMS)]
    with tempfile.TemporaryDirectory() as data, running_stack(Path(data), port=0) as stack:
        client = Client(stack.url, stack.key)
        spectra = client.wait(client.submit("simulate.spectra", samples=20_000).id)
        training = client.submit("train.network", dataset=spectra.id, batches=10_000_000)

        def job():
            return client.connection.get(f"jobs/{training.id}")

        wait_for(lambda: job()["progress"] > 0, 300)
        streams = [Client(stack.url, stack.key).open_stream(window=WINDOW) for _ in fills]
        for name, stagger in (("at the same instant", 0), ("evenly staggered", INTERVAL / STREAMS)):
            starts = time.perf_counter() + 0.5 + stagger * np.arange(STREAMS)
            with ThreadPoolExecutor(STREAMS) as pool:
                milliseconds = 1000 * np.concatenate(list(pool.map(feed, streams, fills, starts)))
            median, p99 = np.percentile(milliseconds, [50, 99])
            print(
                f"{len(milliseconds)} frames, {name}: median {median:.1f} ms, p99 {p99:.1f} ms (under 20 ms)"
            )
        assert job()["state"] == "running", "the training job ended too soon"


if __name__ == "__main__":
    main()
