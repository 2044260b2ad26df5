"""What the service's benchmarks share: a deployment on PostgreSQL, and CPU accounting."""

import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.servers import Postgres
from tests.support.service import running_service


@contextmanager
def on_postgres(**options):
    """Yields a running service and its database server, which keeps its default durability."""
    with tempfile.TemporaryDirectory() as folder:
        postgres = Postgres(Path(folder, "postgres"))
        try:
            with running_service(Path(folder), database_url=postgres.new_database(), **options) as service:
                yield service, postgres
        finally:
            postgres.stop()


def family(pid):
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def cpu_seconds(pid):
    """Used so far by a process and its descendants, living or not."""
    total = 0.0
    for process in family(pid):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def verdict(met):
    return "met" if met else "MISSED"
