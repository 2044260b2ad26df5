"""`betatron up`, and what the other service commands refuse."""

import os
import signal
import sqlite3
from contextlib import closing

import psutil
import pytest

from betatron.cli.supervisor import LOG_BYTES
from betatron.store.database import briefly_connected
from betatron.store.schema import migrate
from tests.support.servers import wait_for
from tests.support.service import is_gone, started, up


def test_up_restarts_its_processes_and_leaves_none_behind(database_url, tmp_path, gate, command):
    data = tmp_path / "my data?"
    with up(data, database_url) as (process, http):
        assert http.headers["Authorization"].endswith((data / "api-key").read_text())
        assert (data / "api-key").stat().st_mode & 0o077 == 0
        assert "another `betatron up`" in command("up", "--data", data).stderr
        supervisor = psutil.Process(process.pid)
        listening = [one for child in supervisor.children() for one in child.net_connections()]
        assert {one.laddr.ip for one in listening if one.status == "LISTEN"} == {"127.0.0.1"}

        (data / "logs/api.log").write_bytes(b"old line\n" * (LOG_BYTES // 8))
        wait_for(lambda: (data / "logs/api.log").stat().st_size < 10_000)
        assert (data / "logs/api.log.1").stat().st_size > LOG_BYTES

        next(child for child in supervisor.children() if "redis" in child.name()).kill()
        assert process.stdout.readline().startswith("redis stopped, and was started again")
        body = {"kind": "drill", "params": {"folder": str(gate), "trouble": "child"}}
        job_id = http.post("/api/v1/jobs", json=body).json()["id"]
        started(gate)
        wait_for((gate / "ready").exists)
        everything = supervisor.children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
        assert all(map(is_gone, everything))
    assert "warm" not in (data / "logs/inference.log").read_text()
    if database_url:
        return

    # The next start has the same key and finishes the job. Even SIGKILL then leaves nothing running.
    (gate / "go").touch()
    with up(data, database_url, warm=True) as (process, again):
        assert again.headers["Authorization"] == http.headers["Authorization"]
        assert again.get(f"/api/v1/jobs/{job_id}?wait=60").json()["state"] == "succeeded"
        wait_for(lambda: "warm" in (data / "logs/inference.log").read_text(), 600)
        assert "warmed up" in (data / "logs/inference.log").read_text()
        everything = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        wait_for(lambda: all(map(is_gone, everything)))


@pytest.mark.parametrize(
    ("revision", "arguments", "cause"),
    [
        ("9999", ["migrate"], "written by a newer betatron"),
        ("9999", ["worker", "training"], "written by a newer betatron"),
        (None, ["api"], "run `betatron migrate`"),
    ],
)
def test_a_database_of_another_release_is_refused(command, tmp_path, revision, arguments, cause):
    url = f"sqlite:///{tmp_path}/betatron.db"
    if revision:
        with briefly_connected(url) as engine:
            migrate(engine)
        with closing(sqlite3.connect(tmp_path / "betatron.db")) as database, database:
            database.execute("UPDATE alembic_version SET version_num = ?", [revision])
    urls = {"DATABASE": url, "BROKER": "redis://127.0.0.1:1", "ARTIFACT": tmp_path.as_uri()}
    finished = command(
        *arguments, env=os.environ | {f"BETATRON_{name}_URL": url for name, url in urls.items()}
    )
    assert finished.returncode == 1
    assert cause in finished.stderr and finished.stderr.count("\n") == 1


def test_a_worker_names_the_settings_that_it_lacks(command):
    assert "BETATRON_BROKER_URL: Field required" in command("worker", "inference").stderr
