import contextlib
import resource
import socket
import threading
import uuid

import httpx
import numpy as np
import pandas as pd
import psutil
import pytest

import betatron
from betatron import (
    AccessError,
    Client,
    ConflictError,
    InputError,
    JobFailedError,
    NotFoundError,
    UnavailableError,
)
from betatron.cli.stack import free_port


def test_a_server_gives_what_the_same_call_gives_here(client, example, tmp_path):
    params = {"file": example / "ramp.npy", "window": np.array([0.26, 0.31])}
    here, there = betatron.run("tune", **params), client.run("tune", tmp_path / "tune", **params)
    assert there.folder == tmp_path / "tune"
    assert there.files == here.files
    # The tracker is compiled with fast math, so its last digits aren't fixed.
    assert there.summary["median_tune"] == pytest.approx(here.summary["median_tune"], abs=1e-7)
    pd.testing.assert_frame_equal(there.table(), here.table(), rtol=0, atol=1e-7)


def test_jobs_and_history_come_as_tables(client, example):
    fill = uuid.uuid4().hex
    labels = {"fill": fill, "beam": np.int64(1)}
    first = client.submit(
        "tune", "a", labels=labels, measured_at="2026-05-01T08:00", file=example / "ramp.npy"
    )
    client.wait(first.id)
    second = client.wait(client.rerun(first.id, "b", method="bq", window=(0.26, 0.31)).id)
    assert second.params["file"] == first.params["file"]

    jobs = client.jobs(label={"fill": fill})
    assert jobs[["name", "method", "beam"]].to_numpy().tolist() == [["b", "bq", "1"], ["a", "tracker", "1"]]
    assert client.jobs(label={"fill": "none"}).empty

    history = client.tune_history(source=first.id, since=pd.Timestamp("2026-05-01T08:00:10"))
    table = client.download(first.id).table().dropna().query("time >= 10")
    np.testing.assert_allclose(history["tune"], table["tune"])
    assert history["time"].min() >= pd.Timestamp("2026-05-01T08:00:10Z")


def test_a_result_from_the_server_is_passed_on_by_reference(client):
    spectra = client.run("simulate.spectra", samples=100)
    job = client.submit("channels", file=spectra)
    assert [(parent.type, parent.id) for parent in job.inputs] == [("dataset", spectra.stored_id)]


def test_listings_cross_pages(client, example, monkeypatch):
    monkeypatch.setattr("betatron.client.connection.PAGE_SIZE", 2)
    uploads = [client.upload(example / "ramp_truth.csv") for _ in range(5)]
    assert [upload.id for upload in client.stored("uploads", limit=5)] == uploads[::-1]


def test_odd_file_names_come_back_unchanged(client, tmp_path):
    names = ["a b#1?.txt", "β/100%.txt", 'say "x".txt']
    for name in names:
        (tmp_path / "folder" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "folder" / name).write_text(name)
    fetched = client.fetch("uploads", client.upload(tmp_path / "folder"))
    assert [(fetched.folder / "folder" / name).read_text() for name in names] == names


def test_a_folder_may_have_more_files_than_can_be_open_at_once(client, tmp_path):
    for number in range(100):
        (tmp_path / f"{number}.txt").write_text(str(number))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 50, limits[1]))
    try:
        upload = client.upload(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(client.resource("uploads", upload).files) == 100


def test_a_download_replaces_an_earlier_runs_files(client, example, tmp_path):
    betatron.run("tune", tmp_path, file=example / "planes.h5", channel=["H", "V"])
    assert (tmp_path / "tune2.csv").exists()
    client.run("tune", tmp_path, file=example / "planes.h5", channel="H")
    assert not (tmp_path / "tune2.csv").exists()


def test_a_download_spares_the_jobs_inputs(client, example, tmp_path):
    params = {"model": "collider", "measurement": example / "b1"}
    applied = (
        client.run("magnets", tmp_path, **params).folder / "correction/changeparameters_iter_correct.madx"
    )
    before = applied.read_bytes()
    with pytest.raises(InputError, match="is an input"):
        client.run("magnets", tmp_path, applied=applied, **params)
    assert applied.read_bytes() == before


def test_each_failure_has_its_type_and_names_its_cause(client, stack, tmp_path):
    with pytest.raises(AccessError, match="key"):
        Client(stack.url, "wrong").workers()
    with pytest.raises(NotFoundError):
        client.job("../workers")
    with pytest.raises(InputError, match="window"):
        client.submit("tune", file="any", window=(0.3, 0.2))
    with pytest.raises(InputError, match=r"missing\.npy: no such file here"):
        client.submit("tune", file="missing.npy")
    with pytest.raises(InputError, match="starts with http"):
        Client("localhost:8000", "key")
    with pytest.raises(UnavailableError, match="betatron up"):
        Client(f"http://127.0.0.1:{free_port()}", "key", patience=0.1).workers()

    (tmp_path / "empty.npy").touch()
    with pytest.raises(JobFailedError, match=r"empty\.npy: the file is empty") as failure:
        client.run("tune", tmp_path / "out", file=tmp_path / "empty.npy")
    assert not (tmp_path / "out").exists()
    with pytest.raises(ConflictError, match="failed"):
        client.download(failure.value.job.id)


def test_a_submission_whose_answer_is_lost_is_one_job(client, stack, example):
    """A relay passes the first request on, then hangs up instead of passing the answer back."""
    upload, tag, connections = client.upload(example / "planes.h5"), uuid.uuid4().hex, []

    def copy(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)

    def relay(listener):
        for lose_the_answer in (True, False):
            with (
                listener.accept()[0] as near,
                socket.create_connection(("127.0.0.1", httpx.URL(stack.url).port)) as far,
            ):
                connections.append(near)
                threading.Thread(target=copy, args=(near, far), daemon=True).start()
                if lose_the_answer:
                    far.recv(1)
                    near.shutdown(socket.SHUT_RDWR)
                else:
                    copy(far, near)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, args=(listener,), daemon=True).start()
        with Client(f"http://127.0.0.1:{listener.getsockname()[1]}", stack.key) as behind_the_relay:
            job = behind_the_relay.submit("channels", tags=[tag], file=upload)
    assert len(connections) == 2
    assert [found.id for found in client.find_jobs(tag=tag)] == [job.id]


def test_a_server_on_this_machine_is_not_reached_through_a_proxy(stack, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
    for name, value in {"http_proxy": address, "no_proxy": ""}.items():
        monkeypatch.setenv(name, value)
        monkeypatch.setenv(name.upper(), value)
    assert betatron.Client(stack.url, stack.key, patience=0).workers().queues
