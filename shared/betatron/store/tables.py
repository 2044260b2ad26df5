"""The SQL schema. A change here needs a migration. Times are seconds since 1970, by the database's clock."""

import secrets
import time
from typing import Any, ClassVar

from sqlalchemy import JSON, BigInteger, Double, ForeignKey, Index, Integer, MetaData, Text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


def new_id() -> str:
    """Unique, and sorts by time of creation."""
    return f"{time.time_ns() // 1000:014x}{secrets.token_hex(4)}"


class Base(DeclarativeBase):
    # Named constraints let Alembic alter SQLite tables.
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_N_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar = {str: Text, float: Double, dict[str, Any]: JSON}


class JobRow(Base):
    __tablename__ = "jobs"

    id: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[str]
    name: Mapped[str | None]
    params: Mapped[dict[str, Any]]
    state: Mapped[str]
    steps_total: Mapped[int]
    steps_done: Mapped[int] = mapped_column(default=0)
    error: Mapped[str | None]
    summary: Mapped[dict[str, Any] | None]
    created_at: Mapped[float]
    started_at: Mapped[float | None]
    finished_at: Mapped[float | None]


class StepRow(Base):
    """One task of a job. Its `state` goes waiting, queued, running, done; or ends as stopped."""

    __tablename__ = "steps"
    __table_args__ = (Index(None, "job_id", "stage"), Index(None, "state", "queue"))

    id: Mapped[int] = mapped_column(BigInteger().with_variant(Integer, "sqlite"), primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"))
    stage: Mapped[int]
    index: Mapped[int]
    queue: Mapped[str]
    priority: Mapped[int]
    state: Mapped[str]
    attempt: Mapped[int] = mapped_column(default=0)
    # Queued: when its message should have arrived. Running: when its lease ends.
    deadline: Mapped[float | None]
    progress: Mapped[float] = mapped_column(default=0.0)
    message: Mapped[str | None]


class ResourceRow(Base):
    """A folder of files that jobs can take as input: an upload, or what a job made (then with its id)."""

    __tablename__ = "resources"
    __table_args__ = (Index(None, "type", "id"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    type: Mapped[str]
    name: Mapped[str | None] = mapped_column(index=True)
    summary: Mapped[dict[str, Any] | None]
    created_at: Mapped[float]


class FileRow(Base):
    """A file of a resource, or of a job that hasn't finished. `key` is its place in the artifact store."""

    __tablename__ = "files"

    owner_id: Mapped[str] = mapped_column(primary_key=True)
    path: Mapped[str] = mapped_column(primary_key=True)
    key: Mapped[str]
    size: Mapped[int] = mapped_column(BigInteger)
    sha256: Mapped[str]
