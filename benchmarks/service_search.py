"""A filtered page of jobs over HTTP, from 1,000,000 jobs and from 1,000."""

import time
from datetime import UTC, datetime
from statistics import median

import psycopg

from benchmarks.service_support import on_postgres, verdict
from betatron.store.tables import first_id_at
from tests.support.service import running_service

SIZES, PAGE, REPEATS = (1000, 1_000_000), 20, 25
START = 1.7e9
# A job a minute. A fill has 40 of them, and 40 jobs in all are tagged, however many there are.
FILL = """
SET synchronous_commit = off;
SET session_replication_role = replica;
CREATE TEMPORARY VIEW made AS
  SELECT n, lpad(to_hex(({start} + 60 * n::bigint) * 1000000), 14, '0') || '00000000' AS id
  FROM generate_series(0, {size} - 1) n;
INSERT INTO jobs (id, kind, product, name, params, stages, time_limit, state, steps_total, steps_done,
                  summary, submitted_by, request_sha256, created_at)
  SELECT id, CASE WHEN n % 7 = 0 THEN 'magnets' ELSE 'tune' END, 'result', 'run ' || n / 40, '{{}}', '[]',
         86400, CASE WHEN n % 5 = 0 THEN 'failed' ELSE 'succeeded' END, 1, 1, '{{}}', 'admin', '',
         {start} + 60 * n FROM made;
INSERT INTO labels SELECT id, 'beam', (1 + n % 2)::text FROM made;
INSERT INTO labels SELECT id, 'fill', (n / 40)::text FROM made;
INSERT INTO labels SELECT id, '', 'reference' FROM made WHERE n % ({size} / 40) = 0;
INSERT INTO metrics SELECT id, 'median_tune', 0.26 + 0.06 * ((n * 0.6180339887) % 1) FROM made;
ANALYZE;
"""


def queries(size):
    """The middle of the history is the worst place for a cursor or a time."""
    middle = START + 30 * size
    return {
        "kind and state": {"kind": "magnets", "state": "failed"},
        "either of two states": {"state": ["failed", "cancelled"]},
        "name": {"name": "run 7"},
        "a common label": {"label": "beam=1"},
        "an old fill and a beam": {"label": ["fill=7", "beam=2"]},
        "a rare tag": {"tag": "reference"},
        "time and label": {"until": datetime.fromtimestamp(middle, UTC).isoformat(), "label": "beam=1"},
        "a deep cursor": {"cursor": first_id_at(middle), "kind": "tune", "label": "beam=2"},
        "a metric's range": {"metric": ["median_tune>0.28", "median_tune<0.29"]},
        "sorted by a metric": {"sort": "-median_tune", "label": "beam=1"},
    }


def seconds(service, query):
    start = time.perf_counter()
    assert len(service.get("jobs", limit=PAGE, **query)["items"]) == PAGE, query
    return time.perf_counter() - start


def main():
    with on_postgres(workers=()) as (small, postgres):
        (folder := small.stack.logs / "large").mkdir()
        with running_service(folder, workers=(), database_url=postgres.new_database()) as large:
            sides = list(zip((small, large), SIZES, strict=True))
            for service, size in sides:
                with psycopg.connect(service.stack.environment["BETATRON_DATABASE_URL"]) as database:
                    database.execute(FILL.format(start=int(START), size=size))
            print(f"Median ms for a page of {PAGE}, from {SIZES[0]:,} and {SIZES[1]:,} jobs (target: twice)")
            for name in queries(1):
                pairs = [[seconds(one, queries(size)[name]) for one, size in sides] for _ in range(REPEATS)]
                few, many = (1e3 * median(times) for times in zip(*pairs, strict=True))
                print(
                    f"  {name:24} {few:6.1f} {many:6.1f}  ratio {many / few:.2f} {verdict(many <= 2 * few)}"
                )


if __name__ == "__main__":
    main()
