"""A command for each job kind, made from its declaration."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from inspect import Parameter as Argument
from inspect import Signature, getdoc
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import App, Group, Parameter
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from betatron.cli.printing import AsJson, print_json, print_outcome
from betatron.cli.remote import ON_A_SERVER, connect, split_labels
from betatron.errors import InputError
from betatron.files.out_folder import require_usable
from betatron.jobs.kind import Kind
from betatron.jobs.kinds import all_kinds
from betatron.results import run

if TYPE_CHECKING:
    from betatron.client import Client

JOBS = Group("Jobs", sort_key=1)

_Out = Annotated[
    Path | None, Parameter(help="Folder for the results. Optional on a server, which keeps them.")
]
_FIRST = {"tune": 0, "kicks": 1, "magnets": 2, "changes": 3, "example": 4}
_ONLY_A_SUMMARY = {"channels"}
_DEFAULT_OUT = {"example": Path("example")}


@Parameter(name="*", group=ON_A_SERVER)
@dataclass
class Remote:
    server: Annotated[str | None, Parameter(env_var="BETATRON_SERVER")] = None
    """Run on the server at this URL, not here. The key is BETATRON_API_KEY."""
    name: str | None = None
    """What to call the job. Later jobs can take its output by this name."""
    tag: list[str] | None = None
    """A word to find it by."""
    label: list[str] | None = None
    """Such as fill=9000 or beam=1, to find it and its history by."""
    measured_at: str | None = None
    """Its place in the history, as 2026-05-01T08:00; UTC unless it says."""
    time_limit: float | None = None
    """Seconds that each step may take."""
    detach: Annotated[bool, Parameter(negative=(), show_default=False)] = False
    """Print the job's id, and don't wait for it."""


def register(app: App) -> None:
    for kind in all_kinds().values():
        verb, _, name = kind.name.rpartition(".")
        if verb and verb not in app:
            members = [other.partition(".")[2] for other in all_kinds() if other.startswith(f"{verb}.")]
            app.command(App(name=verb, help=f"{verb.capitalize()}: {', '.join(members)}.", group=JOBS))
        (app[verb] if verb else app).command(
            _command(kind),
            name=name,
            help=(getdoc(kind.params) or "").replace("`", ""),
            help_epilogue=f"Example: betatron {kind.name.replace('.', ' ')} {kind.example}",
            group=JOBS,
            sort_key=_FIRST.get(kind.name),
        )


def finish(client: "Client", job_id: str, out: Path | None, as_json: bool) -> None:
    """Wait for a job on a server, download it if asked, and show what it found."""
    try:
        job = client.wait(job_id)
    except KeyboardInterrupt:
        print(f"The job goes on. To stop it: betatron jobs cancel {job_id}", file=sys.stderr)
        raise
    print_outcome(job.summary or {}, client.download(job, out) if out else None, as_json)
    if not as_json:
        print(f"In the console: {client.server}/#/jobs/{job.id}")


def _command(kind: Kind) -> Callable[..., None]:
    def command(
        *given: Any,
        out: Path | None = None,
        as_json: bool = False,
        remote: Remote | None = None,
        **options: Any,
    ) -> None:
        if given and kind.positional:
            options[kind.positional] = given[0]
        if given[1:] and kind.more_positional:
            options[kind.more_positional] = list(given[1:])
        _check(kind, options)
        if out and remote and remote.detach:
            raise InputError("--detach doesn't download; give --out to `betatron jobs wait` instead")
        _run(kind, options, out or _DEFAULT_OUT.get(kind.name), remote or Remote(), as_json)

    arguments = [_argument(kind, name, field) for name, field in kind.params.model_fields.items()]
    arguments += [
        Argument("out", Argument.KEYWORD_ONLY, default=_DEFAULT_OUT.get(kind.name), annotation=_Out),
        Argument("as_json", Argument.KEYWORD_ONLY, default=False, annotation=AsJson),
        Argument("remote", Argument.KEYWORD_ONLY, default=None, annotation=Remote | None),
    ]
    command.__signature__ = Signature(sorted(arguments, key=lambda argument: argument.kind))  # type: ignore[attr-defined]
    command.__annotations__ = {argument.name: argument.annotation for argument in arguments}
    return command


def _argument(kind: Kind, name: str, field: FieldInfo) -> Argument:
    default = Argument.empty if field.is_required() else field.get_default(call_default_factory=True)
    shown = Parameter(
        help=(field.description or "").replace("`", ""),
        negative=() if default is False else None,
        show_default=default is not False and default not in (Argument.empty, None, [], ()),
        # Otherwise `--channel H FILE` would take the file for a second channel.
        consume_multiple=not kind.positional,
    )
    if name == kind.more_positional:
        return Argument(name, Argument.VAR_POSITIONAL, annotation=Annotated[str, shown])
    how = Argument.POSITIONAL_ONLY if name == kind.positional else Argument.KEYWORD_ONLY
    return Argument(name, how, default=default, annotation=Annotated[field.annotation, shown])


def _check(kind: Kind, options: dict[str, Any]) -> None:
    """Refuse bad values in the command's own words: --frame-turns, not frame_turns."""
    try:
        kind.params.model_validate(options)
    except ValidationError as error:
        problem = error.errors()[0]
        flag = "".join(f"--{str(name).replace('_', '-')}: " for name in problem["loc"][:1])
        raise InputError(flag + problem["msg"].removeprefix("Value error, ")) from None


def _run(kind: Kind, params: dict[str, Any], out: Path | None, remote: Remote, as_json: bool) -> None:
    if out:
        require_usable(out, kind.name)
    if not remote.server:
        if remote != Remote(remote.server):
            raise InputError("--name, --tag, --label, --measured-at, --time-limit and --detach need --server")
        if out is None and kind.name not in _ONLY_A_SUMMARY:
            raise InputError("name a folder for the results with --out")
        result = run(kind.name, out, **params)
        print_outcome(result.summary, result if out else None, as_json)
        return
    client = connect(remote.server)
    job = client.submit(
        kind.name,
        remote.name,
        tags=remote.tag or [],
        labels=split_labels(remote.label),
        measured_at=remote.measured_at,
        time_limit=remote.time_limit,
        **params,
    )
    if not remote.detach:
        finish(client, job.id, out, as_json)
    elif as_json:
        print_json(job)
    else:
        print(job.id)
