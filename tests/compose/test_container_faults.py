"""Lost containers, lost networks and limits. benchmarks.containers times the same faults."""

from collections import Counter

import pytest

from betatron.client import JobFailedError
from tests.support.containers import FAULTS, HeldDrill, deployment, docker, inspect, wait_until_both_work
from tests.support.service import journal, undisturbed


@pytest.fixture(scope="module")
def running():
    with deployment("drills") as made:
        made.variables |= {"WORKER_CPUS": "1", "WORKER_MEMORY": "400m"}
        made.up(evaluation=2)
        yield made


@pytest.mark.parametrize("fault", FAULTS)
def test_nothing_is_lost_or_recorded_twice(running, fault):
    drill = HeldDrill(running)
    FAULTS[fault](drill)
    wait_until_both_work(running)

    assert running.service.download(drill.id) == undisturbed(**drill.PARAMS)
    job, starts = running.client.job(drill.id), Counter(index for index, _ in journal(drill.gate))
    assert job.steps_done == job.steps_total and running.service.log(drill.id).count("succeeded") == 1
    assert [starts[index] for index in (0, 1, 4, 5)] == [1] * 4
    if fault.startswith("worker"):
        assert starts[2] + starts[3] == 3 and "stopped answering" in running.service.log(drill.id)


def test_down_leaves_only_the_named_volumes(running):
    def volumes():
        mounts = [mount for container in running.containers() for mount in inspect(container)["Mounts"]]
        return {mount["Name"] for mount in mounts if mount["Type"] == "volume"}

    used = volumes()
    running.make("down")
    left = used & set(docker("volume", "ls", "-q").split())
    assert not running.containers()
    running.up(evaluation=2)
    assert left == {f"{running.name}_{name}" for name in ("artifacts", "cache", "database")}


def test_a_worker_keeps_to_its_cores(running):
    job = running.client.wait(running.service.post("jobs", {"kind": "threads", "params": {}})["id"])
    assert job.summary == {"blas": 1, "numba": 1, "tensorflow": 1}
    count = "from betatron.jobs.local import usable_cores; print(usable_cores())"
    assert running.inside("evaluation", f"python -c '{count}'") == "1"


def test_a_step_that_is_killed_for_memory_says_so_and_its_worker_goes_on(running):
    started = [inspect(container)["State"]["StartedAt"] for container in running.containers("evaluation")]
    job_id = running.service.post("jobs", {"kind": "hoard", "params": {"size": 600 << 20}})["id"]
    with pytest.raises(JobFailedError, match="killed for lack of memory"):
        running.client.wait(job_id)
    assert "will run again: its process was killed for lack of memory" in running.service.log(job_id)
    wait_until_both_work(running)
    assert started == [inspect(one)["State"]["StartedAt"] for one in running.containers("evaluation")]
