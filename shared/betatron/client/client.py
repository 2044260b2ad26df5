"""Jobs, stored resources and history on a server."""

import io
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic_core import to_jsonable_python

from betatron.client import transfer
from betatron.client.connection import Connection, address
from betatron.client.stream import LiveStream, send_frames
from betatron.errors import BetatronError, ConflictError, InputError
from betatron.files.out_folder import require_usable
from betatron.jobs.kind import input_paths, map_inputs
from betatron.jobs.streams import Answer, Stream
from betatron.jobs.views import Fleet, Job, Resource
from betatron.progress import OnProgress, progress_bar
from betatron.results import Result, checked_params

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import ArrayLike

AnyPath = str | os.PathLike[str]


class JobFailedError(BetatronError):
    """The job failed or was cancelled. `job` is its last state."""

    def __init__(self, job: Job) -> None:
        super().__init__(job.error or f"“{job.title}” was {job.state}")
        self.job = job


class Client:
    """A connection to a server. Long calls show a progress bar in a terminal or a notebook.

    >>> Client().run("tune", file="example/ramp.npy", window=(0.26, 0.31)).table()  # doctest: +SKIP

    Args:
        server, key: by default, `BETATRON_SERVER` and `BETATRON_API_KEY`.
        patience: seconds to keep trying while the server is away.
    """

    def __init__(self, server: str | None = None, key: str | None = None, patience: float = 300) -> None:
        self.connection = Connection(server, key, patience)
        self.server = self.connection.server
        # Each job's inputs on this machine, which its download must spare.
        self._inputs: dict[str, tuple[Path, ...]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def run(self, kind: str, /, out: AnyPath | None = None, **arguments: Any) -> Result:
        """`submit`, `wait` and `download` in one call."""
        if out is not None:
            require_usable(Path(out), kind)
        return self.download(self.wait(self.submit(kind, **arguments).id), out)

    def submit(
        self,
        kind: str,
        /,
        name: str | None = None,
        *,
        tags: Sequence[str] = (),
        labels: Mapping[str, str | int] | None = None,
        measured_at: datetime | str | None = None,
        time_limit: float | None = None,
        **params: Any,
    ) -> Job:
        """Start a job. `params` are the options of its command.

        An input that is a local path is uploaded. Any other is the id or name of something stored.

        Args:
            labels: such as `{"fill": 9000, "beam": 1}`, to find the job and its history by.
            measured_at: the result's place in the history; UTC unless it has a zone.
            time_limit: seconds that each step may take.
        """
        body: dict[str, Any] = {"kind": kind, "name": name, "tags": tags, "labels": labels}
        body |= {"measured_at": measured_at, "time_limit": time_limit}
        return self._start("jobs", body, kind, params)

    def wait(self, job_id: str, on_progress: OnProgress | None = None) -> Job:
        """Return the job when it has succeeded, or raise `JobFailedError`."""
        with nullcontext(on_progress) if on_progress else progress_bar() as report:
            while (job := self.job(job_id, wait=1 if report else 30)).state in ("queued", "running"):
                if report:
                    report(job.progress, job.message or job.state)
                time.sleep(0.05)  # A server with too many waiting clients answers at once.
        if job.state != "succeeded":
            raise JobFailedError(job)
        return job

    def download(self, job: str | Job, out: AnyPath | None = None) -> Result:
        """A finished job's files, in `out` or else in a temporary folder. `job` may be its id."""
        if isinstance(job, str) or job.state != "succeeded":
            job = self.job(job if isinstance(job, str) else job.id)
        if job.state != "succeeded":
            raise ConflictError(f"“{job.title}” has no files: it is {job.state}")
        return self._save(f"{job.product}s", job.id, job.kind, out)

    def job(self, job_id: str, wait: float | None = None) -> Job:
        """With `wait`, the answer comes when the job ends, or after that many seconds."""
        return Job(**self.connection.get(address("jobs", job_id), wait=wait))

    def find_jobs(self, limit: int | None = None, **filters: Any) -> Iterator[Job]:
        """Newest first. Filters: q, kind, state, name, tag, label, since, until, input, metric, sort."""
        return (Job(**item) for item in self.connection.items("jobs", limit, **filters))

    def jobs(self, limit: int | None = 1000, **filters: Any) -> "pd.DataFrame":
        """`find_jobs` as a table, with a column for each label and each single value of the summary."""
        import pandas as pd

        shown = ["id", "kind", "name", "state", "created_at", "tags", "error"]
        rows = []
        for job in self.find_jobs(limit, **filters):
            values = {
                name: item for name, item in (job.summary or {}).items() if not isinstance(item, list | dict)
            }
            rows.append(values | job.labels | {name: getattr(job, name) for name in shown})
        return pd.DataFrame(
            rows, columns=list(dict.fromkeys([*shown, *(name for row in rows for name in row)]))
        )

    def log(self, job_id: str) -> list[dict[str, Any]]:
        """What the job's steps logged, oldest first: time, level and message."""
        return list(self.connection.items(address("jobs", job_id, "log")))

    def cancel(self, job_id: str) -> Job:
        return Job(**self.connection.post(address("jobs", job_id, "cancel")))

    def retry(self, job_id: str) -> Job:
        """Let a failed or cancelled job go on from where it stopped."""
        return Job(**self.connection.post(address("jobs", job_id, "retry")))

    def rerun(
        self,
        job_id: str,
        name: str | None = None,
        *,
        tags: Sequence[str] | None = None,
        labels: Mapping[str, str | int] | None = None,
        measured_at: datetime | str | None = None,
        **changes: Any,
    ) -> Job:
        """Start a new job with an earlier one's inputs and parameters, but for `changes`.

        It keeps the name, the labels and the time, unless it is given another recording or measurement.
        """
        earlier = self.job(job_id)
        body = {"name": name, "tags": tags, "labels": labels, "measured_at": measured_at}
        return self._start(address("jobs", job_id, "rerun"), body, earlier.kind, earlier.params | changes)

    def delete(self, collection: str, item_id: str) -> None:
        """Delete one of the "jobs", "streams", "uploads", "datasets", "models" or "lattices", for good."""
        self.connection.request("DELETE", address(collection, item_id))

    def upload(self, path: AnyPath) -> str:
        """Upload a file or a folder, and return its id."""
        with progress_bar() as on_progress:
            return transfer.upload(self.connection, Path(path), on_progress).id

    def stored(self, collection: str, limit: int | None = None, **filters: Any) -> list[Resource]:
        """The "uploads", "datasets", "models", "lattices" or "results", newest first. Filters: q, sort."""
        return [Resource(**item) for item in self.connection.items(address(collection), limit, **filters)]

    def resource(self, collection: str, reference: str) -> Resource:
        """An upload, dataset, model, lattice or result, by id or name, with its files and its lineage."""
        return Resource(**self.connection.get(address(collection, reference)))

    def fetch(self, collection: str, reference: str, out: AnyPath | None = None) -> Result:
        """Download a resource's files, into `out` or else a temporary folder."""
        resource = self.resource(collection, reference)
        kind = None if resource.type == "upload" else self.job(resource.id).kind
        return self._save(collection, resource.id, kind, out)

    def tune_history(self, **filters: Any) -> "pd.DataFrame":
        """Every frame's tune, or with `points` their means. Filters: q, label, tag, source, since, until."""
        return self._history("tunes", filters)

    def magnet_history(self, **filters: Any) -> "pd.DataFrame":
        """Magnet errors across jobs. Filters: q, magnet, family, label, tag, source, since, until."""
        return self._history("magnets", filters)

    def open_stream(
        self,
        name: str | None = None,
        labels: Mapping[str, str | int] | None = None,
        *,
        keep_days: float | None = None,
        **options: Any,
    ) -> LiveStream:
        """Start tracking live. `options` are a tune job's, such as `window` and `frev`.

        With `keep_days`, older frames are deleted as the stream goes on.
        """
        body = {"name": name, "labels": labels or {}, "options": options, "keep_days": keep_days}
        return self.stream(self.connection.post("streams", body)["id"])

    def send(self, frames: Mapping[LiveStream, "ArrayLike"], time: float | None = None) -> list[Answer]:
        """Post a frame to each of several streams in one request, which is quicker than one each.

        >>> answer_h, answer_v = client.send({horizontal: frame_h, vertical: frame_v})  # doctest: +SKIP
        """
        return send_frames(self.connection, frames, time)

    def stream(self, stream_id: str) -> LiveStream:
        """A stream that was opened earlier."""
        return LiveStream(self.connection, stream_id)

    def streams(self, limit: int | None = None, **filters: Any) -> list[Stream]:
        """The open ones first, and then the newest. Filters: q, state."""
        return [Stream(**item) for item in self.connection.items("streams", limit, **filters)]

    def workers(self) -> Fleet:
        return Fleet(**self.connection.get("workers"))

    def _save(self, collection: str, stored_id: str, kind: str | None, out: AnyPath | None) -> Result:
        result = Result(out, stored_id)
        with progress_bar() as on_progress:
            resource, inputs = address(collection, stored_id), self._inputs.get(stored_id, ())
            transfer.download(self.connection, resource, kind, result.folder, on_progress, inputs)
        return result

    def _history(self, what: str, filters: dict[str, Any]) -> "pd.DataFrame":
        import pandas as pd

        response = self.connection.request("GET", f"history/{what}", filters | {"format": "parquet"})
        return pd.read_parquet(io.BytesIO(response.content))

    def _start(self, path: str, body: dict[str, Any], kind: str, params: dict[str, Any]) -> Job:
        """Check the parameters, upload the inputs that are here, and post them with `body`."""
        references = {
            os.fspath(item): item.stored_id
            for value in params.values()
            for item in (value if isinstance(value, list | tuple) else [value])
            if isinstance(item, Result) and item.stored_id
        }

        def reference(given: str) -> str:
            if given not in references:
                references[given] = self.upload(given) if given and Path(given).exists() else given
            return references[given]

        body = {name: value for name, value in body.items() if value is not None}
        checked = checked_params(kind, params)
        body["params"] = map_inputs(checked, reference)
        try:
            job = Job(**self.connection.post(path, to_jsonable_python(body, fallback=str)))
        except InputError as error:
            for given in references:
                if str(error).startswith(f"{given!r} is not an upload"):
                    raise InputError(
                        f"{given}: no such file here, and nothing of that name on the server"
                    ) from None
            raise
        self._inputs[job.id] = input_paths(checked)
        return job
