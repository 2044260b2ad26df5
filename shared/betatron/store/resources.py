"""Uploads, datasets, models, lattices and results: each is a folder of files with an id."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from typing import Any

from sqlalchemy import ColumnElement, Engine, Row, Text, bindparam, delete, func, insert, select
from sqlalchemy.exc import IntegrityError, OperationalError

from betatron.errors import ConflictError, InputError, NotFoundError
from betatron.store.contents.artifacts import Artifacts, Stored, StoreError
from betatron.store.contents.trash import discard, undo_discard
from betatron.store.database import Now, Sql, insert_rows
from betatron.store.space import is_full
from betatron.store.tables import FileRow, InputRow, JobRow, ResourceRow, is_id, new_id

MAX_UPLOAD_FILES = 10_000
MAX_UPLOAD_SECONDS = 24 * 3600
# What a job is shown as.
TITLE = func.coalesce(JobRow.name, JobRow.title)
RESOURCE_TITLE = func.coalesce(ResourceRow.name, JobRow.title, ResourceRow.type)
# Each with the kind of the job that made it.
RESOURCES = select(ResourceRow.__table__, RESOURCE_TITLE.label("title"), JobRow.kind).outerjoin_from(
    ResourceRow, JobRow, JobRow.id == ResourceRow.id
)


def under(prefix: Any) -> ColumnElement[bool]:
    """Files whose paths start with `prefix`. LIKE would ignore letter case on SQLite."""
    return func.substr(FileRow.path, 1, func.length(prefix)) == prefix


# Most requests run some of these, and building a statement takes longer than running it.
_BY_ID = RESOURCES.where(ResourceRow.id == bindparam("id"))
_FILES = select(FileRow.path, FileRow.key, FileRow.size, FileRow.sha256, FileRow.parts).where(
    FileRow.owner_id == bindparam("id"), under(bindparam("prefix", type_=Text))
)
_INPUTS = (
    select(InputRow.job_id, ResourceRow.id, ResourceRow.type, ResourceRow.name, ResourceRow.sha256)
    .join(ResourceRow)
    .where(InputRow.job_id.in_(bindparam("ids")))
    .order_by(ResourceRow.id)
)
_USERS = (
    select(InputRow.job_id)
    .where(InputRow.resource_id == bindparam("id"))
    .order_by(InputRow.job_id.desc())
    .limit(100)
)


def add_upload(engine: Engine, artifacts: Artifacts, files: Iterable[tuple[str, Iterable[bytes]]]) -> str:
    """Store one file, or a folder given as files with relative paths, as they arrive. Returns the id."""
    upload_id = new_id()
    with engine.begin() as sql:
        discard(sql, [upload_id], MAX_UPLOAD_SECONDS)  # In case this process dies half way.
    try:
        stored = _store_all(artifacts, upload_id, files)
    except Exception:
        _abandon(engine, artifacts, upload_id)
        raise
    try:
        with engine.begin() as sql:
            if not undo_discard(sql, upload_id):
                raise InputError("the upload took more than a day")
            add_files(sql, upload_id, stored)
            add_resource(sql, upload_id, "upload", stored[0].path.partition("/")[0], None)
    except OperationalError as error:
        if is_full(error):  # After any other failure, the commit may have gone through.
            _abandon(engine, artifacts, upload_id)
        raise
    return upload_id


def _abandon(engine: Engine, artifacts: Artifacts, upload_id: str) -> None:
    """Free an upload's space at once, which needs no write to the database. If the store is away, soon."""
    try:
        artifacts.delete(upload_id)
    except StoreError:
        with engine.begin() as sql:
            discard(sql, [upload_id])


def add_files(sql: Sql, owner_id: str, files: Sequence[Stored]) -> None:
    insert_rows(sql, FileRow, [{"owner_id": owner_id, **file.as_row()} for file in files])


def drop_files(sql: Sql, owner_id: str, which: ColumnElement[bool]) -> None:
    dropped = delete(FileRow).where(FileRow.owner_id == owner_id, which).returning(FileRow.key)
    discard(sql, sql.scalars(dropped).all())


def add_resource(
    sql: Sql, owner_id: str, type: str, name: str | None, summary: dict[str, Any] | None
) -> None:
    """Make an owner's files a resource. Its hash is its only file's, or else that of a `sha256sum` list."""
    files = files_of(sql, owner_id)
    listing = "".join(f"{file.sha256}  {file.path}\n" for file in files)
    sha256 = files[0].sha256 if len(files) == 1 else hashlib.sha256(listing.encode()).hexdigest()
    values = {"name": name, "summary": summary, "size": sum(file.size for file in files), "sha256": sha256}
    sql.execute(insert(ResourceRow).values(created_at=Now()), {"id": owner_id, "type": type, **values})


