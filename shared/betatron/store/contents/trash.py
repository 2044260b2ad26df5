"""Freeing space. What to delete is recorded in SQL first, so a crash neither leaks a file nor loses one.

Nothing is ever deleted for being unknown to the database: a wrong URL or an old backup can't cost files.
"""

from collections.abc import Sequence

from sqlalchemy import Engine, delete, insert, select, update

from betatron.store.contents.artifacts import Artifacts
from betatron.store.database import Now, Sql
from betatron.store.tables import TrashRow


def discard(sql: Sql, keys: Sequence[str], after_seconds: float = 0) -> None:
    if keys:
        sql.execute(insert(TrashRow).values(due=Now() + after_seconds), [{"key": key} for key in keys])


def undo_discard(sql: Sql, key: str) -> bool:
    """Undo `discard`. False if it is too late."""
    waiting = delete(TrashRow).where(TrashRow.key == key, TrashRow.due > Now())
    return sql.scalar(waiting.returning(TrashRow.id)) is not None


def give_up_uploads(sql: Sql) -> None:
    """Make due what unfinished uploads left. Call it only when no API process is running."""
    sql.execute(update(TrashRow).where(TrashRow.due > Now()).values(due=0))


def empty_trash(engine: Engine, artifacts: Artifacts) -> None:
    """Delete what is due, newest first. It stops after a batch, so as not to hold up its caller."""
    with engine.connect() as sql:
        due = select(TrashRow.id, TrashRow.key).where(TrashRow.due <= Now())
        rows = sql.execute(due.order_by(TrashRow.id.desc()).limit(200)).all()
    for row in rows:
        artifacts.delete(row.key)
    if rows:
        with engine.begin() as sql:
            sql.execute(delete(TrashRow).where(TrashRow.id.in_([row.id for row in rows])))
