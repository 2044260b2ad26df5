"""What takes space, and giving it back."""

import hashlib
import time
from pathlib import Path

import numpy as np
import pytest
from sqlalchemy import event, func, insert, select, update

from betatron.jobs.sweep import free_files
from betatron.reports.assets import PLOTLY_SCRIPT
from betatron.store import pruning
from betatron.store.history import add_tunes
from betatron.store.streams import AnswerRow, StreamRow
from betatron.store.tables import TuneRow

HOUR = 3600


def stream_of(here, hours, **body):
    """An open stream with a frame for each of the last `hours` hours."""
    stream = here.call("POST", "streams", json=body).json["id"]
    times = (time.time() - HOUR * (hours - 0.5 - np.arange(hours))).tolist()
    answer = {"stream_id": stream, "tune": 0.28, "status": "ok", "fast": 0, "slow": 0, "stable": True}
    with here.backend.engine.begin() as sql:
        sql.execute(insert(AnswerRow), [answer | {"frame": n, "time": at} for n, at in enumerate(times)])
        add_tunes(sql, stream, [(n, at, 0.28, None) for n, at in enumerate(times)])
        sql.execute(update(StreamRow).filter_by(id=stream).values(frames=hours, received_at=times[-1]))
    return stream


def shown(here, stream):
    answers = here.call("GET", f"streams/{stream}/tunes").json["answers"]
    assert len(here.call("GET", f"history/tunes?source={stream}").json["items"]) == len(answers)
    return len(answers)


def rows(here, stream):
    with here.backend.engine.connect() as sql:
        columns = AnswerRow.stream_id, TuneRow.source_id
        return [sql.scalar(select(func.count()).where(column == stream)) for column in columns]


def test_a_stream_is_trimmed_by_age_once_or_always(here, monkeypatch):
    monkeypatch.setattr(pruning, "ROWS_A_STEP", 7)
    trimmed, limited, whole = stream_of(here, 100), stream_of(here, 100, keep_days=1), stream_of(here, 100)
    here.call("POST", f"streams/{trimmed}/trim", json={"older_than_days": 2})
    pruning.trim_to_retention(here.backend.engine)
    assert [shown(here, one) for one in (trimmed, limited, whole)] == [48, 24, 100]
    pruning.prune(here.backend.engine)
    assert [rows(here, one) for one in (trimmed, limited, whole)] == [[48, 48], [24, 24], [100, 100]]
    assert here.call("PATCH", f"streams/{whole}", json={"keep_days": 0.5}).json["keep_days"] == 0.5
    assert shown(here, whole) == 12
    assert here.http.post(f"/api/v1/streams/{whole}/trim", json={}).status_code == 422


def test_a_stream_is_deleted_in_small_steps_and_its_space_comes_back(here):
    def note(_connection, cursor, statement, *_):
        if statement.startswith("DELETE"):
            deleted.append(cursor.rowcount)

    def disk_use():
        file = Path(engine.url.database)
        return file.stat().st_size if engine.name == "sqlite" else 0

    engine, deleted, stream = here.backend.engine, [], stream_of(here, 20_000)
    full = disk_use()
    event.listen(engine, "after_cursor_execute", note)
    try:
        here.call("DELETE", f"streams/{stream}")
        assert here.http.get(f"/api/v1/streams/{stream}").status_code == 404
        assert here.call("GET", f"history/tunes?source={stream}").json["items"] == []
        pruning.prune(engine)
    finally:
        event.remove(engine, "after_cursor_execute", note)
    assert max(deleted) == pruning.ROWS_A_STEP and rows(here, stream) == [0, 0]
    assert disk_use() <= full / 3


def test_open_streams_come_first_and_a_silent_one_is_not_live(here):
    silent, fresh = (stream_of(here, 2, name=name, tags=["listed"]) for name in ("silent", "fresh"))
    closed = [here.call("POST", "streams", json={"tags": ["listed"]}).json["id"] for _ in range(3)]
    with here.backend.engine.begin() as sql:
        sql.execute(update(StreamRow).filter_by(id=fresh).values(received_at=time.time() + 600))
        sql.execute(update(AnswerRow).filter_by(stream_id=fresh).values(tune=None, status="no_peak"))
    for stream in closed:
        here.call("POST", f"streams/{stream}/close")
    listed = here.items("streams", q="#listed", limit=2)
    assert [one["id"] for one in listed] == [fresh, silent, *closed[::-1]]
    assert [one["live"] for one in listed] == [True, False, False, False, False]
    assert listed[1]["age"] == pytest.approx(HOUR / 2, abs=600) and not listed[0]["last"]["stable"]
    assert [one["id"] for one in here.items("streams", q="#listed, tune>0.27")] == [silent]
    assert not here.call("POST", f"streams/{fresh}/close").json["live"]


def test_plotly_is_stored_once_and_each_report_downloads_whole(here, tmp_path):
    np.save(tmp_path / "turns.npy", np.cos(2 * np.pi * 0.28 * np.arange(5000)))
    params, script = {"file": here.upload(tmp_path / "turns.npy"), "method": "bq"}, PLOTLY_SCRIPT.read_bytes()
    first = here.run("tune", params)["id"]
    with_one = sum(here.stored_sizes())
    second = here.run("tune", params)["id"]
    assert sum(here.stored_sizes()) - with_one < len(script) / 10
    here.call("DELETE", f"jobs/{first}")
    free_files(here.backend)
    assert sum(here.stored_sizes()) == with_one
    page = here.call("GET", f"results/{second}/files/report.html").data
    listed = {file["path"]: file for file in here.call("GET", f"results/{second}").json["files"]}
    assert script in page and hashlib.sha256(page).hexdigest() == listed["report.html"]["sha256"]
