"""The thread of a worker's main process that holds its steps' leases and watches its pool.

It can't live in the pool processes: compiled code there may hold the interpreter's lock for minutes.
"""

import logging
import os
import shutil
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import psutil
from redis import RedisError

from betatron.jobs import steps
from betatron.jobs.backend import Backend
from betatron.jobs.processes import kill_tree, memory_kills
from betatron.jobs.views import Worker
from betatron.jobs.workspace import Activity, ProcessFolder, Workspace
from betatron.store.contents.trash import discard

log = logging.getLogger(__name__)

# A pool process that is idle for this many leases is replaced, if it holds more than its service may.
IDLE_LEASES = 4


class Keeper(threading.Thread):
    """At least once a second, it checks each pool process, lists the worker as alive, and calls `tasks`."""

    def __init__(
        self,
        backend: Backend,
        workspace: Workspace,
        worker: Worker,
        idle_bytes: int,
        tasks: Sequence[Callable[[], None]],
    ) -> None:
        super().__init__(daemon=True)
        self.backend, self.workspace, self.worker = backend, workspace, worker
        self.idle_bytes, self.tasks = idle_bytes, tasks
        self._wake, self._working = threading.Event(), threading.RLock()
        self._stopping, self._listed_at = False, -float("inf")
        self._deaths: dict[int, str] = {}
        resume = self._working.release
        os.register_at_fork(before=self._prepare_fork, after_in_parent=resume, after_in_child=resume)

    def report_death(self, step_id: int, cause: str) -> None:
        self._deaths[step_id] = cause
        self._wake.set()

    def begin_shutdown(self) -> None:
        """From now on, hand every step back to the queue. This is safe in a signal handler."""
        self._stopping = True

    def run(self) -> None:
        while True:
            for task in (self._watch_pool, self._list_worker, *self.tasks):
                self._guarded(task)
            self._wake.wait(min(1.0, self.backend.settings.lease_seconds / 4))
            self._wake.clear()

    def close(self) -> None:
        self.begin_shutdown()
        self._guarded(self._watch_pool)
        self._working.acquire()  # Never released: the workspace is about to be removed.
        self.backend.broker.unlist_worker(self.worker.name)

    def _guarded(self, task: Callable[[], None]) -> None:
        try:
            with self._working:
                task()
        except Exception as error:
            log.warning("will try again: %s", error)

    def _prepare_fork(self) -> None:
        # A child must inherit no connection: an SQLite one would corrupt its idea of the file's locks.
        self._working.acquire()
        self.backend.engine.dispose()

    def _watch_pool(self) -> None:
        for folder in self.workspace.process_folders():
            with suppress(psutil.NoSuchProcess):
                self._watch(folder)

    def _watch(self, folder: ProcessFolder) -> None:
        lease = self.backend.settings.lease_seconds
        # The process is looked up first: if it is dead, the activity read after that is its last.
        process, activity = _child(folder.pid), folder.read_activity()
        if process is None:
            self._clean_up_dead(folder, activity)
        elif process.status() == psutil.STATUS_ZOMBIE and not self._stopping:
            return  # Celery will reap it, and say how it died.
        elif activity:
            self._watch_step(folder, process, activity)
        elif process.memory_info().rss > self.idle_bytes and folder.idle_seconds() > IDLE_LEASES * lease:
            kill_tree(process)

    def _watch_step(self, folder: ProcessFolder, process: psutil.Process, activity: Activity) -> None:
        """Renew a step's lease, or kill its process if the step is no longer wanted.

        The lease always ends before the process is killed, so that the death doesn't count as a crash.
        """
        claim = activity.claim
        if self._stopping:
            steps.hand_back(self.backend, claim, "its worker was stopped")
        elif time.monotonic() > activity.ends_at:
            steps.fail(self.backend, claim, "a step ran past the job's time limit")
        if steps.renew(self.backend, claim, activity.progress, activity.message):
            return
        if (latest := folder.read_activity()) and latest.claim == claim:
            log.info("ending a step that is no longer wanted", extra={"fields": {"job": claim.job_id}})
            kill_tree(process)
            with self.backend.engine.begin() as sql:
                discard(sql, [claim.key])

    def _clean_up_dead(self, folder: ProcessFolder, activity: Activity | None) -> None:
        if activity:
            step_id = activity.claim.step_id
            if step_id not in self._deaths:
                self._wake.wait(0.2)  # Celery may be about to say how it died.
            cause = self._deaths.pop(step_id, "")
            if (not cause or "SIGKILL" in cause) and memory_kills() > activity.earlier_memory_kills:
                cause = "its process was killed for lack of memory; give its worker more, or ask for less"
            cause = cause or "its process died"
            (steps.hand_back if self._stopping else steps.crash)(self.backend, activity.claim, cause)
        shutil.rmtree(folder.path, ignore_errors=True)

    def _list_worker(self) -> None:
        seconds = self.backend.settings.lease_seconds
        if time.monotonic() > self._listed_at + seconds / 4:
            self._listed_at = time.monotonic()
            with suppress(RedisError):
                self.backend.broker.list_worker(self.worker.name, self.worker.model_dump_json(), seconds)
                self.workspace.mark_healthy()


def _child(pid: int) -> psutil.Process | None:
    with suppress(psutil.NoSuchProcess):
        if (process := psutil.Process(pid)).ppid() == os.getpid():
            return process
    return None
