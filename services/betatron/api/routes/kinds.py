"""/api/v1/kinds: what the console's forms and OpenAPI's examples are made from."""

from functools import cache
from inspect import getdoc
from typing import Any

from apiflask import APIBlueprint
from pydantic import BaseModel, Field

from betatron.api.context import auth
from betatron.jobs.examples import example_folder, example_of, example_params
from betatron.jobs.kind import Kind, Product, input_markers, map_inputs
from betatron.jobs.kinds import all_kinds

routes = APIBlueprint("kinds", __name__, url_prefix="/api/v1/kinds")


class Example(BaseModel):
    params: dict[str, Any]
    needs: dict[str, str] | None = Field(
        description="For each folder that the inputs lie in, the kind whose example makes it. "
        "Null if the example needs files of your own."
    )


class KindDescription(BaseModel):
    name: str
    description: str
    product: Product
    params: dict[str, Any] = Field(description="The JSON schema of its parameters.")
    summary: dict[str, Any] = Field(description="The JSON schema of its summary.")
    inputs: dict[str, list[str]] = Field(
        description="The parameters that name files, each with the built-in names that it also takes."
    )
    measured: list[str] = Field(description="The inputs that a job's name, labels and time describe.")
    example: Example


class KindList(BaseModel):
    items: list[KindDescription]


@routes.get("")
@routes.auth_required(auth)
@routes.output(KindList)
def list_kinds() -> KindList:
    """List the kinds of job, with their parameters."""
    return KindList(items=[_described(kind) for kind in all_kinds().values()])


@cache
def _described(kind: Kind) -> KindDescription:
    return KindDescription(
        name=kind.name,
        description=getdoc(kind.params) or "",
        product=kind.product,
        params=kind.params.model_json_schema(),
        summary=kind.summary.model_json_schema(),
        inputs={name: list(marker.built_in) for name, marker in input_markers(kind.params).items()},
        measured=kind.measured,
        example=Example(params=example_params(kind), needs=_needs(kind)),
    )


def _needs(kind: Kind, waiting: tuple[str, ...] = ()) -> dict[str, str] | None:
    makers = {example_folder(other): other for other in all_kinds().values()}
    folders: list[str] = []

    def note(given: str) -> str:
        folders.append(given.partition("/")[0])
        return given

    map_inputs(example_of(kind), note)
    waiting = (*waiting, kind.name)
    for folder in folders:
        if folder not in makers or makers[folder].name in waiting or _needs(makers[folder], waiting) is None:
            return None
    return {folder: makers[folder].name for folder in folders}
