"""A submitted job's inputs: pinning them to ids, and saying what they are in the user's own names."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from betatron.errors import InputError, NotFoundError
from betatron.jobs.kind import Kind, given_inputs, input_markers
from betatron.jobs.views import JobInput
from betatron.store.contents.artifacts import Stored
from betatron.store.database import Sql
from betatron.store.resources import files_of, find_resource


def pinned(sql: Sql, reference: str) -> str:
    """An input with its name replaced by an id, so that the job means the same later."""
    head, slash, inside = reference.partition("/")
    unknown = InputError(f"{reference[:200]!r} is not an upload or a stored result; upload the file first")
    if not reference.isprintable() or ".." in inside.split("/") or inside.startswith("/"):
        raise unknown
    try:
        resource = find_resource(sql, head)
    except NotFoundError:
        raise unknown from None
    return resource.id + slash + inside


def root_of(type: str, paths: Sequence[str]) -> str:
    """The path that a resource's id stands for: an upload is its one file or folder."""
    entries = {path.partition("/")[0] for path in paths}
    return entries.pop() if type == "upload" and len(entries) == 1 else ""


def name_of(resource: Any, inside: str = "") -> str:
    """As "b1", or "fills/fill0.npy". A product without a name goes by its job's kind."""
    return f"{resource.name or resource.kind}/{inside}".rstrip("/")


def fingerprint_of(files: Sequence[Stored], path: str) -> str:
    """A hash of the file at `path`, or of the folder's files, whatever it is called and wherever it lies."""
    listing = []
    for file in files:
        if file.path == path:
            return file.sha256
        if file.path.startswith(f"{path}/") or not path:
            listing.append(f"{file.sha256}  {file.path.removeprefix(f'{path}/')}\n")
    return hashlib.sha256("".join(listing).encode()).hexdigest()


def described_inputs(sql: Sql, kind: Kind, params: Mapping[str, Any]) -> dict[str, list[JobInput]]:
    @cache
    def stored(resource_id: str) -> tuple[Any, list[Stored], str]:
        resource, files = find_resource(sql, resource_id), files_of(sql, resource_id)
        return resource, files, root_of(resource.type, [file.path for file in files])

    def described(reference: str) -> JobInput:
        head, _, inside = reference.partition("/")
        resource, files, root = stored(head)
        path = f"{root}/{inside}".strip("/")
        name, fingerprint = name_of(resource, inside), fingerprint_of(files, path)
        return JobInput(
            reference=reference, name=name, fingerprint=fingerprint, created_at=resource.created_at
        )

    return {name: list(map(described, given)) for name, given in given_inputs(kind.params, params).items()}


def measured(kind: Kind, params: Mapping[str, Any]) -> dict[str, list[str]]:
    """The inputs that a job's name, labels and date describe."""
    given = given_inputs(kind.params, params).items()
    return {name: references for name, references in given if name in kind.measured}


def title_of(sql: Sql, kind: Kind, params: Mapping[str, Any]) -> str:
    """As "Magnets b1, b2 with model_b1, model_b2"."""
    data, means, is_data = list[str](), list[str](), measured(kind, params)
    given = given_inputs(kind.params, params)
    for name in input_markers(kind.params):
        parts = [reference.partition("/") for reference in given.get(name, [])]
        names = [name_of(find_resource(sql, head), inside) for head, _, inside in parts]
        if not names and kind.params.model_fields[name].is_required():  # A built-in ring.
            names = params[name] if isinstance(params[name], list) else [params[name]]
        (data if name in is_data else means).extend(names)
    subject = " with ".join(", ".join(names) for names in (data, means) if names)
    return f"{kind.name.replace('.', ' ').capitalize()} {subject}".strip()[:200]
