from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pkgutil import iter_modules

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import betatron.store
from betatron.store.database import briefly_connected
from betatron.store.schema import migrate, require_current
from betatron.store.tables import Base


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_concurrent_migrations_give_exactly_the_declared_tables(database, tmp_path, request):
    for module in iter_modules(betatron.store.__path__, "betatron.store."):
        import_module(module.name)
    url = (
        f"sqlite:///{tmp_path}/db"
        if database == "sqlite"
        else request.getfixturevalue("postgres").new_database()
    )
    with briefly_connected(url) as engine:
        with ThreadPoolExecutor() as pool:
            list(pool.map(migrate, [engine] * 3))
        require_current(engine)
        with engine.connect() as connection:
            assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
