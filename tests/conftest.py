import os

# The tests' processes fill the cores, and then BLAS's threads, which spin as they wait, are ten times slower.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import settings

import betatron
from betatron.cli.stack import running_stack
from betatron.client import Client
from betatron.examples import write_collider_measurements
from tests.support.servers import Postgres, seaweedfs

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# A developer's own deployment must never be what the tests talk to.
for variable in ("SERVER", "API_KEY", "DATABASE_URL", "BROKER_URL", "ARTIFACT_URL"):
    os.environ.pop(f"BETATRON_{variable}", None)


# The slow files start first and the quick ones come last, so that all processes end together.
FIRST, LAST = (
    ("test_install.py", "docs", "service", "papers", "console"),
    ("recordings", "store", "files", "reports"),
)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    order = [*FIRST, None, *LAST]

    def place(item):
        folder = item.path.relative_to(Path(__file__).parent).parts[0]
        return order.index(folder if folder in order else None)

    items.sort(key=place)


@pytest.fixture(scope="session")
def reference_data():
    folder = os.environ.get("BETATRON_REFERENCE_DATA")
    if not folder:
        pytest.skip("BETATRON_REFERENCE_DATA doesn't name a folder of real measurements")
    return Path(folder)


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    server = Postgres(tmp_path_factory.mktemp("postgres"))
    yield server
    server.stop()


@pytest.fixture(scope="session")
def s3_url(tmp_path_factory):
    with seaweedfs(tmp_path_factory.mktemp("s3")) as url:
        yield url


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    """What `betatron up` runs, on one core. It is shared: a test that breaks things starts its own."""
    with ExitStack() as alive:
        with patch("betatron.cli.stack.usable_cores", return_value=1):
            running = alive.enter_context(running_stack(tmp_path_factory.mktemp("stack"), port=0))
        yield running


@pytest.fixture(scope="session")
def client(stack):
    return Client(stack.url, stack.key)


@pytest.fixture(scope="session")
def command():
    """Runs `betatron ...` as a user would. With `on=stack`, it runs on that server."""

    def run(*arguments, on=None, **options):
        line = [sys.executable, "-m", "betatron.cli.main", *map(str, arguments)]
        if on:
            line += ["--server", on.url]
            options["env"] = os.environ | {"BETATRON_API_KEY": on.key}
        return subprocess.run(line, capture_output=True, text=True, **options)

    return run


@pytest.fixture(scope="session")
def collider_case(tmp_path_factory):
    """A folder with measurements b1/ and b2/ of the built-in collider, and the errors hidden in them."""
    folder = tmp_path_factory.mktemp("collider")
    return folder, write_collider_measurements(folder)


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    """What `betatron example` writes."""
    return betatron.run("example", tmp_path_factory.mktemp("example")).folder
