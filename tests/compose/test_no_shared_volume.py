"""Containers that share only the database, the broker and an S3 server, as on several machines."""

import subprocess

import pytest

from tests.support.containers import deployment, docker, inspect
from tests.support.servers import wait_for


@pytest.fixture(scope="module")
def running():
    with deployment("s3") as made:
        made.up(inference=2, training=0)
        # A folder under the filer's /buckets is a bucket.
        script = "import httpx; httpx.post('http://s3:8888/buckets/betatron/').raise_for_status()"
        create = ["docker", "exec", *made.containers("api"), "python", "-c", script]
        wait_for(lambda: subprocess.run(create, capture_output=True).returncode == 0, 120)
        yield made


def test_one_worker_reads_what_another_wrote(running):
    mounts = [mount["Source"] for one in running.containers() for mount in inspect(one)["Mounts"]]
    assert len(mounts) == len(set(mounts))
    fill = running.client.run("simulate.beam", fills=1, frames=100)
    recording, truth = f"{fill.stored_id}/fill0.npy", fill.table("fill0.csv")
    tunes = running.client.run("tune", file=recording).table()
    assert tunes["tune"].median() == pytest.approx(truth["tune"].median(), abs=2e-3)
    assert not running.inside("api", "ls /artifacts")


def test_a_stream_moves_between_two_containers(running, frames):
    def track(before_frame):
        with running.client.open_stream(window=(0.26, 0.3)) as stream:
            for number, frame in enumerate(frames):
                for command in before_frame.get(number, ()):
                    docker(*command)
                stream.send(frame, time=1e9 + number * 2048 / 11245.5)
            return stream.table()

    first, second = running.containers("inference")
    docker("stop", second)
    moved = track({20: [("start", second), ("kill", first)], 40: [("start", first), ("stop", second)]})
    assert moved.equals(track({})) and list(moved["frame"]) == list(range(60))
    assert moved["tune"].iloc[-1] == pytest.approx(0.281, abs=1e-4)
