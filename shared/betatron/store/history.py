"""Tunes and magnet errors across jobs and streams."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement, Integer, Result, Select, and_, cast, delete, func, select
from sqlalchemy.orm import Session, aliased

from betatron.store.database import Sql
from betatron.store.labels import owners_with
from betatron.store.streams import StreamRow
from betatron.store.tables import JobRow, LabelRow, MagnetRow, TuneRow

# The labels that every row of an answer carries.
SHOWN_LABELS = ("fill", "beam", "plane")
_WORTH_A_COPY = 20

# A frame's number, its time in seconds since 1970, its tune and its sigma.
Tune = tuple[int, float, float, float | None]
# A magnet's name in capitals, its family, the time, its error and its sigma.
MagnetError = tuple[str, str, float, float, float | None]


@dataclass(frozen=True)
class Selection:
    """Which rows. `labels` are like "beam=1", and times are seconds since 1970."""

    sources: Sequence[str] = ()
    tags: Sequence[str] = ()
    labels: Sequence[str] = ()
    since: float | None = None
    until: float | None = None

    def conditions(self, table: type[TuneRow | MagnetRow]) -> list[ColumnElement[bool]]:
        found: list[ColumnElement[bool]] = []
        for (key, value), owners in owners_with(self.tags, self.labels).items():
            labelled: ColumnElement[bool] = table.source_id.in_(owners)
            if table is TuneRow and key in ("beam", "plane"):
                own = getattr(TuneRow, key)
                labelled = (own == value) | (own.is_(None) & labelled)
            found.append(labelled)
        if self.sources:
            found.append(table.source_id.in_(self.sources))
        if self.since is not None:
            found.append(table.time >= self.since)
        if self.until is not None:
            found.append(table.time < self.until)
        return found


def add_tunes(sql: Sql, source_id: str, rows: Iterable[Tune], channel: int = 1, **own_labels: str) -> None:
    columns = "frame", "time", "tune", "sigma"
    _add(sql, TuneRow, columns, rows, source_id=source_id, channel=channel, **own_labels)


def add_magnets(sql: Sql, source_id: str, rows: Iterable[MagnetError]) -> None:
    _add(sql, MagnetRow, ("magnet", "family", "time", "error", "sigma"), rows, source_id=source_id)


def forget(sql: Sql, source_id: str) -> None:
    """Delete a job's or a stream's history, tags and labels."""
    sql.execute(delete(TuneRow).where(TuneRow.source_id == source_id))
    sql.execute(delete(MagnetRow).where(MagnetRow.source_id == source_id))
    sql.execute(delete(LabelRow).where(LabelRow.owner_id == source_id))


def tunes(session: Session, selection: Selection, points: int, limit: int) -> Result[*tuple[Any, ...]]:
    """Tunes in time order. If there are more than `points`, each source is averaged over as many intervals.

    `sigma` stays that of one frame, since successive frames of a tracker aren't independent.
    """
    chosen = selection.conditions(TuneRow)
    extent = select(func.count(), func.min(TuneRow.time), func.max(TuneRow.time)).where(*chosen)
    count, first, last = session.execute(extent).one()
    interval: Any = TuneRow.frame
    if count > points:
        position = (TuneRow.time - first) * (points / (last - first + 1e-3))
        # CAST truncates on SQLite, but rounds on PostgreSQL.
        interval = (
            cast(position, Integer) if session.get_bind().dialect.name == "sqlite" else func.floor(position)
        )
    series = TuneRow.source_id, TuneRow.channel, TuneRow.beam, TuneRow.plane
    rows = select(
        series[0],
        func.avg(TuneRow.time).label("time"),
        *series[1:],
        func.avg(TuneRow.tune).label("tune"),
        func.avg(TuneRow.sigma).label("sigma"),
        func.min(TuneRow.tune).label("low"),
        func.max(TuneRow.tune).label("high"),
        func.count().label("frames"),
    )
    grouped = rows.where(*chosen).group_by(*series, interval)
    return session.execute(_with_sources(grouped.limit(limit), "time", "source_id", "channel"))


def magnet_errors(
    session: Session, selection: Selection, magnets: Sequence[str], families: Sequence[str], limit: int
) -> Result[*tuple[Any, ...]]:
    """Errors in time order. Names match in any letter case."""
    rows = select(
        MagnetRow.source_id,
        MagnetRow.time,
        MagnetRow.magnet,
        MagnetRow.family,
        MagnetRow.error,
        MagnetRow.sigma,
    ).where(*selection.conditions(MagnetRow))
    if magnets:
        rows = rows.where(MagnetRow.magnet.in_([name.upper() for name in magnets]))
    if families:
        rows = rows.where(func.upper(MagnetRow.family).in_([name.upper() for name in families]))
    return session.execute(_with_sources(rows.limit(limit), "time", "source_id", "magnet"))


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


def _with_sources(rows: Select[*tuple[Any, ...]], *order: str) -> Select[*tuple[Any, ...]]:
    """Put each row's source, with its name and labels, in front of its other columns."""
    inner = rows.subquery()
    source, *values = inner.c
    described = select(source.label("source"), func.coalesce(JobRow.name, StreamRow.name).label("name"))
    described = described.select_from(inner).outerjoin(JobRow, JobRow.id == source)
    described = described.outerjoin(StreamRow, StreamRow.id == source)
    for key in SHOWN_LABELS:
        label = aliased(LabelRow)
        described = described.outerjoin(label, and_(label.owner_id == source, label.key == key))
        value = func.coalesce(inner.c[key], label.value) if key in inner.c else label.value
        described = described.add_columns(value.label(key))
    values = [column for column in values if column.name not in SHOWN_LABELS]
    return described.add_columns(*values).order_by(*(inner.c[name] for name in order))
