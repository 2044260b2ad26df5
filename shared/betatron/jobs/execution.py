"""Running one step in a pool process: claim it, fetch its inputs, run it, and commit what it wrote."""

import logging
import math
import re
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import chdir, contextmanager
from functools import cache, lru_cache, partial
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from betatron.errors import BetatronError
from betatron.files.out_folder import files_in
from betatron.jobs import lifecycle, steps
from betatron.jobs.backend import Backend
from betatron.jobs.cores import take_share
from betatron.jobs.inputs import name_of, root_of
from betatron.jobs.kind import Stage, Step, input_markers, map_inputs
from betatron.jobs.kinds import get_kind
from betatron.jobs.logs import copied_to_job, without_install_paths
from betatron.jobs.outcome import Outcome
from betatron.jobs.workspace import Activity, Workspace
from betatron.store.contents.artifacts import Stored, StoreError, chunks_of, concurrently
from betatron.store.contents.shared_script import put_page
from betatron.store.database import is_outage
from betatron.store.resources import files_of, find_resource
from betatron.store.space import is_full
from betatron.store.tables import JobRow

log = logging.getLogger(__name__)
T = TypeVar("T")

# How long a step waits for the database or the artifact store, rather than lose its work.
PATIENCE_SECONDS = 1800


class Runner:
    """Runs steps in a pool process.

    It writes which step is running to the process's folder. The worker's `Keeper` reads that, and renews
    the step's lease. With `shared_cores`, a step gets its share of that many cores, among `concurrency`
    pool processes and the machine's other workers.
    """

    def __init__(
        self, backend: Backend, workspace: Workspace, worker: str, shared_cores: int = 0, concurrency: int = 1
    ) -> None:
        self.backend, self.worker = backend, worker
        self.shared_cores, self.concurrency = shared_cores, concurrency
        self.process_folder, self.cache = workspace.new_process_folder(), workspace.cache
        self.scratch = self.process_folder.path / "step"
        self.out, self.inputs = self.scratch / "out", self.scratch / "inputs"
        self.out.mkdir(parents=True)
        self.inputs.mkdir()
        self._activity: Activity | None = None
        self._activity_lock = threading.Lock()
        self._computing = threading.Lock()  # Held by a step, or by one part of the warm-up.

    def warm_up(self, parts: Iterator[None]) -> None:
        """Call this on a thread of its own. A step that comes meanwhile waits only for the present part."""
        try:
            while True:
                while self._activity:
                    time.sleep(0.2)
                with self._computing:
                    next(parts)
        except StopIteration:
            log.info("warmed up")
        except Exception:
            log.exception("the warm-up failed, so the first jobs will be slower")

    def run(self, step_id: int) -> None:
        claim = self._retry(steps.claim, self.backend, step_id, self.worker)
        if claim is None:
            return
        try:
            self._attempt(claim)
        except BetatronError as error:
            self._retry(steps.fail, self.backend, claim, self._without_paths(str(error)))
        except Exception as error:
            self._retry(
                steps.crash, self.backend, claim, self._without_paths(f"{type(error).__name__}: {error}")
            )

    def _without_paths(self, text: str) -> str:
        """Users know their files by the names that they uploaded, and nothing of this machine's folders."""
        text = without_install_paths(text)
        return re.sub(rf"{re.escape(str(self.process_folder.path))}/(step/\w+/)?", "", text)

    def _attempt(self, claim: steps.Claim) -> None:
        job, params, stages = self._retry(_plan, self.backend, claim.job_id)
        stage, out = stages[claim.stage], self.out
        self._activity = Activity(claim, time.monotonic() + job.time_limit)
        self.process_folder.write_activity(self._activity)
        try:
            earlier = partial(self._retry, self._fetch_earlier, job.id)
            step = Step(claim.index, stage.count, stage.seed(params, claim.index), out, earlier, self._report)
            label = f"{stage.name} {claim.index}"
            with self._turn(stage), copied_to_job(self.backend.engine, job.id, label, self._without_paths):
                _log_crash(stage.run, self._with_local_inputs(params), step)
            files = self._retry(self._store, out, claim.key)
            self._retry(steps.finish, self.backend, claim, job, Outcome.read(job, out, files))
        finally:
            with self._activity_lock:
                self._activity = None
                self.process_folder.write_activity(None)
            self._clear_scratch()

    @contextmanager
    def _turn(self, stage: Stage) -> Iterator[None]:
        """Take what a process has only one of: its threads and its working directory."""
        if self._computing.locked():
            self._report(0, "waiting for the worker to warm up; a new installation compiles once")
        with self._computing, chdir(self.inputs):
            if self.shared_cores:
                siblings = min(stage.count, self.concurrency)
                self._retry(take_share, self.backend.autocommit, self.shared_cores, siblings)
            yield

    def _clear_scratch(self) -> None:
        """`out` and `inputs` are only emptied: making them anew would add a tenth to a step's overhead."""
        for path in [*self.out.iterdir(), *self.inputs.iterdir(), *self.scratch.iterdir()]:
            if path not in (self.out, self.inputs):
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()

    def _report(self, fraction: float, message: str) -> None:
        with self._activity_lock:
            if not (activity := self._activity):
                return
            activity.message = message[:300]
            if math.isfinite(fraction):
                activity.progress = min(1.0, max(0.0, float(fraction)))
            self.process_folder.write_activity(activity)

    def _retry(self, action: Callable[..., T], *arguments: Any) -> T:
        """Repeat an action while the database or the artifact store is down, up to `PATIENCE_SECONDS`."""
        started = time.monotonic()
        while True:
            try:
                return action(*arguments)
            except Exception as error:
                waited = time.monotonic() - started
                if not (isinstance(error, StoreError) or is_outage(error)) or waited > PATIENCE_SECONDS:
                    raise
                cause = str(error) if isinstance(error, StoreError) else "the database is unavailable"
                cause = "the database's disk is full" if is_full(error) else cause
            self._report(math.nan, f"waiting: {cause}")
            time.sleep(min(2.0, 0.05 + waited))

    def _store(self, out: Path, key: str) -> list[Stored]:
        def put(number: int, path: Path) -> Stored:
            artifacts, name = self.backend.artifacts, path.relative_to(out).as_posix()
            if path.suffix == ".html":
                return put_page(self.backend.engine, artifacts, f"{key}/{number}", name, path.read_bytes())
            with path.open("rb") as source:
                return artifacts.put(f"{key}/{number}", name, chunks_of(source))

        if files := concurrently(put, enumerate(files_in(out))):
            self.backend.artifacts.seal(key)
        return files

    def _with_local_inputs(self, params: BaseModel) -> BaseModel:
        """The handler works in the folder of its inputs, so that its messages and reports name them well."""
        taken = {name for marker in input_markers(type(params)).values() for name in marker.built_in}

        @cache
        def fetched(resource_id: str) -> Path:
            path = self._retry(self._fetch_input, resource_id, taken)
            taken.add(path.parts[0])
            return path

        return map_inputs(
            params, lambda given: str(fetched(given.partition("/")[0]) / given.partition("/")[2])
        )

    def _fetch_input(self, resource_id: str, taken: set[str]) -> Path:
        """Where it lies under `inputs`: at its own name, or in a numbered folder if that is `taken`."""
        with self.backend.autocommit.connect() as sql:
            resource, files = find_resource(sql, resource_id), files_of(sql, resource_id)
        root = root_of(resource.type, [file.path for file in files])
        name = root or re.sub(r"^[.~-]|[/\\]", "_", name_of(resource))[:60]
        places = (Path(str(number), name) if number > 1 else Path(name) for number in count(1))
        path = next(place for place in places if place.parts[0] not in taken)
        self._fetch(files, self.inputs / (path.parent if root else path))
        return path

    def _fetch_earlier(self, job_id: str, prefix: str) -> Path:
        with self.backend.autocommit.connect() as sql:
            files = files_of(sql, job_id, prefix)
        self._fetch(files, self.scratch / "earlier")
        return self.scratch / "earlier"

    def _fetch(self, files: Iterable[Stored], folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        missing = {folder / file.path: file for file in files if not (folder / file.path).exists()}
        for parent in {target.parent for target in missing}:
            parent.mkdir(parents=True, exist_ok=True)
        self.backend.artifacts.place(missing, self.cache)


@lru_cache(maxsize=32)
def _plan(backend: Backend, job_id: str) -> tuple[JobRow, BaseModel, list[Stage]]:
    """A job with its parameters and stages. This is cached, so read only the columns that never change."""
    with backend.sessions() as session:
        job = lifecycle.get_job(session, job_id)
    kind = get_kind(job.kind)
    params = kind.params.model_validate(job.params)
    if lifecycle.stages_of(kind, params) != job.stages:
        raise BetatronError("another release of betatron planned this job differently; rerun it")
    return job, params, kind.stages(params)


def _log_crash(handler: Callable[..., None], *arguments: Any) -> None:
    try:
        handler(*arguments)
    except BetatronError:
        raise
    except Exception:
        log.exception("crashed")
        raise
