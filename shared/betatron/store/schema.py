"""Bringing the tables up to date, and refusing a database that this release can't use."""

from pathlib import Path

from sqlalchemy import Connection, Engine, inspect, text

from betatron.errors import BetatronError
from betatron.store.space import allow_shrinking

MIGRATIONS = Path(__file__).with_name("migrations")


def migrate(engine: Engine, revision: str = "head") -> None:
    """Create or upgrade the tables. It is all or nothing, and concurrent calls take turns."""
    revision_of(engine)  # So that a newer release's database isn't touched.
    allow_shrinking(engine)
    with engine.begin() as connection:
        # Python's sqlite3 opens no transaction for DDL by itself.
        lock = "BEGIN IMMEDIATE" if engine.name == "sqlite" else "SELECT pg_advisory_xact_lock(1650816097)"
        connection.exec_driver_sql(lock)
        if _is_current(connection):
            return
        from alembic import command
        from alembic.config import Config

        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        command.upgrade(config, revision)


def require_current(engine: Engine) -> None:
    with engine.connect() as connection:
        if not _is_current(connection):
            raise BetatronError("the database's tables are missing or out of date: run `betatron migrate`")


def revision_of(engine: Engine) -> str | None:
    """None for a database without betatron's tables."""
    with engine.connect() as connection:
        return _revision(connection)


def _is_current(connection: Connection) -> bool:
    return _revision(connection) == _known()[-1]


def _known() -> list[str]:
    # A migration's file name starts with its revision, which saves loading Alembic at every start.
    return sorted(path.name.partition("_")[0] for path in MIGRATIONS.glob("versions/[0-9]*.py"))


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if revision not in (None, *_known()):
        raise BetatronError(
            f"the database was written by a newer betatron (schema {revision}, while this release "
            f"knows up to {_known()[-1]}): upgrade betatron"
        )
    return revision
