"""A Celery worker for one service's queues."""

import os
import socket
from functools import cache

from betatron.jobs.backend import Backend
from betatron.jobs.broker import RUN_STEP, Broker
from betatron.jobs.execution import run_step
from betatron.jobs.kind import SERVICE_QUEUES
from betatron.settings import Settings


def run_worker(service: str, concurrency: int, settings: Settings) -> None:
    os.environ["BETATRON_REQUIRE_CONFINEMENT"] = "1"
    celery = Broker(settings.broker_url).celery

    @cache
    def backend() -> Backend:
        return Backend(settings)  # On first use, so in the pool's child.

    @celery.task(name=RUN_STEP)
    def run(step_id: int) -> None:
        run_step(backend(), step_id)

    celery.worker_main(
        [
            "--quiet",
            "worker",
            f"--queues={','.join(SERVICE_QUEUES[service])}",
            f"--concurrency={concurrency}",
            f"--hostname={service}.{os.getpid()}@{socket.gethostname()}",
            "--loglevel=WARNING",
            "--without-mingle",
            "--without-gossip",
            "--without-heartbeat",
        ]
    )
