"""Deleting history in small steps, so that live streams can write in between.

A request only records what is to go, and from then on no query shows it. The steps follow, and a crash
merely postpones them.
"""

import time
from collections.abc import Iterator
from typing import Any

from sqlalchemy import ColumnElement, Engine, delete, exists, insert, select, tuple_

from betatron.store.database import Now, Sql
from betatron.store.space import even_if_full, shrink_a_little
from betatron.store.streams import AnswerRow, StreamRow
from betatron.store.tables import LabelRow, MagnetRow, PruningRow, TuneRow

ROWS_A_STEP = 1000
EVERYTHING = 1e18  # A time after any frame's.
# SQLite has no queue for its lock: a waiting writer tries again after 1, 2, 5, 10 ms and so on.
_PAUSE_SECONDS = 0.01

# Each table's column for the source, and the rest of its primary key.
_TABLES: list[tuple[Any, Any, tuple[Any, ...]]] = [
    (TuneRow, TuneRow.source_id, (TuneRow.channel, TuneRow.frame)),
    (AnswerRow, AnswerRow.stream_id, (AnswerRow.frame,)),
]


def forget(sql: Sql, source_id: str) -> None:
    """Drop a job's or a stream's history, tags and labels."""
    sql.execute(delete(MagnetRow).where(MagnetRow.source_id == source_id))
    sql.execute(delete(LabelRow).where(LabelRow.owner_id == source_id))
    trim(sql, source_id, EVERYTHING)


def trim(sql: Sql, source_id: str, before: float) -> None:
    """Drop the frames from before a time, in seconds since 1970."""
    sql.execute(insert(PruningRow), {"source_id": source_id, "before": before})


def trim_to_retention(engine: Engine) -> None:
    """Drop the frames that are older than their stream's `keep_days`."""
    expired = select(StreamRow.id, Now() - StreamRow.keep_days * 86400).where(
        StreamRow.keep_days.is_not(None)
    )
    with engine.begin() as sql:
        for stream_id, before in sql.execute(expired).all():
            trim(sql, stream_id, before)


def not_dropped(source_id: Any, moment: Any) -> ColumnElement[bool]:
    """A condition on a table's columns that hides the rows which wait to be deleted."""
    return ~exists().where(PruningRow.source_id == source_id, PruningRow.before > moment)


def prune(engine: Engine) -> None:
    """Delete all that was dropped, and give its space back."""
    for _ in _steps(engine):
        time.sleep(_PAUSE_SECONDS)


def _steps(engine: Engine) -> Iterator[None]:
    with engine.connect() as sql:
        waiting = sql.execute(select(PruningRow.__table__).order_by(PruningRow.id)).all()
    for pruning in waiting:
        for table in _TABLES:
            yield from _delete_rows(engine, pruning, *table)
        finished = [
            delete(PruningRow).filter_by(id=pruning.id, source_id=pruning.source_id, before=pruning.before)
        ]
        if pruning.before == EVERYTHING:
            finished.append(delete(StreamRow).filter_by(id=pruning.source_id))
        _commit(engine, *finished)
    while shrink_a_little(engine):
        yield


def _delete_rows(
    engine: Engine, pruning: Any, table: Any, source: Any, key: tuple[Any, ...]
) -> Iterator[None]:
    old = [source == pruning.source_id, table.time < pruning.before]
    last: tuple[int, ...] = ()
    while True:
        # Searching takes no lock, and going on from the last row skips those that are kept or dead.
        beyond = [tuple_(*key) > last] if last else []
        with engine.connect() as sql:
            rows = sql.execute(select(*key).where(*old, *beyond).order_by(*key).limit(ROWS_A_STEP)).all()
        if not rows:
            return
        first, last = tuple(rows[0]), tuple(rows[-1])
        _commit(engine, delete(table).where(*old, tuple_(*key) >= first, tuple_(*key) <= last))
        yield


def _commit(engine: Engine, *statements: Any) -> None:
    def transaction() -> None:
        with engine.begin() as sql:
            for statement in statements:
                sql.execute(statement)

    even_if_full(engine, transaction)
