"""/api/v1/uploads, datasets, models, lattices and results"""

import zipfile
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import PurePosixPath
from typing import Any, get_args
from urllib.parse import quote

from apiflask import APIBlueprint
from flask import Response, request
from sqlalchemy import select

from betatron.api.context import auth, backend
from betatron.api.multipart import uploaded_files
from betatron.api.queries import PageQuery, page
from betatron.errors import InputError, NotFoundError
from betatron.jobs import lifecycle
from betatron.jobs.views import Name, Parent, Resource, ResourcePage, ResourceType, StoredFile
from betatron.store import resources
from betatron.store.artifacts import Artifacts, Stored
from betatron.store.tables import ResourceRow

routes = APIBlueprint("resources", __name__, url_prefix="/api/v1")
_BYTES: Any = {"type": "string", "format": "binary"}


class ResourceQuery(PageQuery):
    name: Name | None = None


@routes.post("/uploads")
@routes.auth_required(auth)
@routes.output(Resource, status_code=201)
def upload() -> Resource:
    """Upload a file, or a folder as several `file` parts whose filenames are relative paths."""
    request.max_content_length = backend().settings.max_upload_bytes
    return _described("upload", resources.add_upload(backend().engine, backend().artifacts, uploaded_files()))


def attachment(chunks: Iterator[bytes], name: str, mimetype: str = "application/octet-stream") -> Response:
    """Always a download: an uploaded page must not run under this origin."""
    first = list(islice(chunks, 1))  # A store that fails does so now, while the status can still say it.
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
        "X-Content-Type-Options": "nosniff",
    }
    return Response(chain(first, chunks), mimetype=mimetype, headers=headers)


def _add_routes(type: str) -> None:
    def route(method: str, rule: str, action: str, summary: str) -> Any:
        def add(view: Any) -> None:
            view = routes.doc(summary=summary, tags=[f"{type.title()}s"])(routes.auth_required(auth)(view))
            routes.route(f"/{type}s{rule}", methods=[method], endpoint=f"{action}_{type}")(view)

        return add

    @route("GET", "", "list", f"List {type}s, newest first.")
    @routes.input(ResourceQuery, location="query")
    @routes.output(ResourcePage)
    def list_all(query_data: ResourceQuery) -> ResourcePage:
        chosen = select(ResourceRow).filter_by(type=type).order_by(ResourceRow.id.desc())
        if query_data.name:
            chosen = chosen.filter_by(name=query_data.name)
        if query_data.cursor:
            chosen = chosen.where(ResourceRow.id < query_data.cursor)
        with backend().sessions() as session:
            rows = session.scalars(chosen.limit(query_data.limit + 1)).all()
        return ResourcePage(**page(rows, query_data.limit, lambda row: row.id))

    @route("GET", "/<reference>", "show", f"Show one {type}, with its files and lineage.")
    @routes.output(Resource)
    def show(reference: str) -> Resource:
        return _described(type, reference)

    @route("DELETE", "/<reference>", "delete", f"Delete one {type} by its id, unless a job read it.")
    @routes.output({}, status_code=204)
    def delete(reference: str) -> str:
        _delete(type, reference)
        return ""

    @route("GET", "/<reference>/files/<path:path>", "download", "Download one file.")
    @routes.output(_BYTES, content_type="application/octet-stream", schema_name="File")
    def download(reference: str, path: str) -> Response:
        files = [file for file in _files(type, reference, path) if file.path == path]
        if not files:
            raise NotFoundError(f"{reference} has no file {path!r}")
        response = attachment(backend().artifacts.read(files[0]), PurePosixPath(path).name)
        response.content_length = files[0].size
        return response

    @route("GET", "/<reference>/archive", "archive", "Download every file, as a zip archive.")
    @routes.output(_BYTES, content_type="application/zip", schema_name="File")
    def archive(reference: str) -> Response:
        chunks = _zipped(backend().artifacts, _files(type, reference))
        return attachment(chunks, f"{reference}.zip", "application/zip")


for _type in get_args(ResourceType):
    _add_routes(_type)


def _described(type: str, reference: str) -> Resource:
    with backend().autocommit.connect() as sql:
        found = Resource.model_validate(resources.find_resource(sql, reference, type))
        found.files = [StoredFile.model_validate(file) for file in resources.files_of(sql, found.id)]
        found.parents = [Parent.model_validate(row) for row in resources.inputs_of(sql, [found.id])[found.id]]
        found.used_by = list(resources.users_of(sql, found.id))
    return found


def _files(type: str, reference: str, prefix: str = "") -> list[Stored]:
    with backend().autocommit.connect() as sql:
        return resources.files_of(sql, resources.find_resource(sql, reference, type).id, prefix)


def _delete(type: str, reference: str) -> None:
    with backend().sessions.begin() as session:
        # By name, a repeated request would go on to delete the next newest.
        if (found := resources.find_resource(session, reference, type).id) != reference:
            raise InputError(f"delete by id: the newest {type} named {reference!r} is {found}")
        if type == "upload":
            resources.remove_resource(session, reference)
    if type != "upload":
        lifecycle.remove(backend(), reference)


class _Outbox(list[bytes]):
    """A file that can only be appended to, which makes `zipfile` write a stream."""

    def write(self, data: bytes) -> int:
        self.append(bytes(data))
        return len(data)

    def flush(self) -> None:
        pass

    def take(self) -> bytes:
        data, self[:] = b"".join(self), []
        return data


def _zipped(artifacts: Artifacts, files: Sequence[Stored]) -> Iterator[bytes]:
    outbox: Any = _Outbox()
    with zipfile.ZipFile(outbox, "w") as archive:
        for file in files:
            entry = zipfile.ZipInfo(file.path)
            entry.file_size = file.size
            with archive.open(entry, "w") as member:
                for chunk in artifacts.read(file):
                    member.write(chunk)
                    yield outbox.take()
    yield outbox.take()
