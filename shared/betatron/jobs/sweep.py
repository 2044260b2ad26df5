"""The sweep: finding expired leases and lost messages, emptying the trash and pruning the history.

Every API process runs it, and several may do so at once.
"""

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from sqlalchemy import func, select

from betatron.jobs import steps
from betatron.jobs.backend import Backend
from betatron.store.contents.trash import empty_trash
from betatron.store.database import Now
from betatron.store.pruning import prune, trim_to_retention
from betatron.store.space import keep_reserve
from betatron.store.tables import StepRow

log = logging.getLogger(__name__)
RETENTION_SECONDS = 600
_OVERDUE = StepRow.deadline < Now()
_SILENT = select(*steps.CLAIM_COLUMNS).where(StepRow.state == "running", _OVERDUE)
_UNCLAIMED = (
    select(StepRow.queue, StepRow.priority, func.min(StepRow.deadline))
    .where(StepRow.state == "queued", _OVERDUE)
    .group_by(StepRow.queue, StepRow.priority)
)


def sweep_loops(backend: Backend) -> list[Callable[[], None]]:
    """Loops to run on a thread each, so that a slow broker or store can't delay the others."""
    period = min(2.0, backend.settings.lease_seconds / 4)
    tasks = expire_leases, resend_lost, free_files, lambda backend: prune(backend.engine)
    loops = [partial(_repeat, partial(task, backend), period) for task in tasks]
    return [*loops, partial(_repeat, partial(trim_to_retention, backend.engine), RETENTION_SECONDS)]


def free_files(backend: Backend) -> None:
    keep_reserve(backend.engine)
    empty_trash(backend.engine, backend.artifacts)


def expire_leases(backend: Backend) -> None:
    with backend.autocommit.connect() as sql:
        silent: Sequence[Any] = sql.execute(_SILENT).all()
    for row in silent:
        steps.crash(backend, steps.Claim(*row), "its worker died or stopped answering", _OVERDUE)


def resend_lost(backend: Backend) -> None:
    """Send a new message for each queued step whose message the broker has lost.

    A queue is first in, first out. So if a step was queued before the queue's oldest message, and no worker
    has claimed it in time, its message is gone.
    """
    with backend.autocommit.connect() as sql:
        unclaimed = sql.execute(_UNCLAIMED).all()
    for queue, priority, oldest in unclaimed:
        passed = backend.broker.next_deadline(queue, priority)
        if oldest and oldest >= passed:
            continue
        lost = select(StepRow.id).filter_by(state="queued", queue=queue, priority=priority)
        # Skipping locked rows, this can't deadlock with a job that is being stopped.
        lost = lost.where(_OVERDUE, StepRow.deadline < passed).with_for_update(skip_locked=True)
        with backend.engine.begin() as sql:
            messages = steps.enqueue(sql, StepRow.id.in_(lost))
        if messages:
            log.warning("sending %d lost messages to %s again", len(messages), queue)
            backend.broker.send(messages)


def _repeat(task: Callable[[], None], period: float) -> None:
    while True:
        time.sleep(period)
        try:
            task()
        except Exception as error:
            log.warning("a sweep failed, and will be repeated: %s", error)
            # After an outage every lease looks expired. This lets the workers renew theirs first.
            time.sleep(period)
