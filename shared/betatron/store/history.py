"""Tunes and magnet errors across jobs and streams."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from sqlalchemy import Connection, Integer, Select, cast, func, literal, select, text
from sqlalchemy.orm import Session

from betatron.store.database import Sql
from betatron.store.filters import METHOD, Condition, Searched, holds, job_shows
from betatron.store.labels import labels_of, owners_with
from betatron.store.pruning import not_dropped
from betatron.store.resources import TITLE
from betatron.store.streams import StreamRow
from betatron.store.tables import JobRow, MagnetRow, TuneRow

# The labels that every row of an answer carries.
SHOWN_LABELS = ("fill", "beam", "plane")
ROWS_A_BATCH = 10_000
_WORTH_A_COPY = 20

# A frame's number, its time in seconds since 1970, its tune and its sigma.
Tune = tuple[int, float, float, float | None]
# A magnet's name in capitals, its family, the time, its error and its sigma, and its roll and that sigma.
MagnetError = tuple[str, str, float, float, float | None, float | None, float | None]
Rows = Select[*tuple[Any, ...]]


@dataclass(frozen=True)
class Selection:
    """Which rows. `labels` are like "beam=1", times are seconds since 1970, and `search` is a filter."""

    sources: Sequence[str] = ()
    tags: Sequence[str] = ()
    labels: Sequence[str] = ()
    since: float | None = None
    until: float | None = None
    search: str | None = None

    def conditions(self, table: type[TuneRow | MagnetRow]) -> list[Condition]:
        searched = _searched(table)
        found = searched.matching(self.search)
        for (key, value), owners in owners_with(self.tags, self.labels).items():
            labelled: Condition = table.source_id.in_(owners)
            if (own := searched.labels.get(key)) is not None:
                labelled = (own == value) | (own.is_(None) & labelled)
            found.append(labelled)
        if self.sources:
            found.append(table.source_id.in_(self.sources))
        if self.since is not None:
            found.append(table.time >= self.since)
        if self.until is not None:
            found.append(table.time < self.until)
        return [*found, not_dropped(table.source_id, table.time)]


@dataclass(frozen=True)
class Curve:
    """The selected frames of one channel of a job or a stream. Times are in seconds since 1970."""

    source: str
    channel: int
    frames: int
    start: float
    end: float
    last_tune: float


def add_tunes(sql: Sql, source_id: str, rows: Iterable[Tune], channel: int = 1, **own_labels: str) -> None:
    columns = "frame", "time", "tune", "sigma"
    _add(sql, TuneRow, columns, rows, source_id=source_id, channel=channel, **own_labels)


def add_magnets(sql: Sql, source_id: str, rows: Iterable[MagnetError]) -> None:
    _add(
        sql,
        MagnetRow,
        ("magnet", "family", "time", "error", "sigma", "roll", "roll_sigma"),
        rows,
        source_id=source_id,
    )


def curves(sql: Connection, selection: Selection) -> list[Curve]:
    series = TuneRow.source_id, TuneRow.channel
    extents = select(*series, func.count(), func.min(TuneRow.time), func.max(TuneRow.time))
    extents = extents.add_columns(func.max(TuneRow.frame).label("frame"))
    found = extents.where(*selection.conditions(TuneRow)).group_by(*series).subquery()
    is_last = [column == found.c[column.key] for column in (*series, TuneRow.frame)]
    rows: Iterable[Any] = sql.execute(select(*list(found.c)[:-1], TuneRow.tune).where(*is_last))
    return [Curve(*row) for row in rows]


def tunes(selection: Selection) -> Rows:
    """Every frame that has a tune, in time order, with the columns of `averaged_tunes`."""
    rows = select(TuneRow.source_id.label("source"), TuneRow.beam, TuneRow.plane, TuneRow.time)
    rows = rows.add_columns(TuneRow.channel, TuneRow.tune, TuneRow.sigma)
    rows = rows.add_columns(TuneRow.tune.label("low"), TuneRow.tune.label("high"), literal(1).label("frames"))
    rows = rows.add_columns(TuneRow.time.label("start"), TuneRow.time.label("end"))
    order = TuneRow.time, TuneRow.source_id, TuneRow.channel, TuneRow.frame
    return rows.where(*selection.conditions(TuneRow)).order_by(*order)


def averaged_tunes(sql: Connection, selection: Selection, start: float, seconds: float) -> Rows:
    """Each curve's mean over each interval of that many `seconds`, in time order.

    `sigma` stays that of one frame, since successive frames of a tracker aren't independent.
    """
    position = (TuneRow.time - start) / seconds
    # CAST truncates on SQLite, but rounds on PostgreSQL.
    interval = cast(position, Integer) if sql.dialect.name == "sqlite" else func.floor(position)
    time = func.avg(TuneRow.time).label("time")
    rows = select(
        TuneRow.source_id.label("source"),
        TuneRow.beam,
        TuneRow.plane,
        time,
        TuneRow.channel,
        func.avg(TuneRow.tune).label("tune"),
        func.avg(TuneRow.sigma).label("sigma"),
        func.min(TuneRow.tune).label("low"),
        func.max(TuneRow.tune).label("high"),
        func.count().label("frames"),
        func.min(TuneRow.time).label("start"),
        func.max(TuneRow.time).label("end"),
    )
    series = TuneRow.source_id, TuneRow.channel, TuneRow.beam, TuneRow.plane
    return rows.where(*selection.conditions(TuneRow)).group_by(*series, interval).order_by(time, *series[:2])


def magnet_errors(selection: Selection, magnets: Sequence[str], families: Sequence[str]) -> Rows:
    """Errors in time order. Names match in any letter case."""
    rows = select(MagnetRow.source_id.label("source"), MagnetRow.time, MagnetRow.magnet, MagnetRow.family)
    rows = rows.add_columns(MagnetRow.error, MagnetRow.sigma, MagnetRow.roll, MagnetRow.roll_sigma).where(
        *selection.conditions(MagnetRow)
    )
    if magnets:
        rows = rows.where(MagnetRow.magnet.in_([name.upper() for name in magnets]))
    if families:
        rows = rows.where(func.upper(MagnetRow.family).in_([name.upper() for name in families]))
    return rows.order_by(MagnetRow.time, MagnetRow.source_id, MagnetRow.magnet)


def in_batches(sql: Connection, rows: Rows) -> Iterator[list[dict[str, Any]]]:
    """Read any number of rows, each with its source's name, title, method and labels."""
    if sql.dialect.name == "postgresql":  # The reader may be a slow download. It holds no row locks.
        sql.execute(text("SET LOCAL idle_in_transaction_session_timeout = '10min'"))
    sources: dict[str, dict[str, Any]] = {}
    result = sql.execute(rows.execution_options(yield_per=ROWS_A_BATCH))
    columns = list(result.keys())
    for batch in result.partitions():
        sources |= _described(sql, list({row[0] for row in batch} - sources.keys()))
        # A row's own beam and plane, where it has them, take the place of its source's.
        yield [
            sources[row[0]]
            | {name: one for name, one in zip(columns, row, strict=True) if one or name not in SHOWN_LABELS}
            for row in batch
        ]


