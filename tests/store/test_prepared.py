import pytest
from sqlalchemy import bindparam, exc, insert, select

from betatron.store.database import connect, is_outage
from betatron.store.prepared import Prepared
from betatron.store.schema import migrate
from betatron.store.tables import KeyRow

ADD = Prepared(
    insert(KeyRow).values(name=bindparam("name"), sha256=bindparam("name"), access="read", created_at=1)
)
FIND = Prepared(select(KeyRow.name, KeyRow.access).filter_by(sha256=bindparam("sha256")))


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_it_belongs_to_the_connections_transaction(database, tmp_path, request):
    on_sqlite = database == "sqlite"
    engine = connect(
        f"sqlite:///{tmp_path}/db" if on_sqlite else request.getfixturevalue("postgres").new_database()
    )
    migrate(engine)
    with engine.begin() as sql:
        ADD.for_each(sql, [{"name": "100%: 'kept'"}])
    with pytest.raises(exc.IntegrityError), engine.begin() as sql:
        ADD.for_each(sql, [{"name": "undone"}, {"name": "undone"}])
    with engine.connect() as sql:
        assert FIND.first(sql, sha256="100%: 'kept'") == ("100%: 'kept'", "read")
        assert FIND.first(sql, sha256="undone") is None
    engine.dispose()


def test_a_lost_connection_is_an_outage_and_is_replaced(postgres):
    engine = connect(postgres.new_database(), pre_ping=False)
    migrate(engine)
    with postgres.crashed(), pytest.raises(exc.DBAPIError) as failure, engine.begin() as sql:
        FIND.first(sql, sha256="any")
    assert is_outage(failure.value)
    with engine.begin() as sql:
        assert FIND.first(sql, sha256="any") is None
    engine.dispose()
