"""The Compose file as it is, with no override, through its published port."""

import shutil

import pytest
from playwright.sync_api import expect

from betatron.client import JobFailedError
from betatron.examples import BAD_MAGNET
from betatron.jobs.examples import example_folder
from betatron.jobs.kind import SERVICE_QUEUES
from betatron.jobs.kinds import all_kinds
from betatron.optics.lattice.recipe import BUILT_IN
from tests.support.browser import chromium
from tests.support.containers import deployment, docker, inspect
from tests.support.servers import wait_for


@pytest.fixture(scope="module")
def running():
    with deployment() as made:
        made.link = made.up()
        yield made


@pytest.fixture(scope="module")
def run_example(running):
    """Runs a kind's example once, after those that make its inputs, and returns the finished job."""
    kinds, jobs = {kind["name"]: kind["example"] for kind in running.service.get("kinds")["items"]}, {}

    def run(name):
        if name not in jobs:
            for maker in kinds[name]["needs"].values():
                run(maker)
            body = {"kind": name, "params": kinds[name]["params"], "name": example_folder(all_kinds()[name])}
            jobs[name] = running.client.wait(running.service.post("jobs", body)["id"])
        return jobs[name]

    return run


def test_the_first_jobs_and_the_first_stream_are_right_and_compile_nothing(running, run_example, frames):
    assert run_example("tune").summary["last_tune"] == pytest.approx(0.29, abs=1e-3)
    assert run_example("magnets").summary["suspects"][0]["name"] == BAD_MAGNET
    with running.client.open_stream(window=(0.26, 0.3)) as stream:
        answers = [stream.send(frame) for frame in frames]
    assert answers[-1].tune == pytest.approx(0.281, abs=1e-4)
    for service in ("simulation", "inference"):
        assert not running.inside(service, 'diff -rq /opt/kernels "$NUMBA_CACHE_DIR" || true')


@pytest.mark.parametrize("kind", all_kinds())
def test_every_kind_runs_its_example(running, run_example, kind):
    assert (running.client.download(run_example(kind)).folder / "summary.json").is_file()


def test_the_printed_link_opens_the_console_and_a_result(running, run_example):
    job, faults = run_example("tune"), []
    with chromium() as browser:
        page = browser.new_page()
        page.on("pageerror", faults.append)
        page.on("requestfailed", lambda request: print(request.url, request.failure))
        page.on("response", lambda answer: answer.status >= 400 and faults.append(answer.url))
        page.goto(running.link)
        expect(page.locator("h1")).to_have_text("Jobs", timeout=60_000)
        page.goto(f"{running.url}/#/jobs/{job.id}")
        page.locator(".plot").first.scroll_into_view_if_needed()
        expect(page.locator(".scatterlayer .trace").first).to_be_attached(timeout=60_000)
    assert not faults


def test_the_lhc_loads_from_a_folder_of_the_host(running, reference_data):
    lattice = running.client.run("register.lattice", model="lhc-2016-40cm")
    assert [lattice.summary["beams"][0][name] for name in ("tune_x", "tune_y")] == pytest.approx(
        [64.28, 59.31], abs=1e-3
    )


def test_an_uploaded_madx_file_reaches_nothing_outside_its_folder(running, tmp_path):
    def register(statements):
        folder = shutil.copytree(BUILT_IN["collider"], tmp_path / "lattice", dirs_exist_ok=True)
        with (folder / "collider.madx").open("a") as file:
            print(statements, file=file)
        return running.client.run("register.lattice", model=folder)

    running.inside("simulation", "mkdir /cache/mine && echo 'value = 7;' > /cache/mine/kept.madx")
    register('system, "echo > /cache/mine/by_shell"; removefile, file="/cache/mine/kept.madx";')
    assert running.inside("simulation", "ls /cache/mine") == "kept.madx"
    with pytest.raises(JobFailedError, match="isn't among its files"):
        register('call, file="/cache/mine/kept.madx";')


def test_nothing_is_root_and_only_the_api_is_on_a_network_that_leads_out(running):
    for service in ("api", "redis", "postgres", *SERVICE_QUEUES):
        settings = inspect(running.containers(service)[0])
        assert running.inside(service, "id -u") != "0"
        leads_out = any(not inspect(name)["Internal"] for name in settings["NetworkSettings"]["Networks"])
        assert leads_out == bool(settings["HostConfig"]["PortBindings"]) == (service == "api")
        if service not in ("redis", "postgres"):
            assert "Read-only" in running.inside(service, "touch /var/tmp/file 2>&1 || true")


def test_up_again_keeps_the_secrets_and_the_containers(running):
    secrets, containers = running.secrets.read_text(), running.containers()
    assert running.up() == running.link
    assert (running.secrets.read_text(), running.containers()) == (secrets, containers)
    assert running.secrets.stat().st_mode & 0o777 == 0o600


def test_workers_join_and_leave_in_the_middle_of_a_fan_out(running, run_example):
    params = {"refiners": 16, "starts": 1, "start_steps": 10, "steps": 10, "samples": 1600, "batches": 20}
    params |= {"recording": f"{run_example('example').id}/ramp.npy", "keep_dataset": True}
    undisturbed = running.client.run("train.refined", **params)

    def refiners():
        return [step for step in running.steps(job.id, state="done") if step["stage"] == "refiners"]

    # The first worker is slowed down, or it would finish before the others have loaded TensorFlow.
    job, (first,) = running.client.submit("train.refined", **params), running.containers("training")
    wait_for(refiners, 120)
    docker("update", "--cpu-quota", 2000, first)
    running.up(training=3)
    wait_for(lambda: len({step["worker"] for step in refiners()}) == 3, 300)
    for container in running.containers("training"):
        docker("update", "--cpu-quota", 5000, container)
    done = refiners()
    running.up(training=1)
    assert running.containers("training") == [first] and len(refiners()) < 16
    docker("update", "--cpu-quota", -1, first)

    disturbed = running.client.download(running.client.wait(job.id))
    assert all(step in refiners() for step in done)
    assert contents(disturbed.folder) == contents(undisturbed.folder)


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("[!.]*") if file.is_file()}
