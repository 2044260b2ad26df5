"""/api/v1/uploads, datasets, models, lattices and results"""

from collections import deque
from functools import partial
from pathlib import PurePosixPath
from typing import Any, get_args

from apiflask import APIBlueprint
from flask import Response, request
from sqlalchemy.exc import OperationalError

from betatron.api.context import auth, backend
from betatron.api.downloads import attachment, zipped
from betatron.api.multipart import uploaded_files
from betatron.api.search import ResourceQuery, described_resources, find_resources
from betatron.errors import InputError, NotFoundError
from betatron.jobs import lifecycle
from betatron.jobs.views import Parent, Resource, ResourcePage, ResourceType, StoredFile
from betatron.store import resources
from betatron.store.contents.artifacts import Stored, StoreError, StoreFullError, chunks_of
from betatron.store.space import even_if_full

routes = APIBlueprint("resources", __name__, url_prefix="/api/v1")
_BYTES: Any = {"type": "string", "format": "binary"}


@routes.post("/uploads")
@routes.auth_required(auth)
@routes.output(Resource, status_code=201)
def upload() -> Resource:
    """Upload a file, or a folder as several `file` parts whose filenames are relative paths."""
    request.max_content_length = backend().settings.max_upload_bytes
    try:
        if request.max_content_length >= (request.content_length or 0) > backend().artifacts.room():
            raise StoreFullError
        upload_id = resources.add_upload(backend().engine, backend().artifacts, uploaded_files())
    except (StoreError, OperationalError):
        # A browser reads no answer before it has sent all of its request.
        deque(chunks_of(request.stream), maxlen=0)
        raise
    return _described("upload", upload_id)


def _add_routes(type: str) -> None:
    def route(method: str, rule: str, action: str, summary: str) -> Any:
        def add(view: Any) -> None:
            view = routes.doc(summary=summary, tags=[f"{type.title()}s"])(routes.auth_required(auth)(view))
            routes.route(f"/{type}s{rule}", methods=[method], endpoint=f"{action}_{type}")(view)

        return add

    @route("GET", "", "list", f"Find {type}s.")
    @routes.input(ResourceQuery, location="query")
    @routes.output(ResourcePage)
    def list_all(query_data: ResourceQuery) -> ResourcePage:
        with backend().autocommit.connect() as sql:
            return find_resources(sql, type, query_data)

    @route("GET", "/<reference>", "show", f"Show one {type}, with its files and lineage.")
    @routes.output(Resource)
    def show(reference: str) -> Resource:
        return _described(type, reference)

    @route("DELETE", "/<reference>", "delete", f"Delete one {type} by its id, unless a job read it.")
    @routes.output({}, status_code=204)
    def delete(reference: str) -> str:
        even_if_full(backend().engine, partial(_delete, type, reference))
        return ""

    @route("GET", "/<reference>/files/<path:path>", "download", "Download one file.")
    @routes.output(_BYTES, content_type="application/octet-stream", schema_name="File")
    def download(reference: str, path: str) -> Response:
        files = [file for file in _files(type, reference, path) if file.path == path]
        if not files:
            raise NotFoundError(f"the {type} has no file {path!r}")
        response = attachment(backend().artifacts.read(files[0]), PurePosixPath(path).name)
        response.content_length = files[0].size
        return response

    @route("GET", "/<reference>/archive", "archive", "Download every file, as a zip archive.")
    @routes.output(_BYTES, content_type="application/zip", schema_name="File")
    def archive(reference: str) -> Response:
        chunks = zipped(backend().artifacts, _files(type, reference))
        return attachment(chunks, f"{reference}.zip", "application/zip")


for _type in get_args(ResourceType):
    _add_routes(_type)


def _described(type: str, reference: str) -> Resource:
    with backend().autocommit.connect() as sql:
        (found,) = described_resources(sql, [resources.find_resource(sql, reference, type)])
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
