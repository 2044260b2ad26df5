"""Tunes and magnet errors across jobs."""

import io
import json

import h5py
import numpy as np
import pandas as pd
import pytest
import tfs

from betatron.api.routes.history import MAX_EXPORTS
from betatron.jobs.outcome import metrics_of
from betatron.store.history import add_tunes
from betatron.store.labels import set_labels

NOON = pd.Timestamp("2026-05-01T12:00Z")


def history(here, what, **query):
    return pd.DataFrame(here.call("GET", f"history/{what}", query_string=query).json["items"])


def result_file(here, job, name):
    return here.call("GET", f"results/{job['id']}/files/{name}").data


@pytest.fixture(scope="module")
def tune_job(here, tmp_path_factory):
    path, turns = tmp_path_factory.mktemp("turns") / "turns.h5", np.arange(20_000)
    with h5py.File(path, "w") as file:
        for name, tune in (("LHC.BQBBQ.B2:H", 0.281), ("LHC.BQBBQ.B2:V", 0.309)):
            file[name] = np.cos(2 * np.pi * tune * turns) + np.random.default_rng(0).normal(size=len(turns))
        params = {"channel": list(file), "window": [0.26, 0.33], "method": "bq"}
    about = {"name": '=1+1 "x"', "labels": {"fill": 9000}, "measured_at": NOON.isoformat()}
    return here.run("tune", params | {"file": here.upload(path)}, **about)


def test_a_tune_jobs_frames_are_found_by_beam_plane_and_time(here, tune_job):
    assert tune_job["labels"] == {"beam": "2", "fill": "9000"}
    for plane, name in (("H", "tune.csv"), ("V", "tune2.csv")):
        written = pd.read_csv(io.BytesIO(result_file(here, tune_job, name)))
        found = history(here, "tunes", label=["beam=2", f"plane={plane}"])
        assert found["tune"].tolist() == pytest.approx(written["tune"].tolist(), abs=1e-12)
        seconds = (pd.to_datetime(found["time"], format="ISO8601") - NOON).dt.total_seconds()
        assert seconds.tolist() == pytest.approx(written["time"].tolist(), abs=1e-5)
    # 14:00 in Geneva is noon in UTC.
    second = history(here, "tunes", since="2026-05-01T14:00+02:00", until="2026-05-01T12:00:01")
    assert len(second) == 2 * (written["time"] < 1).sum()
    assert history(here, "tunes", label="beam=1", tag="none").empty


def test_a_rerun_keeps_only_the_labels_and_the_time_that_still_hold(here, tune_job):
    def rerun(job, **params):
        return here.complete(here.call("POST", f"jobs/{job['id']}/rerun", json={"params": params}).json["id"])

    vertical = rerun(tune_job, channel=["LHC.BQBBQ.B2:V"])
    horizontal = rerun(vertical, channel=["LHC.BQBBQ.B2:H"])
    assert horizontal["labels"] == {"beam": "2", "fill": "9000", "plane": "H"}
    assert horizontal["measured_at"] == tune_job["measured_at"]
    recording = here.call("GET", f"uploads/{tune_job['params']['file']}/files/turns.h5").data
    other = here.call("POST", "uploads", data={"file": (io.BytesIO(recording), "other.h5")}).json["id"]
    elsewhere = rerun(horizontal, file=other)
    assert (elsewhere["labels"], elsewhere["measured_at"]) == ({"beam": "2", "plane": "H"}, None)
    assert (horizontal["title"], elsewhere["title"]) == (tune_job["name"], "Tune other.h5")
    about = {"measured_at": "2026-06-01", "labels": {"note": "after the ramp"}, "tags": ["second try"]}
    dated = here.call("POST", f"jobs/{tune_job['id']}/rerun", json={"params": {"file": other}} | about).json
    assert {name: dated[name] for name in about} == about | {"measured_at": "2026-06-01T00:00:00Z"}
    for job in (vertical, horizontal, elsewhere, here.complete(dated["id"])):
        here.call("DELETE", f"jobs/{job['id']}")


@pytest.mark.parametrize("label", ["fill=9000", "fill=none"])
def test_each_format_holds_the_same_table_and_names_stay_text(here, tune_job, tmp_path, label):
    def exported(format):
        (tmp_path / format).write_bytes(here.call("GET", f"history/tunes?label={label}&format={format}").data)
        return tmp_path / format

    parquet, csv = pd.read_parquet(exported("parquet")), pd.read_csv(exported("csv"))
    table = tfs.read(exported("tfs"))
    tunes = history(here, "tunes", label=label).get("tune", pd.Series()).tolist()
    for column in (parquet["tune"], csv["tune"], table["TUNE"]):
        assert column.tolist() == pytest.approx(tunes, abs=1e-12)
    if tunes:
        assert (parquet["name"][0], csv["name"][0], table["NAME"][0]) == (
            '=1+1 "x"',
            '\'=1+1 "x"',
            "=1+1 'x'",
        )
        assert parquet["time"][0] == pd.Timestamp(csv["time"][0])
        assert table["TIME"][0] == pytest.approx(parquet["time"][0].timestamp(), abs=1e-5)


