"""Statements that every live frame runs, where SQLAlchemy's own work would cost more than the database's."""

from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import ClauseElement, Connection, exc


class Prepared:
    """SQLAlchemy writes the SQL once, and the driver runs it, in the connection's transaction.

    Values and rows aren't converted, so the statement may have no JSON column, and no `IN` with a list.
    """

    def __init__(self, statement: ClauseElement) -> None:
        self._statement = statement
        self._written: dict[str, tuple[str, dict[str, Any]]] = {}

    def first(self, sql: Connection, **values: Any) -> Any:
        """The first row that it returns, or None."""
        text, fixed = self._for(sql)
        rows = _on_driver(sql, text, lambda cursor: cursor.execute(text, fixed | values).fetchall())
        return rows[0] if rows else None

    def for_each(self, sql: Connection, rows: Sequence[dict[str, Any]]) -> None:
        text, fixed = self._for(sql)
        _on_driver(sql, text, lambda cursor: cursor.executemany(text, [fixed | row for row in rows]))

    def _for(self, sql: Connection) -> tuple[str, dict[str, Any]]:
        """The SQL, and the values that the statement itself holds."""
        if (name := sql.dialect.name) not in self._written:
            by_name: Any = type(sql.dialect)
            written = self._statement.compile(
                dialect=by_name(paramstyle="named") if name == "sqlite" else sql.dialect
            )
            self._written[name] = str(written), dict(written.params or {})
        return self._written[name]


def _on_driver(sql: Connection, text: str, action: Callable[[Any], Any]) -> Any:
    """Errors become SQLAlchemy's, and a lost connection leaves the pool, as with any other statement."""
    connection, driver_error = sql.connection, sql.dialect.loaded_dbapi.Error
    try:
        return action(connection.cursor())
    except driver_error as error:
        if lost := sql.dialect.is_disconnect(error, connection, None):
            sql.invalidate(error)
        raise exc.DBAPIError.instance(text, None, error, driver_error, connection_invalidated=lost) from error
