"""Letting a step use the cores that other steps leave idle."""

import os
import socket

from sqlalchemy import Engine, func, select
from threadpoolctl import threadpool_limits

from betatron.store.tables import StepRow

# A library reads its limit when it is loaded, and joblib each time that it counts the cores.
_ADJUSTABLE = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "LOKY_MAX_CPU_COUNT")
_RUNNING_HERE = select(func.count()).where(
    StepRow.state == "running", StepRow.worker.endswith(f"@{socket.gethostname()}", autoescape=True)
)


def take_share(engine: Engine, cores: int, siblings: int) -> None:
    """Give this process an equal share of `cores` with the steps that are running on this machine.

    Call it after claiming a step. `siblings` is how many steps of its stage are about to run at once.
    """
    with engine.connect() as sql:
        threads = max(1, cores // max(1, siblings, sql.scalars(_RUNNING_HERE).one()))
    limits = dict.fromkeys(_ADJUSTABLE, str(threads))
    if not limits.items() <= os.environ.items():
        os.environ.update(limits)
        threadpool_limits(threads)
