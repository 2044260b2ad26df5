"""No accepted job is lost and no result is written twice, whatever dies.

Every test holds a job in the middle of a step, breaks something, and compares the result with an
undisturbed run's. They share their processes, so each leaves the deployment whole.
"""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from redis import Redis

from betatron.client import Client
from tests.support.chaos import run_chaos
from tests.support.servers import wait_for
from tests.support.service import is_gone, journal, running_service, started, undisturbed, up

DRILL = {"steps": 4, "seed": 11, "size": 100}


@contextmanager
def mid_job(service, gate):
    """Yields the job, whose first step is done, and the process that runs its second."""
    job_id = service.drill(**DRILL, folder=gate, held=1)
    yield job_id, started(gate, 2)
    (gate / "go").touch()
    assert service.ended(job_id)["steps_done"] == 5
    expected = undisturbed(**DRILL)
    assert service.download(job_id) == expected
    assert [index for index, _ in journal(gate)].count(0) == 1
    wait_for(lambda: len(service.stored(job_id)) == len(expected))


def test_a_killed_pool_process_resumes_ahead_of_a_backlog(service, gate):
    with mid_job(service, gate) as (job_id, process):
        backlog = [service.drill(seconds=0.5) for _ in range(20)]
        process.kill()
        started(gate, 3)
        assert "SIGKILL" in service.log(job_id)
        assert service.get(f"jobs/{backlog[-1]}")["state"] == "queued"
        for waiting in backlog:
            service.http.post(f"jobs/{waiting}/cancel")


def test_a_killed_worker(service, gate):
    with mid_job(service, gate) as (job_id, process):
        process.parent().kill()
        wait_for(lambda: is_gone(process))
        assert wait_for(service.stack.supervise) == ["evaluation"]
        wait_for(lambda: "died or stopped answering" in service.log(job_id))
    # The new worker removed the old one's temporary files.
    assert len(list(Path(service.stack.environment["TMPDIR"]).glob("betatron-worker-*"))) == 1


def test_a_stopped_worker_hands_its_step_back(service, gate):
    with mid_job(service, gate) as (job_id, _):
        worker = service.stack.processes["evaluation"]
        worker.terminate()
        assert worker.wait(30) == 0
        assert service.steps(job_id)[1]["message"] == "its worker was stopped"
        assert service.get("workers")["workers"] == []
        service.stack.start("evaluation")


def test_a_worker_frozen_past_its_lease_writes_nothing_twice(service, gate):
    with mid_job(service, gate) as (job_id, _):
        with service.frozen("evaluation"):
            service.add_worker("relief")
            (gate / "go").touch()
            service.ended(job_id)
            service.stack.stop(["relief"])
        # Thawed, it finishes its copy of the step, or is killed for it. Either way it works on.
        service.ended(service.drill())
        assert service.steps(job_id)[1]["attempt"] == 2


def test_a_client_waits_through_a_killed_api(service, gate):
    with mid_job(service, gate) as (job_id, _), ThreadPoolExecutor() as pool:
        client = Client(service.stack.url, service.stack.key)
        assert client.job(job_id).state == "running"
        waiting = pool.submit(client.wait, job_id)
        service.stack.kill("api")  # Its child too, which could otherwise still answer.
        (gate / "go").touch()
        assert wait_for(service.stack.supervise) == ["api"]
        assert waiting.result(90).state == "succeeded"


@pytest.mark.parametrize("saved", [False, True], ids=["wiped", "restored"])
def test_a_killed_broker(service, gate, saved):
    with mid_job(service, gate):
        if saved:
            Redis.from_url(service.stack.environment["BETATRON_BROKER_URL"]).save()
        unsaved = service.drill()
        service.stack.kill("redis")
        assert service.http.get(f"{service.stack.url}/healthz").status_code == 503
        unsent = service.drill()
        service.stack.start("redis")
        service.stack.wait_until_ready()
        (service.stack.logs.parent / "dump.rdb").unlink(missing_ok=not saved)
        # The lost messages are found although their queue isn't empty.
        later = service.drill()
    for job_id in (unsaved, unsent, later):
        service.ended(job_id)


def test_a_broker_killed_between_a_delivery_and_its_acknowledgement(service):
    service.ended(service.drill())
    process, redis = (
        service.tree("evaluation")[1],
        Redis.from_url(service.stack.environment["BETATRON_BROKER_URL"]),
    )
    wait_for(
        lambda: any(client["cmd"] == "brpop" and "b" in client["flags"] for client in redis.client_list())
    )
    process.suspend()
    job_id = service.drill()
    wait_for(lambda: not redis.llen("evaluation:2"))
    service.stack.kill("redis")
    process.resume()
    service.get(f"jobs/{job_id}", wait=1)
    service.stack.start("redis")
    service.stack.wait_until_ready()
    service.ended(job_id)


