"""`betatron jobs` and `betatron workers`."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from betatron.cli.printing import (
    AsJson,
    local_time,
    print_fields,
    print_json,
    print_table,
    print_written,
    printable,
)
from betatron.cli.remote import (
    ON_A_SERVER,
    Labels,
    Limit,
    Search,
    Server,
    Since,
    Tags,
    Until,
    connect,
    label_filters,
    split_labels,
    split_pairs,
)
from betatron.cli.run import finish

JobId = Annotated[str, Parameter(name="ID", help="The job's id.")]
Out = Annotated[Path | None, Parameter(help="Folder to download the results into.")]


def register(app: App) -> None:
    jobs = App(name="jobs", help="List, follow, cancel, rerun and download jobs.", group=ON_A_SERVER)
    jobs.command(list_jobs, name="list")
    for command in (show, log, wait, download, cancel, retry, rerun, delete):
        jobs.command(command)
    app.command(jobs)
    app.command(workers, group=ON_A_SERVER)


def list_jobs(
    *,
    kind: str | None = None,
    state: list[str] | None = None,
    search: Search = None,
    tags: Tags = None,
    labels: Labels = None,
    metric: list[str] | None = None,
    since: Since = None,
    until: Until = None,
    sort: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    limit: Limit = 20,
    as_json: AsJson = False,
    server: Server = None,
) -> None:
    """List jobs, newest first.

    Example: betatron jobs list --kind tune --label beam=1 --metric "median_tune>0.28"

    Args:
        kind: Such as tune or simulate.optics.
        state: queued, running, succeeded, failed or cancelled.
        metric: A condition on a number in the summary.
        sort: created, title, kind, state, duration or a metric; with a minus sign in front, largest first.
    """
    filters = {"kind": kind, "state": state, "q": search, "tag": tags, "metric": metric}
    filters["label"] = label_filters(labels)
    found = list(connect(server).find_jobs(limit, since=since, until=until, sort=sort, **filters))
    rows = [
        {"id": job.id, "kind": job.kind, "name": job.title}
        | {"state": f"running {job.progress:.0%}" if job.state == "running" else job.state}
        | {"submitted": local_time(job.created_at), "labels": job.labels, "tags": job.tags}
        for job in found
    ]
    print_json(found) if as_json else print_table(rows)


def show(job_id: JobId, /, *, as_json: AsJson = False, server: Server = None) -> None:
    """Show a job's state, parameters and summary.

    Example: betatron jobs show ID --json
    """
    job = connect(server).job(job_id)
    print_json(job) if as_json else print_fields(
        job.model_dump(exclude={"stages", "versions", "input_details"})
    )


def log(job_id: JobId, /, *, as_json: AsJson = False, server: Server = None) -> None:
    """Print a job's log.

    Example: betatron jobs log ID
    """
    lines = connect(server).log(job_id)
    if as_json:
        print_json(lines)
    else:
        for line in lines:
            text = "\n".join(map(printable, line["message"].splitlines()))
            print(f"{line['time'][:19]}Z  {line['level']:7}  {text}")


def wait(job_id: JobId, /, *, out: Out = None, as_json: AsJson = False, server: Server = None) -> None:
    """Wait for a job, and show what it found. The exit status says whether it succeeded.

    Example: betatron jobs wait $(betatron tune example/ramp.npy --detach) --out tune
    """
    finish(connect(server), job_id, out, as_json)


def download(
    job_id: JobId, /, *, out: Annotated[Path, Parameter(help="The folder.")], server: Server = None
) -> None:
    """Download a finished job's files.

    Example: betatron jobs download ID --out tune
    """
    print_written(connect(server).download(job_id, out))


def cancel(job_id: JobId, /, *, server: Server = None) -> None:
    """Stop a job.

    Example: betatron jobs cancel ID
    """
    print(connect(server).cancel(job_id).state)


def retry(job_id: JobId, /, *, out: Out = None, as_json: AsJson = False, server: Server = None) -> None:
    """Let a failed or cancelled job go on from where it stopped, and wait for it.

    Example: betatron jobs retry ID --out model
    """
    client = connect(server)
    finish(client, client.retry(job_id).id, out, as_json)


def rerun(
    job_id: JobId,
    /,
    *changes: str,
    name: str | None = None,
    tag: list[str] | None = None,
    label: list[str] | None = None,
    measured_at: str | None = None,
    out: Out = None,
    as_json: AsJson = False,
    server: Server = None,
) -> None:
    """Run a job again, and wait for it.

    It keeps its name, labels and time, unless it is given another recording or measurement.

    Example: betatron jobs rerun ID method=bq "window=[0.27,0.30]"

    Args:
        changes: Parameters to change, as NAME=VALUE. A list is written as in JSON.
        name: What to call the new job.
        tag: A word to find it by, in place of the earlier tags.
        label: Such as fill=9000.
        measured_at: Its place in the history, as 2026-05-01T08:00; UTC unless it says.
    """
    values: dict[str, Any] = {}
    for parameter, text in split_pairs(list(changes)).items():
        values[key := parameter.replace("-", "_")] = text
        with suppress(json.JSONDecodeError):
            values[key] = json.loads(text) if text.startswith(("[", "{", "null")) else text
    client = connect(server)
    job = client.rerun(job_id, name, tags=tag, labels=split_labels(label), measured_at=measured_at, **values)
    finish(client, job.id, out, as_json)


def delete(job_id: JobId, /, *, server: Server = None) -> None:
    """Delete a job with its files and history, for good. It is refused while other jobs depend on it.

    Example: betatron jobs delete ID
    """
    connect(server).delete("jobs", job_id)


def workers(*, as_json: AsJson = False, server: Server = None) -> None:
    """Show the workers, and what waits in each queue.

    Example: betatron workers --server http://127.0.0.1:8000
    """
    fleet = connect(server).workers()
    print_json(fleet) if as_json else print_fields(fleet.model_dump(), rows=1000)
