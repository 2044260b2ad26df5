"""`betatron backup` and `betatron restore`, between SQLite and PostgreSQL, and a folder and S3."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from betatron.cli.main import build_app
from betatron.errors import BetatronError
from betatron.files.out_folder import files_in
from betatron.jobs import steps, sweep
from betatron.store import backup
from tests.support.in_process import in_process
from tests.support.servers import new_prefix
from tests.support.service import undisturbed

RELEASED = Path(__file__).parents[1] / "store/released/0.1.0"


def betatron(*arguments, **settings):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(f"BETATRON_{name.upper()}", value or "")
        build_app()([*map(str, arguments)])


def back_up(here, folder):
    urls = here.backend.settings.model_dump(include={"database_url", "artifact_url"})
    betatron("backup", folder, api_key=here.key, **urls)


@pytest.fixture(params=["to sqlite", "to postgresql"])
def target(request):
    """The URLs to restore to. None leaves a data folder its own."""
    if request.param == "to sqlite":
        return {"database_url": None, "artifact_url": None}
    postgres, s3_url = map(request.getfixturevalue, ("postgres", "s3_url"))
    return {"database_url": postgres.new_database(), "artifact_url": new_prefix(s3_url)}


def test_a_repeated_backup_restores_results_keys_and_unfinished_jobs(
    here, target, with_drills, tmp_path, monkeypatch
):
    monkeypatch.setattr(steps, "DELIVERY_SECONDS", 0)
    np.save(tmp_path / "turns.npy", np.cos(2 * np.pi * 0.28 * np.arange(5000)))
    tune = here.run("tune", {"file": here.upload(tmp_path / "turns.npy"), "method": "bq"}, labels={"beam": 1})
    doomed = here.upload_folder({"doomed": b"gone by the second run"})
    back_up(here, tmp_path / "safe")
    first = {path: path.stat().st_mtime_ns for path in files_in(tmp_path / "safe/artifacts")}
    here.call("DELETE", f"uploads/{doomed}")
    key = here.call("POST", "keys", json={"name": tune["id"], "access": "read"}).json["key"]
    unfinished = here.submit("drill", {"steps": 2})
    here.runner.run(here.queued(unfinished)[0])
    back_up(here, tmp_path / "safe")
    changed = [path for path, stamp in first.items() if not path.exists() or path.stat().st_mtime_ns != stamp]
    assert changed == [tmp_path / f"safe/artifacts/{doomed}/0"]

    (tmp_path / "data").mkdir()
    betatron("restore", tmp_path / "safe", "--data", tmp_path / "data", **target)
    with pytest.raises(BetatronError, match="in use"):
        betatron("restore", tmp_path / "safe", "--data", tmp_path / "data", **target)
    with in_process(tmp_path / "data", **target) as restored:
        assert restored.key == here.key
        sweep.resend_lost(restored.backend)
        assert restored.backend.broker.redis.llen("evaluation:2") == 1
        for service in (restored, here):
            service.complete(unfinished)
        restored.run("drill", {})
        restored.http.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {key}"
        for address in ("jobs?label=beam=1", "history/tunes", f"results/{tune['id']}/archive"):
            assert restored.call("GET", address).data == here.call("GET", address).data
        numbers = restored.call("GET", f"results/{unfinished}/files/numbers.txt").data
        assert numbers == undisturbed(steps=2)["numbers.txt"]


def test_a_file_that_is_deleted_during_a_backup_leaves_it_consistent(here, tmp_path, monkeypatch):
    def delete_then_copy(*arguments):
        here.http.delete(f"/api/v1/uploads/{doomed}")
        sweep.free_files(here.backend)
        return copy_files(*arguments)

    doomed, copy_files = here.upload_folder({"doomed": b"1"}), backup._copy_files
    monkeypatch.setattr(backup, "_copy_files", delete_then_copy)
    back_up(here, tmp_path / "safe")
    betatron("restore", tmp_path / "safe", "--data", tmp_path / "data")


@pytest.fixture
def released(tmp_path):
    """A data folder of the first release."""
    shutil.copytree(RELEASED / "artifacts", tmp_path / "old/artifacts")
    with closing(sqlite3.connect(tmp_path / "old/betatron.db")) as database:
        database.executescript((RELEASED / "database.sql").read_text())
    return tmp_path / "old"


def test_an_earlier_releases_data_is_backed_up_before_its_upgrade(released, target, tmp_path):
    betatron("backup", tmp_path / "safe", "--data", released)
    betatron("restore", tmp_path / "safe", "--data", tmp_path, **target)
    with in_process(tmp_path, **target) as restored:
        assert [job["name"] for job in restored.items("jobs", q="turns.npy")] == ["waiting", "fill"]


def test_a_backup_is_never_spoiled_and_spoils_nothing(here, released, tmp_path):
    betatron("backup", tmp_path / "safe", "--data", released)
    before = {path: path.read_bytes() for path in files_in(tmp_path / "safe")}
    with pytest.raises(BetatronError, match="a backup of other data"):
        back_up(here, tmp_path / "safe")
    with pytest.raises(BetatronError, match="no such database"):
        betatron("backup", tmp_path / "safe", "--data", tmp_path / "typo")
    with pytest.raises(BetatronError, match="something other than a backup"):
        back_up(here, released)
    assert before == {path: path.read_bytes() for path in files_in(tmp_path / "safe")}

    files_in(tmp_path / "safe/artifacts")[0].write_text("damaged")
    with pytest.raises(BetatronError, match="damaged"):
        betatron("restore", tmp_path / "safe", "--data", tmp_path / "data")
    betatron("backup", tmp_path / "safe", "--data", released)
    betatron("restore", tmp_path / "safe", "--data", tmp_path / "data")
