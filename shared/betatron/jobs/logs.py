"""Logs: JSON lines from every process, and each job's own log in SQL."""

import json
import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Engine, insert
from sqlalchemy.exc import SQLAlchemyError

from betatron.store.database import Now, Sql
from betatron.store.tables import LogRow

MAX_ENTRIES = 200  # From one attempt of a step.
_INSERT = insert(LogRow).values(time=Now())
# Added to every line: a process runs one step at a time.
_context: dict[str, Any] = {}


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": super().format(record),
        }
        return json.dumps(line | _context | getattr(record, "fields", {}))


def log_as_json() -> None:
    """To standard error: betatron's own records from INFO up, and everyone's warnings."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("betatron").setLevel(logging.INFO)
    logging.captureWarnings(True)


def note(sql: Sql, job_id: str, message: str, level: str = "info") -> None:
    """Add to a job's log."""
    sql.execute(_INSERT, {"job_id": job_id, "level": level, "message": storable(message)})


def without_install_paths(text: str) -> str:
    """Source files as they are imported, such as "numpy/linalg/_linalg.py", wherever they are installed."""
    folders = sorted(
        {folder.rstrip("/") for folder in sys.path if folder.startswith("/")}, key=len, reverse=True
    )
    return re.sub(rf"(?<![\w./-])(?:{'|'.join(map(re.escape, folders))})/(?=[\w./-]+\.py\b)", "", text)


def storable(text: str, length: int = 8000) -> str:
    """Text may quote a user's file, but PostgreSQL takes no NUL, and UTF-8 no lone surrogate."""
    return text[:length].replace("\0", "\\0").encode(errors="backslashreplace").decode()


@contextmanager
def copied_to_job(engine: Engine, job_id: str, step: str, tidied: Callable[[str], str]) -> Iterator[None]:
    """Inside this block, whatever this process logs also goes, `tidied`, into the job's log."""
    handler = _JobHandler(engine, job_id, step, tidied)
    _context.update(job=job_id, step=step)
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
        _context.clear()


class _JobHandler(logging.Handler):
    def __init__(self, engine: Engine, job_id: str, step: str, tidied: Callable[[str], str]) -> None:
        super().__init__()
        self.engine, self.job_id, self.step, self.tidied = engine, job_id, step, tidied
        self.entries = 0

    def emit(self, record: logging.LogRecord) -> None:
        self.entries += 1
        too_many = self.entries > MAX_ENTRIES and record.levelno < logging.ERROR
        if too_many or record.name.startswith("sqlalchemy"):
            return
        with suppress(SQLAlchemyError), self.engine.begin() as sql:
            note(
                sql, self.job_id, f"{self.step}: {self.tidied(self.format(record))}", record.levelname.lower()
            )
