import pytest

from betatron.jobs.kinds import all_kinds
from tests.support import drills
from tests.support.in_process import in_process
from tests.support.servers import new_prefix
from tests.support.service import running_service


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def database_url(request):
    """None leaves the stack its own SQLite file."""
    return request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None


@pytest.fixture(scope="module")
def service(database_url, tmp_path_factory):
    limits = {"lease_seconds": 4, "max_upload_bytes": 30 << 20, "max_queued_steps": 3000}
    with running_service(tmp_path_factory.mktemp("service"), database_url=database_url, **limits) as running:
        yield running


@pytest.fixture(scope="module")
def here(database_url, tmp_path_factory, request):
    """On SQLite and a folder, or on PostgreSQL and S3."""
    artifact_url = database_url and new_prefix(request.getfixturevalue("s3_url"))
    with in_process(tmp_path_factory.mktemp("here"), database_url, artifact_url) as running:
        yield running


@pytest.fixture
def with_drills(monkeypatch):
    monkeypatch.setitem(all_kinds(), "drill", drills.DRILL)


@pytest.fixture
def gate(tmp_path):
    """A drill's folder. Whatever waits there is let go when the test ends."""
    yield tmp_path
    (tmp_path / "go").touch()