def test_a_database_that_crashes_and_stays_away_past_the_lease(service, gate, database_url, request):
    if not database_url:
        pytest.skip("SQLite has no server")
    postgres = request.getfixturevalue("postgres")
    with mid_job(service, gate):
        with postgres.crashed():
            assert service.http.get("jobs").json()["message"] == "the database is unavailable; try again"
            (gate / "go").touch()
            log = service.stack.logs / "evaluation.log"
            wait_for(lambda: log.read_text().count("Connection refused") > 5)
        service.stack.check()


def test_code_that_holds_the_interpreter_past_the_lease_keeps_its_step(service, gate):
    job_id = service.drill(folder=gate, trouble="hold_gil")
    service.ended(job_id)
    assert service.steps(job_id)[0]["attempt"] == 1


def test_seeded_chaos(service, database_url, request):
    postgres = request.getfixturevalue("postgres") if database_url else None
    outcome = run_chaos(service, jobs=24, faults=3, seed=1 if postgres else 2, postgres=postgres)
    assert (outcome.succeeded, outcome.wrong, outcome.duplicated) == (24, 0, 0)


@contextmanager
def small_disk(folder, megabytes):
    """A real file system, mounted in a namespace of its own, which needs no root.

    Yields its path from outside, and the start of a command that runs inside.
    """
    script = f'mount -t tmpfs -o size={megabytes}m tmpfs "$0" && echo mounted && read -r _'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this machine allows no user namespaces")
        inside = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        yield Path(f"/proc/{holder.pid}/root{folder}"), inside


def test_a_data_folder_survives_its_disk_being_filled(tmp_path):
    def post(megabytes, joined=iter):
        start = b'--b\r\nContent-Disposition: form-data; name="file"; filename="big"\r\n\r\n'
        body = joined([start, *[bytes(1 << 20)] * megabytes, b"\r\n--b--\r\n"])
        form = {"Content-Type": "multipart/form-data; boundary=b"}
        return http.post("/api/v1/uploads", content=body, headers=form)

    def fill():
        wait_for((disk / "betatron.db-reserve").exists)
        with suppress(OSError), (disk / "another program's").open("ab") as file:
            file.write(bytes(32 << 20))

    def submit():
        return http.post("/api/v1/jobs", json={"kind": "drill", "params": {"steps": 1000}}).status_code

    def delete_and_recover(upload):
        assert http.delete(f"/api/v1/uploads/{upload}").status_code == 204
        wait_for(lambda: http.get("/healthz").status_code == 200)

    with small_disk(tmp_path, 32) as (disk, inside):
        with up(tmp_path, None, inside) as (_, http):
            for joined in (iter, b"".join):  # Without and with a stated length.
                assert post(40, joined).status_code == 507
                assert shutil.disk_usage(disk).free > 28 << 20 and http.get("/healthz").status_code == 200
            first, second = (post(10).json()["id"] for _ in range(2))
            fill()
            assert submit() == http.get("/healthz").status_code == 507
            delete_and_recover(first)
            wait_for((disk / "betatron.db-reserve").exists)
        fill()
        with up(tmp_path, None, inside) as (_, http):
            delete_and_recover(second)
            assert submit() == 202


def test_a_full_artifact_disk_refuses_uploads_and_holds_jobs(
    database_url, tmp_path, tmp_path_factory, request
):
    url = database_url and request.getfixturevalue("postgres").new_database()
    with (
        small_disk(tmp_path_factory.mktemp("disk"), 4) as (disk, _),
        running_service(tmp_path, database_url=url, artifact_url=disk.as_uri()) as service,
    ):
        ballast = service.upload("ballast", os.urandom(3 << 20))
        refused = service.http.post("uploads", files={"file": ("more", bytes(2 << 20))})
        assert (refused.status_code, refused.json()["message"]) == (507, "the artifact store is full")
        job_id = service.drill(size=2 << 20)
        wait_for(lambda: service.get(f"jobs/{job_id}")["message"] == "waiting: the artifact store is full")

        assert service.http.delete(f"uploads/{ballast}").status_code == 204
        service.ended(job_id)
        assert service.download(job_id) == undisturbed(size=2 << 20)
        assert service.steps(job_id)[0]["attempt"] == 1
