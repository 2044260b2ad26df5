"""The backup and the restore that docs/deployment.md describes."""

import shutil
import sqlite3
import subprocess
from contextlib import closing

from betatron.jobs import steps, sweep
from tests.support.in_process import in_process
from tests.support.service import undisturbed


def test_a_backup_of_a_live_service_restores_results_keys_and_unfinished_jobs(
    here, database_url, with_drills, tmp_path, request, monkeypatch
):
    monkeypatch.setattr(steps, "DELIVERY_SECONDS", 0)
    key = here.call("POST", "keys", json={"name": "kept", "access": "read"}).json["key"]
    finished = here.run("drill", {"seed": 1}, labels={"beam": 1})
    unfinished = here.submit("drill", {"steps": 2})
    here.runner.run(here.queued(unfinished)[0])

    restored_url = None
    if database_url:
        postgres, dump = request.getfixturevalue("postgres"), tmp_path / "betatron.dump"
        restored_url = postgres.new_database()
        backup = [postgres.programs / "pg_dump", "--format=custom", f"--file={dump}", database_url]
        restore = [postgres.programs / "pg_restore", "--no-owner", f"--dbname={restored_url}", dump]
        for command in (backup, restore):
            subprocess.run(command, check=True)
    else:
        with closing(sqlite3.connect(here.backend.engine.url.database)) as database:
            database.execute("VACUUM INTO ?", [str(tmp_path / "betatron.db")])
    shutil.copytree(here.backend.artifacts.root, tmp_path / "artifacts")
    shutil.rmtree(here.backend.artifacts.root)

    with in_process(tmp_path, restored_url) as restored:
        sweep.resend_lost(restored.backend)
        assert restored.backend.broker.redis.llen("evaluation:2") == 1
        restored.complete(unfinished)
        restored.http.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {key}"
        assert restored.call("GET", "jobs?label=beam=1").json["items"] == [finished]
        for job_id, params in ((finished["id"], {"seed": 1}), (unfinished, {"steps": 2})):
            numbers = restored.call("GET", f"results/{job_id}/files/numbers.txt").data
            assert numbers == undisturbed(**params)["numbers.txt"]
