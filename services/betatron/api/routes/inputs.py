"""/api/v1/inputs: what is stored and fits a job's parameter, down to the files inside results."""

import re
from collections.abc import Iterator
from typing import Any

from apiflask import APIBlueprint
from pydantic import Field
from sqlalchemy import Connection

from betatron.api.context import auth, backend
from betatron.api.queries import PageQuery, SearchQuery, page
from betatron.api.search import KIND_OR_UPLOAD, resource_filters
from betatron.errors import InputError
from betatron.jobs.inputs import fingerprint_of, name_of, root_of
from betatron.jobs.kind import input_markers
from betatron.jobs.kinds import get_kind
from betatron.jobs.views import Name, StoredInput, StoredInputPage
from betatron.store.labels import labels_of
from betatron.store.resources import RESOURCES, files_of
from betatron.store.tables import ResourceRow

routes = APIBlueprint("inputs", __name__, url_prefix="/api/v1/inputs")

MAX_SCANNED = 1000  # Resources looked into for one page.
MAX_INSIDE = 200  # Choices from one resource.


def _files(*endings: str) -> str:
    return rf"(.*(?:{'|'.join(endings)}))"


def _folders_with(*names: str) -> str:
    return rf"(?:(.*)/)?(?:{'|'.join(names)})"


_WHOLE, _ANY_FILE = "().*", "(.*)"
_ARCHIVES = _files(r"\.zip", r"\.tar", r"\.tgz", r"\.tar\.\w+")
_TABLES = _files(r"\.tfs", r"\.dat", r"\.out", r"\.txt", r"\.csv", r"\.gz")
_RECORDINGS = rf"(?!.*\.(?:tfs|out|madx|seq|str|toml|json|html)$){_ANY_FILE}"
_PHASES = _folders_with(r"[^/]*phase[^/]*x[^/]*")
_OWN_PRODUCT = {"upload": [_folders_with(r"summary\.json")]}
_RECORDING = {
    "upload": [_RECORDINGS],
    "example": [_files(r"\.npy", r"\.h5")],
    "simulate.beam": [_files(r"\.npy")],
}
_TUNE_MODEL = {"train.network": [_WHOLE], "train.refined": [_WHOLE]} | _OWN_PRODUCT
_OPTICS_MODEL = {"train.ridge": [_WHOLE], "train.autoencoder": [_WHOLE]} | _OWN_PRODUCT
_RING = [_folders_with(r"lattice\.toml", r"twiss[^/]*"), r"([^/]*\.(?:tfs|dat|madx|seq|gz))", _ARCHIVES]
_KICKS = [_RECORDINGS, _folders_with(r"[^/]*\.sdds")]
_MEASUREMENT = {
    "upload": [_PHASES, _ARCHIVES, _KICKS[1]],
    "example": [_PHASES, _KICKS[1]],
    "kicks": [_PHASES],
}

# For a parameter, or one kind's: the makers of what fits it, each with patterns for the paths of its files.
# A pattern's group is the file or the folder to offer.
_FITTING: dict[str, dict[str, list[str]]] = {
    "file": _RECORDING,
    "recording": _RECORDING,
    "kicks file": {"upload": _KICKS, "example": [_folders_with(r"[^/]*\.sdds")]},
    "truth": {"upload": [_TABLES], "example": [_files(r"truth\.csv")], "simulate.beam": [_files(r"\.csv")]},
    "tune method": _TUNE_MODEL,
    "evaluate.tune model": _TUNE_MODEL,
    "train.network dataset": {"simulate.spectra": [_WHOLE], "train.refined": ["(dataset)/.*"]} | _OWN_PRODUCT,
    "model": {
        "upload": _RING,
        "register.lattice": [_WHOLE],
        "example": [_folders_with(r"lattice\.toml"), _files(r"model[^/]*\.tfs")],
        "magnets": [_files(r"twiss_elements\.tfs")],
    },
    "measurement": _MEASUREMENT,
    "before": _MEASUREMENT,
    "after": _MEASUREMENT,
    "dataset": {"simulate.optics": [_WHOLE]} | _OWN_PRODUCT,
    "method": _OPTICS_MODEL,
    "magnets method": {"train.ridge": [_WHOLE]} | _OWN_PRODUCT,
    "fill": {"train.autoencoder": [_WHOLE]} | _OWN_PRODUCT,
    "applied": {
        "upload": [_files(r"\.madx", r"\.tfs", r"\.str")],
        "magnets": [r"(correction\d*/.*_correct\.madx)"],
    },
    "circuits": {"upload": [_files(r"\.json"), _TABLES]},
    "prior": {"upload": [_TABLES]},
    "kmod": {"upload": [_TABLES, _folders_with(r"[^/]*(?:kmod|lsa_results|results)[^/]*")]},
    "errors": {"upload": [_files(r"\.toml")]},
}
_EVERYTHING = [_WHOLE, _folders_with("[^/]*"), _ANY_FILE]


