"""The Python client of a betatron server."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx

from betatron.errors import BetatronError, ConflictError, InputError, NotFoundError
from betatron.jobs.kind import map_inputs
from betatron.jobs.kinds import get_kind
from betatron.jobs.views import Job, JobPage, Resource

_ERRORS = {400: InputError, 404: NotFoundError, 409: ConflictError, 413: InputError, 422: InputError}


class JobFailedError(BetatronError):
    """The job failed or was cancelled."""


class Client:
    """`server` and `key` default to `BETATRON_SERVER` and `BETATRON_API_KEY`."""

    def __init__(self, server: str | None = None, key: str | None = None) -> None:
        self.server = (server or os.environ.get("BETATRON_SERVER", "http://127.0.0.1:8000")).rstrip("/")
        key = key or os.environ.get("BETATRON_API_KEY")
        if not key:
            raise BetatronError("set BETATRON_API_KEY to the key that the server showed when it started")
        self._http = httpx.Client(
            base_url=f"{self.server}/api/v1", headers={"Authorization": f"Bearer {key}"}, timeout=120
        )

    def upload(self, path: str | Path) -> str:
        """Upload a file or a folder, and return its id."""
        path = Path(os.path.abspath(path))  # noqa: PTH100 - a link keeps its own name
        files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
        if not files:
            raise InputError(f"{path}: the folder is empty")
        with ExitStack() as stack:
            parts = [
                ("file", (file.relative_to(path.parent).as_posix(), stack.enter_context(file.open("rb"))))
                for file in files
            ]
            return self._request("POST", "uploads", files=parts).json()["id"]

    def submit(self, kind: str, name: str | None = None, **params: Any) -> Job:
        """Start a job. Inputs that are local paths are uploaded; others are ids or names on the server."""
        checked = get_kind(kind).params.model_validate(params)
        sent = map_inputs(checked, lambda given: self.upload(given) if Path(given).exists() else given)
        body = {"kind": kind, "name": name, "params": sent.model_dump(mode="json")}
        return Job(**self._request("POST", "jobs", json=body).json())

    def job(self, job_id: str) -> Job:
        return Job(**self._request("GET", f"jobs/{job_id}").json())

    def jobs(self, **filters: Any) -> JobPage:
        return JobPage(**self._request("GET", "jobs", params=filters).json())

    def cancel(self, job_id: str) -> Job:
        return Job(**self._request("POST", f"jobs/{job_id}/cancel").json())

    def wait(self, job_id: str, on_progress: Callable[[float, str], None] | None = None) -> Job:
        """Return the job when it has succeeded, or raise `JobFailedError`."""
        started = time.monotonic()
        while (job := self.job(job_id)).state in ("queued", "running"):
            if on_progress:
                on_progress(job.progress, job.message or job.state)
            time.sleep(min(1.0, 0.01 + (time.monotonic() - started) / 10))
        if job.state != "succeeded":
            raise JobFailedError(job.error or f"job {job_id} was {job.state}")
        return job

    def download(self, job_id: str, out: str | Path) -> None:
        """Write a finished job's files into a folder."""
        address = f"{get_kind(self.job(job_id).kind).product}s/{job_id}"
        for file in Resource(**self._request("GET", address).json()).files:
            target = Path(out, file.path)
            target.parent.mkdir(parents=True, exist_ok=True)
            with self._http.stream("GET", f"{address}/files/{quote(file.path)}") as response:
                response.raise_for_status()
                with target.open("wb") as output:
                    output.writelines(response.iter_bytes())

    def _request(self, method: str, address: str, **options: Any) -> httpx.Response:
        try:
            response = self._http.request(method, address, **options)
        except httpx.TransportError as error:
            raise BetatronError(f"can't reach {self.server}: {error}") from error
        if response.is_error:
            is_ours = response.headers.get("content-type") == "application/json"
            message = (
                response.json().get("message") if is_ours else f"{self.server}: {response.reason_phrase}"
            )
            raise _ERRORS.get(response.status_code, BetatronError)(message)
        return response
