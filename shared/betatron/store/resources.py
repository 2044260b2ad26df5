"""Uploads, datasets, models, lattices and results: each is a folder of files with an id."""

from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from sqlalchemy import select
from sqlalchemy.orm import Session

from betatron.errors import InputError, NotFoundError
from betatron.store.artifacts import Artifacts
from betatron.store.database import Now
from betatron.store.tables import FileRow, ResourceRow, new_id


def add_upload(session: Session, artifacts: Artifacts, files: Sequence[tuple[str, IO[bytes]]]) -> ResourceRow:
    """Store one file, or a folder given as files with relative paths."""
    paths = [_relative_path(name) for name, _ in files]
    folders = {parent for path in paths for parent in path.parents}
    if len(set(paths)) < len(paths) or folders.intersection(paths):
        raise InputError("two files in the upload have the same name")
    upload = ResourceRow(id=new_id(), type="upload", name=paths[0].parts[0], created_at=Now())
    stored = [artifacts.put(upload.id, str(path), file[1]) for path, file in zip(paths, files, strict=True)]
    session.add_all([upload, *stored])
    return upload


def find_resource(session: Session, reference: str) -> ResourceRow:
    """By id, or else the newest dataset, model, lattice or result of that name."""
    named = select(ResourceRow).where(ResourceRow.name == reference, ResourceRow.type != "upload")
    found = session.get(ResourceRow, reference) or session.scalar(
        named.order_by(ResourceRow.id.desc()).limit(1)
    )
    if found is None:
        raise NotFoundError(f"nothing is stored under the id or name {reference!r}")
    return found


def files_of(session: Session, owner_id: str) -> Sequence[FileRow]:
    return session.scalars(select(FileRow).where(FileRow.owner_id == owner_id).order_by(FileRow.path)).all()


def entry_point(resource: ResourceRow, files: Iterable[FileRow], folder: Path) -> Path:
    """What a job is given for a resource fetched into `folder`: an upload is its one file or folder."""
    entries = {file.path.partition("/")[0] for file in files}
    return folder / entries.pop() if resource.type == "upload" and len(entries) == 1 else folder


def _relative_path(name: str) -> PurePosixPath:
    path = PurePosixPath(name)
    too_long = len(name) > 1000 or any(len(part.encode()) > 255 for part in path.parts)
    if not path.parts or path.is_absolute() or ".." in path.parts or not name.isprintable() or too_long:
        raise InputError(f"{name!r} can't be the name of an uploaded file: give a relative path")
    return path