def _described(sql: Connection, ids: list[str]) -> dict[str, dict[str, Any]]:
    if not ids:
        return {}
    jobs = select(JobRow.id, JobRow.name, TITLE, METHOD, literal("job"))
    title = func.coalesce(StreamRow.name, "Stream")
    streams = select(StreamRow.id, StreamRow.name, title, literal("tracker"), literal("stream"))
    found = {
        row[0]: row[1:]
        for rows, column in ((jobs, JobRow.id), (streams, StreamRow.id))
        for row in sql.execute(rows.where(column.in_(ids)))
    }
    return {
        source: dict(zip(("name", "title", "method", "origin"), found.get(source, [None] * 4), strict=True))
        | {key: labels.get(key) for key in SHOWN_LABELS}
        for source, (_, labels) in labels_of(sql, ids).items()
    }


def _searched(table: type[TuneRow | MagnetRow]) -> Searched:
    def shows(word: str) -> Condition:
        jobs, streams = select(JobRow.id).where(job_shows(word)), select(StreamRow.id)
        named = table.source_id.in_(jobs) | table.source_id.in_(streams.where(holds(word, StreamRow.name)))
        return named if table is TuneRow else named | holds(word, MagnetRow.magnet, MagnetRow.family)

    if table is TuneRow:
        numbers = {"tune": TuneRow.tune, "sigma": TuneRow.sigma}
        return Searched(table.source_id, shows, numbers, {"beam": TuneRow.beam, "plane": TuneRow.plane})
    own = {"magnet": MagnetRow.magnet, "family": MagnetRow.family}
    return Searched(table.source_id, shows, {"error": MagnetRow.error, "sigma": MagnetRow.sigma}, own)


def _add(sql: Sql, table: Any, columns: Sequence[str], rows: Iterable[Sequence[Any]], **common: Any) -> None:
    """Insert with the driver, for speed: a fill has 200,000 frames, and the job is locked meanwhile."""
    connection = sql.connection() if isinstance(sql, Session) else sql
    target = f"{table.__tablename__} ({', '.join([*columns, *common])})"
    whole = ((*row, *common.values()) for row in rows)
    while batch := list(islice(whole, 10_000)):
        on_sqlite = connection.dialect.name == "sqlite"
        if on_sqlite or len(batch) < _WORTH_A_COPY:
            marks = ", ".join(["?" if on_sqlite else "%s"] * len(batch[0]))
            connection.exec_driver_sql(f"INSERT INTO {target} VALUES ({marks})", batch)
        else:
            with connection.connection.cursor().copy(f"COPY {target} FROM STDIN") as copy:
                for row in batch:
                    copy.write_row(row)
