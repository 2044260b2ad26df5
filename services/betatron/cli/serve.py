"""The commands that run the service."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import App, Parameter, validators

if TYPE_CHECKING:
    from betatron.settings import Settings

Service = Literal["simulation", "training", "inference", "evaluation"]
_Count = Annotated[int, Parameter(validator=validators.Number(gte=1))]
_Port = Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))]
_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
)


def register(app: App) -> None:
    for command in (up, worker, api, migrate):
        app.command(command, group="Service")


def up(*, port: _Port = 8000, data: Path = Path("betatron-data"), warm: bool = True) -> None:
    """Run the whole service on this machine, until Ctrl-C.

    Example: betatron up --port 8000

    Args:
        port: Of the API, on loopback.
        data: Where the database, the files and the logs are kept.
        warm: Load and compile what the usual jobs need, before the first comes.
    """
    from betatron.cli.stack import running_stack

    endings = signal.SIGINT, signal.SIGTERM, signal.SIGHUP

    def stop(*_: Any) -> None:
        for ending in endings:
            signal.signal(ending, signal.SIG_IGN)  # A second Ctrl-C must not cut the clean-up short.
        raise KeyboardInterrupt

    for ending in endings:
        signal.signal(ending, stop)
    with suppress(KeyboardInterrupt), running_stack(data, port, warm) as stack:
        print(f"betatron is up at {stack.url}")
        print(f"Console: {stack.url}/#key={stack.key}")
        print("To use it from another shell:")
        print(f"  export BETATRON_SERVER={stack.url} BETATRON_API_KEY={stack.key}", flush=True)
        while True:
            time.sleep(1)
            stack.rotate_logs()
            for name in stack.supervise():
                print(f"{name} stopped, and was started again; see {stack.logs / name}.log", flush=True)


def worker(
    service: Service,
    /,
    *,
    concurrency: _Count = 1,
    threads: _Count = 1,
    shared_cores: _Count | None = None,
    warm: Annotated[bool, Parameter(negative=(), show_default=False)] = False,
) -> None:
    """Run one more worker. It needs BETATRON_DATABASE_URL, BETATRON_BROKER_URL and BETATRON_ARTIFACT_URL.

    Example: betatron worker training --concurrency 4

    Args:
        service: Whose queues it serves.
        concurrency: Steps run at once.
        threads: Cores that each step may use.
        shared_cores: Or let a step use as many of these as the machine's other steps leave idle. TensorFlow
            and numba keep to --threads.
        warm: For inference: load and compile what the usual jobs need, before the first comes.
    """
    # Each library reads its limit once, when it is loaded.
    os.environ.update(dict.fromkeys(_THREAD_LIMITS, str(threads)))
    from betatron.jobs.worker import run_worker
    from betatron.store.schema import require_current

    run_worker(service, concurrency, _prepared(require_current), shared_cores=shared_cores or 0, warm=warm)


def api(*, host: str = "127.0.0.1", port: _Port = 8000) -> None:
    """Run the HTTP API alone. It needs what a worker needs, and BETATRON_API_KEY.

    Example: betatron api --host 0.0.0.0

    Args:
        host: The address to listen on.
        port: The port to listen on.
    """
    from betatron.api.server import Server
    from betatron.store.schema import require_current

    Server(_prepared(require_current), host, port).run()


def migrate() -> None:
    """Create or upgrade the tables at BETATRON_DATABASE_URL.

    Example: betatron migrate
    """
    from betatron.store import schema

    _prepared(schema.migrate)


def _prepared(on_database: Callable[[Any], None]) -> "Settings":
    from betatron.jobs.logs import log_as_json
    from betatron.settings import read_settings
    from betatron.store.contents.url import open_artifacts
    from betatron.store.database import briefly_connected

    settings = read_settings()
    open_artifacts(settings.artifact_url)  # So that a malformed URL is refused now.
    log_as_json()
    with briefly_connected(settings.database_url) as engine:
        on_database(engine)
    return settings
