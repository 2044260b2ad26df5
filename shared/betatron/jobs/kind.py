"""The vocabulary for declaring a job kind, and what its handlers are given."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal

from pydantic import BaseModel

from betatron.files.out_folder import paths_among
from betatron.options import Input, Options
from betatron.progress import OnProgress

Queue = Literal["spectra", "madx", "training", "inference", "evaluation"]
Product = Literal["result", "dataset", "model", "lattice"]

SERVICE_QUEUES: dict[str, tuple[Queue, ...]] = {
    "simulation": ("spectra", "madx"),
    "training": ("training",),
    "inference": ("inference",),
    "evaluation": ("evaluation",),
}

# Files under this folder pass between stages, and are dropped when the job succeeds.
WORK = "work"


class Params(Options):
    """Base of every kind's parameters."""


@dataclass(frozen=True)
class Step:
    """One run of a handler. It may be repeated after a crash, so it must only write under `out`.

    Attributes:
        index, count: which of its stage's steps this is.
        seed: from the job's seed, the stage and the index, so the same on any worker.
        out: an empty folder. Its files join the job's when the handler returns.
        earlier: gives a local folder with the earlier stages' files, or at least those whose
            paths start with the argument.
        progress: reports the fraction of this step that is done, and what it is doing.
    """

    index: int
    count: int
    seed: int
    out: Path
    earlier: Callable[[str], Path]
    progress: OnProgress


@dataclass(frozen=True)
class Stage:
    """`count` steps that can run at once. The next stage starts when they have all finished.

    Attributes:
        handler: "module:function", called as `function(params, step)`. It is a string so that
            only the worker that runs it imports it.
        threads: whether an in-process run may put the steps on threads.
    """

    name: str
    queue: Queue
    handler: str
    count: int = 1
    threads: bool = False

    def run(self, params: BaseModel, step: Step) -> None:
        resolve_name(self.handler)(params, step)

    def seed(self, params: BaseModel, index: int) -> int:
        text = f"{getattr(params, 'seed', 0)}/{self.name}/{index}"
        return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) >> 1


@dataclass(frozen=True)
class Kind:
    """A kind of job. This drives validation, OpenAPI and the command.

    Attributes:
        name: with dots where the command has spaces: "simulate.optics".
        params: its docstring is the help text.
        summary: the schema of the `summary.json` that the last stage writes.
        plan: the stages for given parameters. It can't open the inputs.
        example: arguments for the command's help.
        positional: the parameter that the command takes without a flag.
        more_positional: the list that takes any further arguments without a flag.
    """

    name: str
    params: type[BaseModel]
    summary: type[BaseModel]
    plan: Callable[[Any], list[Stage]]
    example: str
    product: Product = "result"
    positional: str | None = None
    more_positional: str | None = None

    @property
    def measured(self) -> list[str]:
        """The parameters that hold what was measured. The other inputs say how to read it."""
        data = ("file", "measurement", "before", "after", "recording", self.positional, self.more_positional)
        return [name for name in input_markers(self.params) if name in data]

    def stages(self, params: BaseModel) -> list[Stage]:
        return [stage for stage in self.plan(params) if stage.count]


def input_markers(declared: type[BaseModel]) -> dict[str, Input]:
    """The parameters that name files."""
    fields = declared.model_fields.items()
    return {name: item for name, field in fields for item in field.metadata if isinstance(item, Input)}


def given_inputs(declared: type[BaseModel], values: Mapping[str, Any]) -> dict[str, list[str]]:
    """For each parameter, the files and folders that it names. Built-in names are left out."""
    found = {}
    for name, marker in input_markers(declared).items():
        given = value if isinstance(value := values.get(name), list) else [value]
        if named := [item for item in given if item is not None and item not in marker.built_in]:
            found[name] = named
    return found


def input_paths(params: BaseModel) -> tuple[Path, ...]:
    """The inputs that are files or folders on this machine."""
    return paths_among(*given_inputs(type(params), dict(params)).values())


def map_inputs(params: BaseModel, convert: Callable[[str], str]) -> BaseModel:
    """A copy of the parameters with each input replaced by `convert(input)`."""
    changes: dict[str, Any] = {}
    for name, marker in input_markers(type(params)).items():
        if (value := getattr(params, name)) is not None:
            given = value if isinstance(value, list) else [value]
            converted = [item if item in marker.built_in else convert(item) for item in given]
            changes[name] = converted if isinstance(value, list) else converted[0]
    return params.model_copy(update=changes)
