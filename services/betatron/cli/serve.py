"""The commands that run the service."""

import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

from cyclopts import App

Service = Literal["simulation", "training", "inference", "evaluation"]


def register(app: App) -> None:
    for command in (up, worker, api, migrate):
        app.command(command, group="Service")


def up(*, port: int = 8000, data: Path = Path("betatron-data")) -> None:
    """Run the whole service on this machine, until Ctrl-C.

    Args:
        port: Of the API, on loopback.
        data: Where the database, the files and the logs are kept.
    """
    from betatron.cli.stack import running_stack

    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    with suppress(KeyboardInterrupt), running_stack(data, port) as stack:
        print(f"betatron is up at {stack.url}. To use it from another shell:")
        print(f"  export BETATRON_SERVER={stack.url} BETATRON_API_KEY={stack.key}", flush=True)
        while True:
            time.sleep(1)
            stack.check()


def worker(service: Service, /, *, concurrency: int = 1) -> None:
    """Run one more worker. It needs BETATRON_DATABASE_URL, BETATRON_BROKER_URL and BETATRON_ARTIFACT_URL.

    Args:
        service: Whose queues it serves.
        concurrency: Steps run at once.
    """
    from betatron.jobs.worker import run_worker
    from betatron.settings import Settings

    run_worker(service, concurrency, Settings())


def api(*, host: str = "127.0.0.1", port: int = 8000, processes: int = 1) -> None:
    """Run the HTTP API alone. It needs what a worker needs, and BETATRON_API_KEY."""
    from betatron.api.server import Server
    from betatron.settings import Settings

    Server(Settings(), host, port, processes).run()


def migrate() -> None:
    """Create or upgrade the tables at BETATRON_DATABASE_URL."""
    from betatron.settings import Settings
    from betatron.store import database

    database.migrate(database.connect(Settings().database_url))