def test_a_long_series_is_averaged_and_keeps_its_extremes(here):
    tunes = np.random.default_rng(1).uniform(0.2, 0.3, 1000)
    with here.backend.sessions.begin() as session:
        for source, offset in (("low", 0), ("high", 0.1)):
            add_tunes(
                session, source, [(n, 1e9 + n, tune + offset, 1e-4) for n, tune in enumerate(tunes.tolist())]
            )
            set_labels(session, source, ["long"], {})
    found = history(here, "tunes", tag="long", points=10)
    low, blocks = found[found["source"] == "low"], tunes.reshape(10, 100)
    assert found["frames"].tolist() == [100] * 20
    for column, expected in (("tune", blocks.mean(1)), ("low", blocks.min(1)), ("high", blocks.max(1))):
        assert low[column].tolist() == pytest.approx(expected.tolist())


@pytest.mark.parametrize("format", ["csv", "parquet", "tfs", "json&points=0"])
def test_an_export_has_every_frame_and_is_streamed(here, tmp_path, monkeypatch, format):
    monkeypatch.setattr("betatron.store.history.ROWS_A_BATCH", 1000)
    tunes, source = np.random.default_rng(2).uniform(0.2, 0.3, 3938), format[:3]
    with here.backend.sessions.begin() as session:
        add_tunes(session, source, [(n, 1.1e9 + n, tune, None) for n, tune in enumerate(tunes.tolist())])
    chunks = list(here.call("GET", f"history/tunes?source={source}&format={format}").response)
    (tmp_path / "export").write_bytes(b"".join(chunks))
    read = {"csv": pd.read_csv, "par": pd.read_parquet, "tfs": tfs.read}.get(
        source, lambda path: pd.DataFrame(json.loads(path.read_bytes())["items"])
    )
    assert read(tmp_path / "export").rename(columns=str.lower)["tune"].tolist() == pytest.approx(tunes)
    assert len(chunks) >= 4


def test_abandoned_exports_leave_their_turn_to_others(here, tune_job):
    for _ in range(MAX_EXPORTS + 1):
        here.call("GET", "history/tunes?points=0").close()
    assert here.backend.engine.pool.checkedout() == 0


def test_a_plot_is_told_its_averaging_gaps_methods_and_true_last_tune(here, tune_job):
    frames = [*range(300), *range(600, 1000)]
    with here.backend.sessions.begin() as session:
        add_tunes(session, "gapped", [(n, 1.2e9 + n, 0.2 + n / 1e4, None) for n in frames])
    for points, seconds, gaps in ((10, 99.9, [3]), (2000, None, [300])):
        answer = here.call("GET", f"history/tunes?source=gapped&points={points}").json
        (curve,) = answer["curves"]
        assert (curve["frames"], curve["last_tune"], curve["gaps"]) == (700, pytest.approx(0.2999), gaps)
        assert answer["averaged_over"] == pytest.approx(seconds, abs=0.01)
    answer = here.call("GET", "history/tunes", query_string={"q": "fill=9000, method=BQ plane=v"}).json
    (curve,) = answer["curves"]
    assert (curve["plane"], curve["method"].lower(), curve["origin"]) == ("V", "bq", "job")
    every = history(here, "tunes", q="fill=9000")["tune"]
    assert history(here, "tunes", q="fill=9000 tune>0.295")["tune"].tolist() == every[every > 0.295].tolist()


def test_a_magnet_is_followed_over_measurements_until_they_are_deleted(here, collider_case, tmp_path):
    files = [(path.open("rb"), f"b1/{path.name}") for path in (collider_case[0] / "b1").iterdir()]
    params = {
        "model": ["collider"],
        "measurement": [here.call("POST", "uploads", data={"file": files}).json["id"]],
    }
    jobs = [here.run("magnets", params, measured_at=f"2026-05-0{day}") for day in (2, 1)]
    (tmp_path / "magnets.tfs").write_bytes(result_file(here, jobs[0], "magnets.tfs"))
    written = tfs.read(tmp_path / "magnets.tfs")
    magnet = written.iloc[3]

    found = history(here, "magnets", magnet=magnet["NAME"].lower())
    assert found["source"].tolist() == [jobs[1]["id"], jobs[0]["id"]]
    assert found.loc[1, ["error", "sigma"]].tolist() == pytest.approx([magnet["ERROR"], magnet["SIGMA"]])
    family = history(here, "magnets", family=magnet["FAMILY"], since="2026-05-02")
    assert len(family) == (written["FAMILY"] == magnet["FAMILY"]).sum()
    here.call("DELETE", f"jobs/{jobs[0]['id']}")
    assert set(history(here, "magnets")["source"]) == {jobs[1]["id"]}


def test_metrics_are_a_summarys_shallowest_numbers():
    summary = {"table": list(range(100)), "rms": 0.5, "planes": [{"pairs": 3}], "method": "fit", "none": None}
    assert list(metrics_of(summary).items())[:2] == [("rms", 0.5), ("table.0", 0)]
    assert len(metrics_of(summary)) == 50
    assert metrics_of({"planes": summary["planes"]}) == {"planes.0.pairs": 3}


def test_a_search_ignores_the_case_of_any_letter(here, with_drills):
    job_id = here.submit("drill", {}, name="Énergie ΔQ")
    assert [job["id"] for job in here.call("GET", "jobs?search=éNERGIE δq").json["items"]] == [job_id]
