"""The data folder of each release opens whole.

Each folder in `released/` is that release's SQLite dump and artifacts, with a finished tune job, a queued
one and an open stream. Only `report.html` and its script were taken out, for size.
"""

import hashlib
import io
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from betatron.store.backup import copy_rows
from betatron.store.database import briefly_connected, sqlite_url
from betatron.store.schema import migrate, revision_of
from betatron.store.streams import StreamRow
from betatron.tune.live import LiveTracker
from tests.support.in_process import in_process
from tests.support.recordings import frames_of


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def database(request):
    return request.param


@pytest.fixture(
    scope="module", params=sorted(Path(__file__).with_name("released").iterdir()), ids=lambda path: path.name
)
def upgraded(request, database, tmp_path_factory):
    folder, url = tmp_path_factory.mktemp("released"), None
    shutil.copytree(request.param / "artifacts", folder / "artifacts")
    with closing(sqlite3.connect(folder / "betatron.db")) as file:
        file.executescript((request.param / "database.sql").read_text())
    if database == "postgresql":  # The same rows, in that release's tables.
        url = request.getfixturevalue("postgres").new_database()
        with briefly_connected(sqlite_url(folder / "betatron.db")) as old, briefly_connected(url) as new:
            migrate(new, revision_of(old))
            copy_rows(old, new)
    with in_process(folder, url) as running:
        yield running


def only(upgraded, address):
    (item,) = upgraded.call("GET", address).json["items"]
    return item


def test_a_result_keeps_its_files_labels_and_history(upgraded):
    job = only(upgraded, "jobs?name=fill&tag=md&label=beam=1&metric=median_tune>0.27")
    files = upgraded.call("GET", f"results/{job['id']}").json["files"]
    assert {file["path"] for file in files} == {"report.json", "summary.json", "tune.csv"}
    for file in files:
        content = upgraded.call("GET", f"results/{job['id']}/files/{file['path']}").data
        assert hashlib.sha256(content).hexdigest() == file["sha256"]
    history = upgraded.call("GET", f"history/tunes?source={job['id']}&until=2026-05-01T12:01Z").json["items"]
    assert [row["tune"] for row in history] == pytest.approx([0.28] * 5, abs=3e-3)


def test_a_queued_job_finishes_and_an_old_one_can_be_rerun(upgraded):
    again = upgraded.call(
        "POST", f"jobs/{only(upgraded, 'results?name=fill')['id']}/rerun", json={"name": "2"}
    )
    for job_id in (only(upgraded, "jobs?name=waiting")["id"], again.json["id"]):
        assert upgraded.complete(job_id)["summary"]["median_tune"] == pytest.approx(0.28, abs=2e-3)


def test_an_open_stream_goes_on(upgraded):
    stream = only(upgraded, "streams?state=open")
    assert not stream["live"] and stream["age"] > stream["stale_after"]
    assert len(upgraded.call("GET", f"streams/{stream['id']}/tunes").json["answers"]) == 4
    recording = upgraded.call("GET", f"uploads/{only(upgraded, 'uploads')['id']}/files/turns.npy").data
    with upgraded.backend.sessions() as session:
        tracker = LiveTracker(**stream["options"]).restore(session.get(StreamRow, stream["id"]).tracker)
    # It may have to lock again.
    *_, answer = tracker.update(frames_of(np.load(io.BytesIO(recording))))
    assert answer.tune == pytest.approx(0.28, abs=3e-3)


def test_old_jobs_get_titles_and_the_file_can_shrink(upgraded):
    job = only(upgraded, "jobs?name=fill&q=turns.npy")
    renamed = upgraded.call("PATCH", f"jobs/{job['id']}", json={"name": None}).json
    assert renamed["title"] == "Tune turns.npy"
    with upgraded.backend.engine.connect() as sql:
        assert sql.dialect.name != "sqlite" or sql.exec_driver_sql("PRAGMA auto_vacuum").scalar() == 2
