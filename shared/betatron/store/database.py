"""Connecting to SQLite or PostgreSQL."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import (
    URL,
    Connection,
    Double,
    Engine,
    Insert,
    Table,
    create_engine,
    event,
    exc,
    insert,
    make_url,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import DeclarativeBase, Session
from sqlalchemy.sql.functions import FunctionElement

from betatron.errors import BetatronError

Sql = Connection | Session

_ON_CONNECT = {
    "sqlite": [
        "PRAGMA busy_timeout=30000",
        "PRAGMA journal_mode=WAL",
        # Some builds default to NORMAL, which in WAL mode loses the last commits in a power cut.
        "PRAGMA synchronous=FULL",
        "PRAGMA foreign_keys=ON",
        # Otherwise the log stays as long as the largest transaction made it.
        "PRAGMA journal_size_limit=8388608",
    ],
    "postgresql": [
        # A worker that freezes inside a transaction must not keep its row locks.
        "SET idle_in_transaction_session_timeout = '10s'",
        # Some servers round what they send, and a claim is known by its exact time.
        "SET extra_float_digits = 3",
    ],
}


class Now(FunctionElement[float]):
    """The database's clock, in seconds since 1970. Leases use it, so workers' clocks needn't agree."""

    type = Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(Now, "postgresql")
def _postgresql_now(*_: Any, **__: Any) -> str:
    return "date_part('epoch', statement_timestamp())"


class SkipSync(FunctionElement[str]):
    """A statement that returns this commits without waiting for PostgreSQL's disk. A crash may undo it."""

    inherit_cache = True


@compiles(SkipSync, "sqlite")
def _sqlite_skip_sync(*_: Any, **__: Any) -> str:
    return "NULL"  # SQLite can't change this inside a statement.


@compiles(SkipSync, "postgresql")
def _postgresql_skip_sync(*_: Any, **__: Any) -> str:
    return "set_config('synchronous_commit', 'off', true)"


def sqlite_url(path: Path) -> str:
    return URL.create("sqlite", database=str(path)).render_as_string()


def connect(url: str, pre_ping: bool = True, read_only: bool = False) -> Engine:
    """`pre_ping` tests each pooled connection before use. A caller that retries can save the round trip.

    With `read_only`, connecting sets nothing up, and so leaves an SQLite file as it is.
    """
    address = make_url(url)
    on_sqlite = address.get_backend_name() == "sqlite"
    if not on_sqlite:
        # Without these, a server that vanishes holds its clients for minutes or hours.
        limits = {"connect_timeout": "5", "tcp_user_timeout": "15000", "keepalives_idle": "10"}
        address = address.set(drivername="postgresql+psycopg", query={**limits, **address.query})
    elif sqlite3.sqlite_version_info < (3, 35):  # For UPDATE ... RETURNING.
        raise BetatronError(
            f"this Python has SQLite {sqlite3.sqlite_version}, and betatron needs 3.35: "
            "use uv's or conda's Python, or set BETATRON_DATABASE_URL to a PostgreSQL database"
        )
    engine = create_engine(address, pool_pre_ping=pre_ping and not on_sqlite, pool_size=10, max_overflow=5)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        for statement in () if read_only else _ON_CONNECT[engine.name]:
            connection.execute(statement)
        connection.commit()
        if on_sqlite:  # Its own functions change the case of ASCII letters only.
            for name, convert in (("lower", str.lower), ("upper", str.upper)):
                connection.create_function(name, 1, lambda text, to=convert: text and to(text))

    return engine


@contextmanager
def briefly_connected(url: str, read_only: bool = False) -> Iterator[Engine]:
    """For a process that is starting: a failure is one message, and no connection is left to a fork."""
    try:
        engine = connect(url, read_only=read_only)
        try:
            yield engine
        finally:
            engine.dispose()
    except (exc.DBAPIError, exc.ArgumentError) as error:
        cause = str(getattr(error, "orig", error)).splitlines()[0]
        raise BetatronError(f"can't use the database: {cause}") from error


def is_outage(error: BaseException) -> bool:
    """Whether the same statement may well work later."""
    disconnected = isinstance(error, exc.DBAPIError) and error.connection_invalidated
    return disconnected or isinstance(error, exc.OperationalError | exc.TimeoutError)


def insert_rows(sql: Sql, table: type[DeclarativeBase], rows: Sequence[dict[str, Any]]) -> None:
    """Insert any number of rows, without the cost of an object for each."""
    if rows:
        sql.execute(_insert_into(table.metadata.tables[table.__tablename__]), rows)


@cache
def _insert_into(table: Table) -> Insert:
    return insert(table)