def remove_resource(sql: Sql, owner_id: str) -> None:
    """Delete a resource, or the files of a job that made none, unless a job has it as input."""
    refusal = "it is an input of other jobs; delete those first"
    if users := users_of(sql, owner_id):
        titles = select(JobRow.id, TITLE).where(JobRow.id.in_(users[:5])).order_by(JobRow.id.desc())
        named = ", ".join(f"“{title}” (job {job_id})" for job_id, title in sql.execute(titles))
        raise ConflictError(f"{refusal}: {named}{' and more' if users[5:] else ''}")
    try:
        sql.execute(delete(ResourceRow).where(ResourceRow.id == owner_id))
    except IntegrityError:
        raise ConflictError(refusal) from None
    sql.execute(delete(FileRow).where(FileRow.owner_id == owner_id))
    discard(sql, [owner_id])


def find_resource(sql: Sql, reference: str, type: str | None = None) -> Row[*tuple[Any, ...]]:
    """By id, or else the newest dataset, model, lattice or result of that name."""
    found = sql.execute(_BY_ID, {"id": reference}).first()
    if found is None:
        named = RESOURCES.where(ResourceRow.name == reference, ResourceRow.type != "upload")
        if type:
            named = named.where(ResourceRow.type == type)
        found = sql.execute(named.order_by(ResourceRow.id.desc()).limit(1)).first()
    if found is None and (job := sql.execute(select(TITLE, JobRow.state).filter_by(id=reference)).first()):
        raise NotFoundError(f"“{job[0]}” has no files, since it is {job.state}")
    if found is None:
        raise unknown(type or "stored resource", reference)
    if type and found.type != type:
        raise NotFoundError(f"that is among the {found.type}s, not the {type}s")
    return found


def unknown(what: str, reference: str) -> NotFoundError:
    """A name is quoted back. An id would tell a person nothing."""
    if is_id(reference):
        return NotFoundError(f"there is no such {what}; it may have been deleted")
    return NotFoundError(f"no {what} has the id or name {reference[:200]!r}")


def files_of(sql: Sql, owner_id: str, prefix: str = "") -> list[Stored]:
    """An owner's files whose paths start with `prefix`. Python sorts them, since SQL collations differ."""
    rows = sql.execute(_FILES, {"id": owner_id, "prefix": prefix}).mappings()
    return sorted(map(Stored.of_row, rows), key=lambda file: file.path)


def inputs_of(sql: Sql, job_ids: Sequence[str]) -> dict[str, list[Any]]:
    """Each job's inputs, as rows of id, type, name and sha256."""
    found = defaultdict(list)
    for row in sql.execute(_INPUTS, {"ids": job_ids}):
        found[row.job_id].append(row)
    return found


def users_of(sql: Sql, resource_id: str) -> Sequence[str]:
    """The newest 100 jobs that have a resource as input."""
    return sql.scalars(_USERS, {"id": resource_id}).all()


def _store_all(
    artifacts: Artifacts, upload_id: str, files: Iterable[tuple[str, Iterable[bytes]]]
) -> list[Stored]:
    stored: dict[PurePosixPath, Stored] = {}
    folders: set[PurePosixPath] = set()
    for name, chunks in files:
        path = _relative_path(name)
        if path in stored or path in folders or any(parent in stored for parent in path.parents):
            raise InputError(f"{name}: the upload has two files or folders of this name")
        if len(stored) == MAX_UPLOAD_FILES:
            raise InputError(f"an upload can have at most {MAX_UPLOAD_FILES:,} files")
        folders.update(path.parents)
        stored[path] = artifacts.put(f"{upload_id}/{len(stored)}", str(path), chunks)
    if not stored:
        raise InputError("the upload has no files")
    artifacts.seal(upload_id)
    return list(stored.values())


def _relative_path(name: str) -> PurePosixPath:
    path = PurePosixPath(name)
    plain = name.isprintable() and "\\" not in name and not path.is_absolute() and ".." not in path.parts
    if not (plain and path.parts):
        raise InputError(f"{name[:200]!r} can't be the name of an uploaded file: give a relative path")
    if (
        len(name.encode()) > 1000
        or len(path.parts) > 20
        or any(len(part.encode()) > 255 for part in path.parts)
    ):
        raise InputError(f"{name[:200]!r} is too long to be the name of an uploaded file")
    return path
