"""Exporting and deleting a long stream's history on SQLite, while another stream posts.

python -m benchmarks.service_growth [DAYS]
"""

import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.service_support import family
from betatron.client import Client
from betatron.tune.scenarios import WINDOW, random_fill
from tests.support.recordings import frames_of, length_of
from tests.support.servers import wait_for
from tests.support.service import running_service

INTERVAL = 0.16
FILL = """
WITH RECURSIVE counted(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM counted WHERE n + 1 < {frames})
INSERT INTO answers
  SELECT '{id}', n, 1.7e9 + 0.16 * n, 0.28 + n * 1e-9, 1e-4, 'ok', 1e-6, 1e-6, 1 FROM counted;
INSERT INTO tunes
  SELECT stream_id, 1, frame, NULL, NULL, time, tune, sigma FROM answers WHERE stream_id = '{id}';
UPDATE streams SET frames = {frames} WHERE id = '{id}';
PRAGMA wal_checkpoint(TRUNCATE);
"""


def megabytes(folder):
    return sum(file.stat().st_size for file in folder.glob("betatron.db*")) / 1e6


def export(client, service, folder, source):
    api, start = family(service.stack.processes["api"].pid)[-1], time.perf_counter()
    peak = [api.memory_info().rss]
    client.connection.save(
        "history/tunes",
        folder / "tunes.csv",
        lambda _: peak.append(api.memory_info().rss),
        source=source,
        format="csv",
    )
    seconds = time.perf_counter() - start
    with (folder / "tunes.csv").open() as file:
        rows = sum(1 for _ in file) - 1
    print(f"Exported {rows:,} rows as CSV in {seconds:.1f} s; the API held at most {max(peak) / 1e6:.0f} MB")


def main():
    count = round(float(sys.argv[1] if sys.argv[1:] else 7) * 86400 / INTERVAL)
    frames = frames_of(random_fill(0).simulate(length_of(100), 0))
    with (
        tempfile.TemporaryDirectory() as data,
        running_service(folder := Path(data), ("inference",)) as service,
    ):
        client = Client(service.stack.url, service.stack.key)
        wait_for(lambda: service.is_listed("inference"))
        old, other = client.open_stream(), client.open_stream(window=WINDOW)
        with closing(sqlite3.connect(folder / "betatron.db")) as database:
            database.executescript(FILL.format(id=old.id, frames=count))
        export(client, service, folder, old.id)

        def post():
            time.sleep(INTERVAL)
            before = time.perf_counter()
            other.send(frames[int(before / INTERVAL) % len(frames)])
            return 1000 * (time.perf_counter() - before)

        quiet, waits, sizes, start = [post() for _ in range(50)], [], [megabytes(folder)], time.perf_counter()
        client.delete("streams", old.id)
        answered = time.perf_counter() - start
        while sizes[-1] > 25 + sizes[0] / 100 and time.perf_counter() < start + 3600:
            waits.append(post())
            sizes.append(megabytes(folder))
        print(f"Delete: answered in {1000 * answered:.0f} ms, done in {time.perf_counter() - start:.0f} s")
        time.sleep(5)
        sizes.append(megabytes(folder))
        print(f"On disk: {sizes[0]:.0f} MB before, {max(sizes):.0f} MB at most, {sizes[-1]:.0f} MB after")
        for when, times in (("before", quiet), ("meanwhile", waits)):
            print(f"The other stream {when}: median {np.median(times):.0f} ms, at most {max(times):.0f} ms")


if __name__ == "__main__":
    main()
