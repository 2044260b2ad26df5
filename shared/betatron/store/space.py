"""Disk space: noticing that it runs out, keeping enough to delete with, and giving it back.

A delete must write to the database before it frees anything. So the artifact store leaves some of its disk
free. In case another program fills that too, a file beside an SQLite database holds space to fall back on.
"""

import os
import shutil
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Engine, exc

T = TypeVar("T")

HEADROOM_BYTES = 64 << 20
RESERVE_BYTES = 8 << 20
_SMALL_DISK_SHARE = 16  # Neither takes more than one part in this many of a disk.
_PAGES_A_STEP = 256


def room_in(folder: Path) -> int:
    """How many bytes may still be stored there. Negative when the headroom is being used."""
    disk = shutil.disk_usage(next(one for one in (folder, *folder.parents) if one.exists()))
    return disk.free - min(HEADROOM_BYTES, disk.total // _SMALL_DISK_SHARE)


def is_full(error: BaseException) -> bool:
    """Whether a statement failed for lack of disk space."""
    cause = getattr(error, "orig", error)
    on_sqlite = getattr(cause, "sqlite_errorname", None) in ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")
    return on_sqlite or getattr(cause, "sqlstate", None) == "53100"


def database_file(engine: Engine) -> Path | None:
    return Path(engine.url.database or "").absolute() if engine.name == "sqlite" else None


def keep_reserve(engine: Engine) -> None:
    """Make the reserve, if it is missing and there is plenty of room."""
    if (file := database_file(engine)) and not _reserve(file).exists():
        size = min(RESERVE_BYTES, shutil.disk_usage(file.parent).total // _SMALL_DISK_SHARE)
        if room_in(file.parent) > 2 * size:
            _reserve(file).write_bytes(os.urandom(size))  # Zeros would take no space on a compressing disk.


def release_reserve(file: Path) -> None:
    _reserve(file).unlink(missing_ok=True)


def even_if_full(engine: Engine, delete: Callable[[], T]) -> T:
    """Run a transaction that leads to free space. If the disk is full, run it again on the reserve."""
    try:
        return delete()
    except exc.OperationalError as error:
        if not (is_full(error) and (file := database_file(engine))):
            raise
    release_reserve(file)
    return delete()


def allow_shrinking(engine: Engine) -> None:
    """Let an SQLite file give back its free pages. An earlier release's is rewritten for this, once."""
    if engine.name == "sqlite":
        # Without the room for that, it stays as it is, and reuses its free pages.
        with engine.connect() as sql, suppress(sqlite3.OperationalError):
            if not sql.exec_driver_sql("PRAGMA auto_vacuum").scalar():
                sql.connection.cursor().executescript("PRAGMA auto_vacuum=INCREMENTAL; VACUUM")


def shrink_a_little(engine: Engine) -> bool:
    """Give a megabyte of an SQLite file's free pages back to the disk. False if there is no more to give."""
    if engine.name != "sqlite":
        return False
    with engine.connect() as sql:
        free, may_shrink = (
            sql.exec_driver_sql(f"PRAGMA {name}").scalar_one() for name in ("freelist_count", "auto_vacuum")
        )
        if free < _PAGES_A_STEP or not may_shrink:
            return False
        # As a script, since the driver would otherwise free one page. The checkpoint shortens the file.
        script = f"PRAGMA incremental_vacuum({_PAGES_A_STEP}); PRAGMA wal_checkpoint(PASSIVE)"
        sql.connection.cursor().executescript(script)
    return True


def _reserve(file: Path) -> Path:
    return file.with_name(f"{file.name}-reserve")
