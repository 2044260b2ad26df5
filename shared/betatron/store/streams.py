"""Live streams: each one's tracker state, and its answer to every frame."""

from typing import Any

from sqlalchemy import BigInteger, ForeignKey, LargeBinary
from sqlalchemy.orm import Mapped, mapped_column

from betatron.store.tables import Base

DELETED = "deleted"  # The state of a stream whose frames are still being pruned.


class StreamRow(Base):
    __tablename__ = "streams"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str | None]
    options: Mapped[dict[str, Any]]
    state: Mapped[str]
    created_at: Mapped[float]
    # When the latest frame came, by the database's clock.
    received_at: Mapped[float | None]
    keep_days: Mapped[float | None]
    frames: Mapped[int] = mapped_column(BigInteger, default=0)
    # The latest post, so that repeating it gives the same answers.
    request: Mapped[str | None]
    request_frames: Mapped[int] = mapped_column(default=0)
    tracker: Mapped[bytes | None] = mapped_column(LargeBinary, deferred=True)


class AnswerRow(Base):
    __tablename__ = "answers"

    stream_id: Mapped[str] = mapped_column(ForeignKey("streams.id", ondelete="CASCADE"), primary_key=True)
    frame: Mapped[int] = mapped_column(BigInteger, primary_key=True)
    time: Mapped[float]
    tune: Mapped[float | None]
    sigma: Mapped[float | None]
    status: Mapped[str]
    fast: Mapped[float]
    slow: Mapped[float]
    stable: Mapped[bool]
