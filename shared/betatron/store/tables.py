"""The SQL schema. A change here needs a migration. Times are seconds since 1970."""

import re
import secrets
import time
from typing import Annotated, Any, ClassVar

from sqlalchemy import JSON, BigInteger, Double, ForeignKey, Index, Integer, MetaData, Text, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

_Serial = Annotated[int, mapped_column(BigInteger().with_variant(Integer, "sqlite"), primary_key=True)]
_Key = Annotated[str, mapped_column(primary_key=True)]
_JobKey = Annotated[str, mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)]


def new_id() -> str:
    """Unique, and sorts by time of creation."""
    return first_id_at(time.time()) + secrets.token_hex(4)


def is_id(text: str) -> bool:
    return re.fullmatch("[0-9a-f]{22}", text) is not None


def first_id_at(moment: float) -> str:
    """Sorts after the ids made before `moment`, and before the others."""
    return f"{round(moment * 1e6):014x}"


def time_of(row_id: str) -> float:
    return int(row_id[:14], 16) / 1e6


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
    type_annotation_map: ClassVar = {str: Text, float: Double, dict[str, Any]: JSON, list[Any]: JSON}


class JobRow(Base):
    __tablename__ = "jobs"
    # Ids sort by time, so each of these gives a filtered page in order, with no sort.
    __table_args__ = (
        Index(None, "kind", "id"),
        Index(None, "state", "id"),
        Index(None, "kind", "state", "id"),
        Index(None, "name", "id"),
        UniqueConstraint("idempotency_key", "submitted_by"),
    )

    id: Mapped[_Key]
    kind: Mapped[str]
    product: Mapped[str]
    name: Mapped[str | None]
    # Its kind and its inputs in words, for a job that has no name.
    title: Mapped[str] = mapped_column(server_default="")
    params: Mapped[dict[str, Any]]
    stages: Mapped[list[Any]]
    time_limit: Mapped[float]
    state: Mapped[str]
    steps_total: Mapped[int]
    steps_done: Mapped[int] = mapped_column(default=0)
    error: Mapped[str | None]
    summary: Mapped[dict[str, Any] | None]
    versions: Mapped[dict[str, Any] | None]
    rerun_of: Mapped[str | None]
    submitted_by: Mapped[str]
    idempotency_key: Mapped[str | None]
    request_sha256: Mapped[str]
    measured_at: Mapped[float | None]
    created_at: Mapped[float]
    started_at: Mapped[float | None]
    finished_at: Mapped[float | None]


class StepRow(Base):
    """One task of a job. Its `state` goes waiting, queued, running, done; or ends as stopped."""

    __tablename__ = "steps"
    __table_args__ = (
        Index(None, "job_id", "stage"),
        Index(None, "state", "queue", "priority"),
        # Otherwise SQLite reuses a deleted step's id, which an old message or claim may still name.
        {"sqlite_autoincrement": True},
    )

    id: Mapped[_Serial]
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"))
    stage: Mapped[int]
    index: Mapped[int]
    queue: Mapped[str]
    priority: Mapped[int]
    state: Mapped[str]
    # Rises with each claim. With `started_at`, it fences off a worker that has lost the step.
    attempt: Mapped[int] = mapped_column(default=0)
    crashes: Mapped[int] = mapped_column(default=0)
    # Queued: when its message should have arrived. Running: when its lease ends.
    deadline: Mapped[float | None]
    progress: Mapped[float] = mapped_column(default=0.0)
    message: Mapped[str | None]
    worker: Mapped[str | None]
    started_at: Mapped[float | None]
    finished_at: Mapped[float | None]


class LogRow(Base):
    __tablename__ = "logs"
    __table_args__ = (Index(None, "job_id", "id"),)

    id: Mapped[_Serial]
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"))
    time: Mapped[float]
    level: Mapped[str]
    message: Mapped[str]


class ResourceRow(Base):
    """A folder of files that jobs can take as input: an upload, or what a job made (then with its id)."""

    __tablename__ = "resources"
    __table_args__ = (Index(None, "type", "id"), Index(None, "name", "id"))

    id: Mapped[_Key]
    type: Mapped[str]
    name: Mapped[str | None]
    summary: Mapped[dict[str, Any] | None]
    size: Mapped[int] = mapped_column(BigInteger)
    sha256: Mapped[str]
    created_at: Mapped[float]


class FileRow(Base):
    """A file of a resource, or of a job that hasn't finished. `key` is its place in the artifact store."""

    __tablename__ = "files"

    owner_id: Mapped[_Key]
    path: Mapped[_Key]
    key: Mapped[str]
    size: Mapped[int] = mapped_column(BigInteger)
    sha256: Mapped[str]
    # Null, or the key, size and hash of each part of a file that shares some with others.
    parts: Mapped[list[Any] | None] = mapped_column(JSON(none_as_null=True))


class InputRow(Base):
    """A resource that a job reads. The foreign key keeps it from being deleted."""

    __tablename__ = "inputs"
    __table_args__ = (Index(None, "resource_id", "job_id"),)

    job_id: Mapped[_JobKey]
    resource_id: Mapped[str] = mapped_column(ForeignKey("resources.id"), primary_key=True)


class LabelRow(Base):
    """A label of a job or a stream. A tag is a label whose key is empty."""

    __tablename__ = "labels"
    __table_args__ = (Index(None, "key", "value", "owner_id"),)

    owner_id: Mapped[_Key]
    key: Mapped[_Key]
    value: Mapped[_Key]


class MetricRow(Base):
    """A number from a job's summary."""

    __tablename__ = "metrics"
    __table_args__ = (Index(None, "name", "value", "job_id"),)

    job_id: Mapped[_JobKey]
    name: Mapped[_Key]
    value: Mapped[float]


class TuneRow(Base):
    """A frame that has a tune. `beam` and `plane` are set only where a job's channels differ in them."""

    __tablename__ = "tunes"

    source_id: Mapped[_Key]
    channel: Mapped[int] = mapped_column(primary_key=True)
    frame: Mapped[int] = mapped_column(primary_key=True)
    beam: Mapped[str | None]
    plane: Mapped[str | None]
    time: Mapped[float] = mapped_column(index=True)
    tune: Mapped[float]
    sigma: Mapped[float | None]


class MagnetRow(Base):
    """A magnet's relative gradient error and its roll in rad, as one job found it."""

    __tablename__ = "magnet_errors"
    __table_args__ = (Index(None, "magnet", "time"),)

    source_id: Mapped[_Key]
    magnet: Mapped[_Key]
    family: Mapped[str]
    time: Mapped[float]
    error: Mapped[float]
    sigma: Mapped[float | None]
    roll: Mapped[float | None]
    roll_sigma: Mapped[float | None]


class PruningRow(Base):
    """A job's or a stream's frames from `before` a time, which count as deleted and soon will be."""

    __tablename__ = "prunings"

    id: Mapped[_Serial]
    source_id: Mapped[str] = mapped_column(index=True)
    before: Mapped[float]


class KeyRow(Base):
    __tablename__ = "keys"

    name: Mapped[_Key]
    sha256: Mapped[str] = mapped_column(unique=True)
    access: Mapped[str]
    created_at: Mapped[float]
    revoked_at: Mapped[float | None]


class TrashRow(Base):
    """A key of the artifact store to delete, with everything below it, once `due` has passed."""

    __tablename__ = "trash"

    id: Mapped[_Serial]
    key: Mapped[str]
    due: Mapped[float]