class InputQuery(PageQuery, SearchQuery):
    kind: Name | None = Field(None, description="With `param`: only what fits that parameter of this kind.")
    param: Name | None = None


@routes.get("")
@routes.auth_required(auth)
@routes.input(InputQuery, location="query")
@routes.output(StoredInputPage)
def list_inputs(query_data: InputQuery) -> StoredInputPage:
    """Find stored files and folders that a job can take, newest first.

    `limit` counts uploads and products, each of which may give several.
    """
    fitting = _fitting(query_data.kind, query_data.param)
    chosen = RESOURCES.where(*resource_filters(query_data.q)).order_by(ResourceRow.id.desc())
    if fitting:
        chosen = chosen.where(KIND_OR_UPLOAD.in_(fitting))
    if query_data.cursor:
        chosen = chosen.where(ResourceRow.id < query_data.cursor)
    items, giving = list[StoredInput](), 0
    with backend().autocommit.connect() as sql:
        resources = sql.execute(chosen.limit(MAX_SCANNED + 1)).all()
        looked_at = 0
        for resource in resources[:MAX_SCANNED]:
            patterns = fitting[resource.kind or "upload"] if fitting else _EVERYTHING
            choices = _narrowed(list(_choices(sql, resource, patterns)), query_data.q)[:MAX_INSIDE]
            items, giving, looked_at = items + choices, giving + bool(choices), looked_at + 1
            if giving == query_data.limit:
                break
    return StoredInputPage(
        items=items, next_cursor=page(resources, looked_at, lambda row: row.id)["next_cursor"]
    )


def _fitting(kind: str | None, param: str | None) -> dict[str, list[str]] | None:
    """None where anything may fit."""
    if kind is None and param is None:
        return None
    if param not in (taken := input_markers(get_kind(kind or "").params)):
        raise InputError(f"param: give one that names files: {', '.join(taken) or 'this kind has none'}")
    return _FITTING.get(f"{kind} {param}") or _FITTING.get(param or "")


def _choices(sql: Connection, resource: Any, patterns: list[str]) -> Iterator[StoredInput]:
    files = files_of(sql, resource.id)
    root = root_of(resource.type, [file.path for file in files])
    matches = (re.fullmatch(pattern, file.path, re.IGNORECASE) for pattern in patterns for file in files)
    paths = sorted({match[1] or root for match in matches if match})
    tags, labels = labels_of(sql, [resource.id])[resource.id]
    by_path = {file.path: [file] for file in files}
    for path in paths:
        inside = path.removeprefix(root).strip("/")
        own = by_path.get(path) or [file for file in files if not path or file.path.startswith(f"{path}/")]
        yield StoredInput(
            reference=f"{resource.id}/{inside}".rstrip("/"),
            name=name_of(resource, inside),
            fingerprint=fingerprint_of(own, path),
            size=sum(file.size for file in own),
            tags=tags,
            labels=labels,
            **{name: getattr(resource, name) for name in ("type", "kind", "title", "created_at")},
        )


def _narrowed(choices: list[StoredInput], search: str | None) -> list[StoredInput]:
    """Of one resource's choices, those whose names hold the most of the search's words."""
    words = (search or "").lower().replace(",", " ").split()
    scores = [sum(word in choice.name.lower() for word in words) for choice in choices]
    best = max(scores, default=0)
    return [choice for choice, score in zip(choices, scores, strict=True) if score == best]
