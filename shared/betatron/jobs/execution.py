"""Running one step in a worker: claim it, fetch its inputs, keep the lease, and commit what it wrote."""

import json
import logging
import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy.exc import OperationalError

from betatron.errors import BetatronError
from betatron.jobs import lifecycle
from betatron.jobs.backend import Backend
from betatron.jobs.kind import SUMMARY, Step, map_inputs
from betatron.jobs.kinds import get_kind
from betatron.store.resources import entry_point, files_of, find_resource

log = logging.getLogger(__name__)


def run_step(backend: Backend, step_id: int) -> None:
    claim = lifecycle.claim(backend, step_id)
    if claim is None:
        return
    with tempfile.TemporaryDirectory(prefix="betatron-step-") as scratch:
        try:
            _run_claimed(backend, claim, Path(scratch))
        except BetatronError as error:
            # Users know their files by the names that they uploaded.
            lifecycle.fail(backend, claim, re.sub(rf"{re.escape(scratch)}/\w+/", "", str(error)))
        except Exception as error:
            log.exception("step %s of job %s crashed", step_id, claim.job.id)
            lifecycle.retry_or_fail(backend, claim, f"{type(error).__name__}: {error}"[:1000])


def _run_claimed(backend: Backend, claim: lifecycle.Claim, scratch: Path) -> None:
    def fetch_input(reference: str) -> str:
        resource_id, _, inside = reference.partition("/")
        with backend.sessions() as session:
            resource, files = find_resource(session, resource_id), files_of(session, resource_id)
        folder = scratch / resource_id
        if not folder.exists():
            backend.artifacts.fetch(files, folder)
        return str(entry_point(resource, files, folder) / inside)

    def fetch_earlier(prefix: str) -> Path:
        folder = scratch / "earlier"
        with backend.sessions() as session:
            files = [file for file in files_of(session, claim.job.id) if file.path.startswith(prefix)]
        backend.artifacts.fetch((file for file in files if not (folder / file.path).exists()), folder)
        return folder

    kind = get_kind(claim.job.kind)
    params = kind.params.model_validate(claim.job.params)
    stage, index, out = kind.stages(params)[claim.step.stage], claim.step.index, scratch / "out"
    out.mkdir()
    files = []
    with _lease(backend, claim) as progress:
        step = Step(index, stage.count, stage.seed(params, index), out, fetch_earlier, progress)
        stage.run(map_inputs(params, fetch_input), step)
        for path in sorted(path for path in out.rglob("*") if path.is_file()):
            with path.open("rb") as source:
                files.append(backend.artifacts.put(claim.job.id, path.relative_to(out).as_posix(), source))
    summary = json.loads((out / SUMMARY).read_text()) if (out / SUMMARY).exists() else None
    if not lifecycle.finish(backend, claim, files, summary):
        backend.artifacts.delete(file.key for file in files)


@contextmanager
def _lease(backend: Backend, claim: lifecycle.Claim) -> Iterator[Callable[[float, str], None]]:
    """Renew the lease in the background, and yield the function that reports progress."""
    finished, latest = threading.Event(), (0.0, "")

    def report(fraction: float, message: str) -> None:
        nonlocal latest
        latest = float(fraction), message

    def keep() -> None:
        while not finished.wait(min(1.0, backend.settings.lease_seconds / 4)):
            try:
                held = lifecycle.renew(backend, claim, *latest)
            except OperationalError:
                continue  # The database may be back before the lease ends.
            if not held and not finished.is_set():
                # Compiled code can't be interrupted. MAD-X dies with this process, and Celery starts another.
                log.warning("step %s was cancelled or taken over: ending its process", claim.step.id)
                os._exit(1)

    keeper = threading.Thread(target=keep, daemon=True)
    keeper.start()
    try:
        yield report
    finally:
        finished.set()
        keeper.join()
