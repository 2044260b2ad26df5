"""Backing up a running service into a folder, and restoring it.

A backup is an SQLite file and a folder of artifacts, whichever database and store they came from. Stored
files never change, so a later run copies only the new ones. Its database takes the old one's place last, so
an interrupted run leaves the earlier backup whole.
"""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, MetaData, Table, func, insert, inspect, select, text

from betatron.errors import BetatronError, ConflictError, InputError, NotFoundError
from betatron.store.contents.artifacts import Artifacts, FolderArtifacts, Stored, concurrently
from betatron.store.database import briefly_connected, sqlite_url
from betatron.store.schema import migrate, revision_of

DATABASE, ARTIFACTS = "backup.db", "artifacts"
_MARK = ".betatron-backup"  # It says that a folder is ours, and is locked during a run.
_SNAPSHOTS = 3  # A file that is deleted during a run calls for a new snapshot.


@dataclass(frozen=True)
class Copied:
    """What a backup holds. `new_bytes` had to be copied, and the `missing` files weren't in the store."""

    jobs: int
    files: int
    new_bytes: int
    missing: list[str]


def back_up(engine: Engine, artifacts: Artifacts, folder: Path) -> Copied:
    """Make `folder` a backup, or bring an earlier one there up to date."""
    if revision_of(engine) is None:
        raise InputError("the database has no tables, so there is nothing to back up")
    if folder.exists() and not (folder / _MARK).exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder}: holds something other than a backup; name a new folder")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    copies, snapshot = FolderArtifacts(folder / ARTIFACTS), folder / "next.db"
    with _locked(folder):
        earlier = _Contents.of(folder / DATABASE)
        held, new_bytes, missing = set(earlier.files), 0, list[Stored]()
        for _ in range(_SNAPSHOTS):
            _take_snapshot(engine, snapshot)
            contents = _Contents.of(snapshot)
            if earlier.ids and not earlier.ids & contents.ids:
                snapshot.unlink()
                raise ConflictError(f"{folder}: holds a backup of other data; name a new folder")
            new = [file for key, file in contents.files.items() if key not in held or not copies.holds(file)]
            missed_before, missing = missing, _copy_files(artifacts, copies, new)
            held |= {file.key for file in new}
            new_bytes += sum(file.size for file in set(new) - set(missing))
            if set(missing) <= set(missed_before):
                break
        with snapshot.open("rb") as written:
            os.fsync(written.fileno())
        snapshot.replace(folder / DATABASE)
        FolderArtifacts(folder).seal("")
        for key in held - contents.files.keys():
            copies.delete(key)
    return Copied(contents.jobs, len(contents.files), new_bytes, [file.path for file in missing])


def restore(folder: Path, engine: Engine, artifacts: Artifacts) -> Copied:
    """Fill an empty database and a store from a backup, which may be of an earlier release."""
    migrate(engine)
    with engine.connect() as sql:
        if any(sql.scalar(select(1).select_from(table).limit(1)) for table in _tables(sql)):
            raise ConflictError("the database is in use; restore into a new data folder or an empty database")
    with _locked(folder), tempfile.TemporaryDirectory() as scratch:
        upgraded = Path(shutil.copyfile(folder / DATABASE, Path(scratch, DATABASE)))
        contents = _Contents.of(upgraded)
        # The files first: until the rows are committed, the database is empty and this can be repeated.
        files = list(contents.files.values())
        missing = _copy_files(FolderArtifacts(folder / ARTIFACTS), artifacts, files)
        with briefly_connected(sqlite_url(upgraded)) as source:
            migrate(source)
            copy_rows(source, engine)
    copied = sum(file.size for file in set(files) - set(missing))
    return Copied(contents.jobs, len(files), copied, [file.path for file in missing])


@dataclass(frozen=True)
class _Contents:
    """What a snapshot of any release names: its stored files by key, and the ids of all that it holds."""

    files: dict[str, Stored]
    ids: set[str]
    jobs: int

    @classmethod
    def of(cls, database: Path) -> "_Contents":
        if not database.exists():
            return cls({}, set(), 0)
        with briefly_connected(sqlite_url(database), read_only=True) as engine, engine.connect() as sql:
            tables = {table.name: table for table in _tables(sql)}
            rows = sql.execute(select(tables["files"])).mappings()
            files = [Stored.of_row({"parts": None, **row}) for row in rows]
            jobs, *others = (
                set(sql.scalars(select(tables[name].c.id))) for name in ("jobs", "resources", "streams")
            )
        return cls(
            {part.key: part for file in files for part in file.pieces()}, jobs.union(*others), len(jobs)
        )


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    if not (folder / _MARK).exists():
        (folder / _MARK).touch()
    with (folder / _MARK).open() as mark:
        try:
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConflictError(f"{folder}: another backup or restore is using this folder") from None
        yield


def _take_snapshot(engine: Engine, file: Path) -> None:
    """All tables as they are at one instant, in a single SQLite file."""
    for leftover in file.parent.glob(f"{file.name}*"):
        leftover.unlink()
    if engine.name == "sqlite":
        with engine.connect() as sql:
            sql.exec_driver_sql("VACUUM INTO ?", (str(file),))
        return
    with briefly_connected(sqlite_url(file)) as copy:
        migrate(copy, revision_of(engine) or "head")
        copy_rows(engine, copy)
        with copy.connect() as sql:
            sql.exec_driver_sql("PRAGMA journal_mode=DELETE").all()


def _tables(sql: Connection) -> list[Table]:
    """As the database has them, whatever its release, and each after those that it refers to."""
    found = MetaData()
    found.reflect(sql)
    return [table for table in found.sorted_tables if table.name != "alembic_version"]


def copy_rows(source: Engine, target: Engine) -> None:
    """From one instant of `source`, in one transaction of `target`. Both have the same release's tables."""
    with source.connect() as reading, target.begin() as writing:
        if source.name == "postgresql":
            reading.execution_options(isolation_level="REPEATABLE READ")
        for sql in (reading, writing):
            if sql.dialect.name == "postgresql":
                sql.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
        # Other programs' tables may share a PostgreSQL database.
        shared = set(inspect(reading).get_table_names())
        for table in (table for table in _tables(writing) if table.name in shared):
            rows: Any = reading.execute(select(table).execution_options(yield_per=5000))
            for batch in rows.mappings().partitions():
                writing.execute(insert(table), batch)
            if target.name == "postgresql" and (serial := table.autoincrement_column) is not None:
                sequence = func.pg_get_serial_sequence(table.name, serial.name)
                writing.execute(select(func.setval(sequence, func.max(serial))))


def _copy_files(source: Artifacts, target: Artifacts, files: list[Stored]) -> list[Stored]:
    """Copy files, and check each against its SHA-256. Returns those that `source` doesn't have."""

    def copy(file: Stored) -> bool:
        try:
            arrived = target.put(file.key, file.path, source.read(file))
        except NotFoundError:
            target.delete(file.key)
            return False
        if arrived.sha256 != file.sha256:
            target.delete(file.key)
            raise BetatronError(f"{file.path} is damaged where it is stored, under the key {file.key}")
        return True

    found = dict(zip(files, concurrently(copy, zip(files)), strict=True))
    for folder in {file.key.rpartition("/")[0] for file in files if found[file]}:
        target.seal(folder)
    return [file for file in files if not found[file]]
