"""A command for each job kind, made from its declaration."""

from collections.abc import Callable
from inspect import Parameter as Argument
from inspect import Signature, getdoc
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from betatron.cli.printing import AsJson, print_fields, print_json
from betatron.jobs.kind import Kind
from betatron.jobs.kinds import all_kinds
from betatron.jobs.local import run_here
from betatron.progress import progress_bar

_Out = Annotated[Path, Parameter(help="Folder for the results.")]
_Server = Annotated[str | None, Parameter(help="Run on this server, not here.", env_var="BETATRON_SERVER")]
_Name = Annotated[str | None, Parameter(help="What to call the job and its product on the server.")]


def register(app: App) -> None:
    for kind in all_kinds().values():
        group, _, name = kind.name.rpartition(".")
        if group and group not in app:
            app.command(App(name=group, help=f"Jobs that {group}.", group="Jobs"))
        example = f"Example: betatron {kind.name.replace('.', ' ')} {kind.example}"
        parent = app[group] if group else app
        parent.command(_command(kind), name=name, help=f"{getdoc(kind.params)}\n\n{example}", group="Jobs")


def _command(kind: Kind) -> Callable[..., None]:
    def command(
        *given: Any,
        out: Path = Path("example"),
        server: str | None = None,
        name: str | None = None,
        as_json: bool = False,
        **options: Any,
    ) -> None:
        if kind.positional:
            options[kind.positional] = given[0]
        params = kind.params.model_validate(options)
        with progress_bar() as on_progress:
            if server:
                from betatron.client import Client

                client = Client(server)
                job = client.wait(client.submit(kind.name, name, **params.model_dump()).id, on_progress)
                client.download(job.id, out)
                summary = job.summary
            else:
                summary = run_here(kind, params, out, on_progress)
        (print_json if as_json else print_fields)(summary or {})

    arguments = [
        Argument(
            name,
            Argument.POSITIONAL_ONLY if name == kind.positional else Argument.KEYWORD_ONLY,
            default=Argument.empty if field.is_required() else field.get_default(call_default_factory=True),
            annotation=Annotated[field.annotation, Parameter(help=field.description, negative_iterable=())],
        )
        for name, field in kind.params.model_fields.items()
    ]
    arguments += [
        Argument(
            "out",
            Argument.KEYWORD_ONLY,
            annotation=_Out,
            default=Path("example") if kind.name == "example" else Argument.empty,
        ),
        Argument("as_json", Argument.KEYWORD_ONLY, default=False, annotation=AsJson),
        Argument("server", Argument.KEYWORD_ONLY, default=None, annotation=_Server),
        Argument("name", Argument.KEYWORD_ONLY, default=None, annotation=_Name),
    ]
    command.__signature__ = Signature(sorted(arguments, key=lambda argument: argument.kind))  # type: ignore[attr-defined]
    command.__annotations__ = {argument.name: argument.annotation for argument in arguments}
    return command
