"""A Celery worker for one service's queues."""

import gc
import logging
import multiprocessing
import os
import re
import signal
import socket
import tempfile
import threading
import warnings
from datetime import UTC, datetime
from functools import cache
from pkgutil import resolve_name
from typing import Any

from celery import signals
from celery.exceptions import CPendingDeprecationWarning

from betatron import __version__
from betatron.jobs.backend import Backend
from betatron.jobs.broker import RUN_STEP, celery_app
from betatron.jobs.execution import Runner
from betatron.jobs.keeper import Keeper
from betatron.jobs.kind import SERVICE_QUEUES
from betatron.jobs.outcome import versions
from betatron.jobs.processes import end_with_parent, give_way
from betatron.jobs.views import Worker
from betatron.jobs.workspace import new_workspace
from betatron.settings import Settings

log = logging.getLogger(__name__)

# What a service runs beside its pool, in a process of its own, where no job can hold it up.
SIDE_PROCESSES = {"inference": "betatron.inference.streams:serve"}
# What an idle pool process may hold. Inference stays warm, with its libraries and kernels loaded.
IDLE_BYTES, WARM_IDLE_BYTES = 150 << 20, 500 << 20
# Long work gives way to tunes, fits and live streams.
NICENESS = {"training": 5, "simulation": 5}
WARM_UPS = {"inference": "betatron.inference.warm_up:run_examples"}


class SideProcess:
    """A process that runs `function` beside the pool. Calling this object starts it, unless it is running."""

    def __init__(self, function: str, settings: Settings) -> None:
        self.function, self.settings = function, settings
        self.process: multiprocessing.process.BaseProcess | None = None

    def __call__(self) -> None:
        if not (self.process and self.process.is_alive()):
            self.process = multiprocessing.get_context("fork").Process(target=self._serve, daemon=True)
            self.process.start()

    def _serve(self) -> None:
        end_with_parent(signal.SIGKILL)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            resolve_name(self.function)(Backend(self.settings, pre_ping=False))
        except Exception:
            log.exception("%s crashed, and will be restarted", self.function)


def run_worker(service: str, concurrency: int, settings: Settings, *, shared_cores: int, warm: bool) -> None:
    """Run a worker until SIGTERM or SIGINT, which hand the running steps back to the queue.

    The options are those of `betatron worker`.
    """
    os.environ["BETATRON_REQUIRE_CONFINEMENT"] = "1"
    if service in NICENESS:
        give_way(NICENESS[service])
    worker = Worker(
        name=f"{service}.{os.getpid()}@{socket.gethostname()}",
        service=service,
        queues=list(SERVICE_QUEUES[service]),
        concurrency=concurrency,
        version=__version__,
        started_at=datetime.now(UTC),
    )
    side_processes = [SideProcess(SIDE_PROCESSES[service], settings)] if service in SIDE_PROCESSES else []
    idle_bytes = WARM_IDLE_BYTES if service == "inference" else IDLE_BYTES
    # The sweep finds lost messages. And with emulated acknowledgements, one that meets a dead Redis
    # stays outstanding, and the worker never takes another message.
    celery = celery_app(settings.broker_url, ack_emulation=False)
    celery.conf.update(
        broker_connection_max_retries=None,
        # A busy worker must not hold messages that an idle one could take.
        worker_prefetch_multiplier=1,
        worker_disable_prefetch=True,
        worker_enable_remote_control=False,
        worker_pool_start_method="fork",
        worker_proc_alive_timeout=60,
    )
    with new_workspace() as workspace:
        keeper = Keeper(Backend(settings), workspace, worker, idle_bytes, side_processes)

        @cache
        def runner() -> Runner:
            made = Runner(
                Backend(settings, pre_ping=False), workspace, worker.name, shared_cores, concurrency
            )
            tempfile.tempdir = str(made.process_folder.path)
            return made

        @celery.task(name=RUN_STEP)
        def run(step_id: int) -> None:
            runner().run(step_id)

        def warm_up(**_: Any) -> None:
            parts = resolve_name(WARM_UPS[service])()
            threading.Thread(target=runner().warm_up, args=(parts,), daemon=True).start()

        def report_death(args: list[int], exception: Exception, **_: Any) -> None:
            if how := re.search(r"(signal|exitcode) \d+( \(\w+\))?", str(exception)):
                keeper.report_death(args[0], f"its process died with {how[0]}")

        def begin(sender: Any, **_: Any) -> None:
            keeper.start()
            # Celery often misses a pool process's death until its own check, which is every 5 s.
            sender.timer.call_repeatedly(1.0, sender.pool.maintain_pool)

        # The keeper reports a pool process's death, and knows whose step it ran.
        for name in ("multiprocessing", "celery.worker.request"):
            logging.getLogger(name).disabled = True
        warnings.simplefilter("ignore", CPendingDeprecationWarning)
        signals.setup_logging.connect(lambda **_: None, weak=False)  # Celery then leaves logging alone.
        signals.task_failure.connect(report_death)
        signals.worker_shutting_down.connect(lambda **_: keeper.begin_shutdown(), weak=False)
        signals.worker_ready.connect(begin)
        if warm and service in WARM_UPS:
            signals.worker_process_init.connect(warm_up)
        versions()
        gc.freeze()  # The collector would otherwise copy every page that the children share.
        try:
            celery.Worker(
                hostname=worker.name,
                queues=worker.queues,
                concurrency=concurrency,
                quiet=True,
                without_mingle=True,
                without_gossip=True,
                without_heartbeat=True,
            ).start()
        finally:
            keeper.close()
