"""One set of data, through an upgrade from the last release, a backup, and a restore into empty volumes."""

import os
import subprocess

import pytest

from tests.support.containers import OVERRIDES, deployment, docker, run
from tests.support.service import ROOT

RELEASE = "9cea086"  # 0.2.0


@pytest.fixture
def released(tmp_path):
    """Its checkout, with its image built by its own Dockerfile."""
    if subprocess.run(["git", "cat-file", "-e", RELEASE], cwd=ROOT, capture_output=True).returncode:
        pytest.skip(f"this checkout's history doesn't reach {RELEASE}")
    run("git", "archive", "--output", tmp_path / "released.tar", RELEASE, cwd=ROOT)
    (folder := tmp_path / "released").mkdir()
    run("tar", "-xf", tmp_path / "released.tar", "-C", folder)
    base = [f"--build-arg=BASE={image}"] if (image := os.environ.get("PYTHON_IMAGE")) else []
    docker("build", "--tag", "betatron-test-released", "--file", folder / "docker/Dockerfile", *base, folder)
    return folder


class Stored:
    """An upload, a result, a dataset, an open stream, a key and a job that no worker has taken."""

    def __init__(self, on, recording, frames):
        service = on.service
        self.tune = {"file": service.upload("turns.npy", recording.read_bytes()), "window": [0.26, 0.3]}
        self.jobs = [
            service.post("jobs", {"kind": "tune", "params": self.tune, "labels": {"fill": "9000"}})["id"],
            service.post("jobs", {"kind": "simulate.spectra", "params": {"samples": 1000}})["id"],
        ]
        for job_id in self.jobs:
            while service.get(f"jobs/{job_id}", wait=30)["state"] in ("queued", "running"):
                pass
        self.stream = service.post("streams", {"options": {"window": [0.26, 0.3]}})["id"]
        service.post(f"streams/{self.stream}/frames", {"frames": frames[:30].tolist()})
        self.key = service.post("keys", {"name": "reader", "access": "read"})["key"]
        on.compose("stop", "evaluation")
        self.waiting = service.post("jobs", {"kind": "evaluate.tune", "params": {"samples": 100}})["id"]
        self.seen = self._read(on)

    def _read(self, on):
        with on.service.as_key(self.key) as http:

            def get(address, **query):
                return http.get(address, params=query or None).raise_for_status()

            files = {
                (job_id, file["path"]): get(f"{collection}/{job_id}/files/{file['path']}").content
                for collection, job_id in zip(("results", "datasets"), self.jobs, strict=True)
                for file in get(f"{collection}/{job_id}").json()["files"]
            }
            answers = get(f"streams/{self.stream}/tunes", after=-1, limit=30).json()["answers"]
            history = get("history/tunes", label="fill=9000").json()["items"]
        assert files and history and len(answers) == 30
        return files, [answer["tune"] for answer in answers], [point["tune"] for point in history]

    def check(self, on, frames):
        assert self._read(on) == self.seen
        on.client.wait(self.waiting)
        assert on.client.run("tune", **self.tune).summary["last_tune"] == pytest.approx(0.281, abs=1e-4)
        answers = [on.client.stream(self.stream).send(frame) for frame in frames[30:]]
        assert answers[-1].frame == 59 and answers[-1].tune == pytest.approx(0.281, abs=1e-4)


def test_an_upgrade_keeps_everything(released, recording, frames):
    with deployment() as running:
        running.use_files(released / "docker-compose.yml", OVERRIDES / "released.yml")
        running.up(training=0)
        stored = Stored(running, recording, frames)

        running.use_files(ROOT / "docker-compose.yml")
        running.make("down")
        running.up(training=0)
        stored.check(running, frames)


def test_a_backup_restores_into_empty_volumes(recording, frames, tmp_path):
    (backup := tmp_path / "a backup").mkdir(mode=0o700)
    if os.geteuid() == 0:  # The folder of a user who is neither root nor the image's.
        os.chown(backup, 1000, 1000)
    with deployment() as running:
        running.up(training=0)
        stored = Stored(running, recording, frames)
        for _ in range(2):
            assert "3 jobs" in running.make("backup", FOLDER=backup)
        with pytest.raises(AssertionError, match="the database is in use"):
            running.make("restore", FOLDER=backup)
    assert {path.stat().st_uid for path in backup.rglob("*")} == {backup.stat().st_uid}

    with deployment() as restored:
        restored.make("restore", FOLDER=backup)
        restored.up(training=0)
        assert restored.key == running.key
        stored.check(restored, frames)
