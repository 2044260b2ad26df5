"""/api/v1/uploads, datasets, models, lattices and results"""

from pathlib import PurePosixPath
from urllib.parse import quote

from apiflask import APIBlueprint
from flask import Response, request
from sqlalchemy.orm import Session

from betatron.api.context import auth, backend
from betatron.api.paging import PageQuery, page
from betatron.errors import InputError, NotFoundError
from betatron.jobs.views import Resource, ResourcePage, StoredFile
from betatron.store.resources import add_upload, files_of, find_resource
from betatron.store.tables import FileRow, ResourceRow

routes = APIBlueprint("resources", __name__, url_prefix="/api/v1")
COLLECTION = "/<any(uploads, datasets, models, lattices, results):collection>"


@routes.post("/uploads")
@routes.auth_required(auth)
@routes.output(Resource, status_code=201)
def upload() -> Resource:
    """Upload a file, or a folder as several `file` parts named by their relative paths."""
    files = [(part.filename or "", part.stream) for part in request.files.getlist("file")]
    if not files:
        raise InputError("send the files as multipart/form-data parts named 'file'")
    with backend().sessions.begin() as session:
        return _described(session, add_upload(session, backend().artifacts, files))


@routes.get(COLLECTION)
@routes.auth_required(auth)
@routes.input(PageQuery, location="query")
@routes.output(ResourcePage)
def list_resources(collection: str, query_data: PageQuery) -> ResourcePage:
    with backend().sessions() as session:
        return ResourcePage(**page(session, ResourceRow, query_data, type=collection.removesuffix("s")))


@routes.get(f"{COLLECTION}/<reference>")
@routes.auth_required(auth)
@routes.output(Resource)
def show_resource(collection: str, reference: str) -> Resource:
    with backend().sessions() as session:
        return _described(session, _find(session, collection, reference))


@routes.get(f"{COLLECTION}/<reference>/files/<path:path>")
@routes.auth_required(auth)
def download_file(collection: str, reference: str, path: str) -> Response:
    with backend().sessions() as session:
        file = session.get(FileRow, (_find(session, collection, reference).id, path))
    if file is None:
        raise NotFoundError(f"{reference} has no file {path!r}")
    # Always a download: an uploaded page must not run under this origin.
    headers = {
        "Content-Length": str(file.size),
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(PurePosixPath(path).name)}",
        "X-Content-Type-Options": "nosniff",
    }
    return Response(
        backend().artifacts.stream(file.key), mimetype="application/octet-stream", headers=headers
    )


def _find(session: Session, collection: str, reference: str) -> ResourceRow:
    resource = find_resource(session, reference)
    if f"{resource.type}s" != collection:
        raise NotFoundError(f"{reference} is under /{resource.type}s")
    return resource


def _described(session: Session, row: ResourceRow) -> Resource:
    files = [StoredFile.model_validate(file) for file in files_of(session, row.id)]
    return Resource.model_validate(row).model_copy(update={"files": files})
