"""docker-compose.yml on a Docker engine, driven through `make` as a user would, and the faults to try."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from betatron.cli.stack import free_port
from betatron.client import Client
from tests.support.servers import wait_for
from tests.support.service import ROOT, Service, journal

# Not the name that `make up` gives it: a deployment on this machine must keep its own.
IMAGE = "betatron-test"
OVERRIDES = ROOT / "tests/compose/overrides"


def run(*command, **options):
    ran = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert ran.returncode == 0, f"{command}:\n{ran.stdout[-3000:]}{ran.stderr[-3000:]}"
    return ran.stdout.strip()


docker = partial(run, "docker")


def missing_engine():
    """Why no container can run here, if none can."""
    if not shutil.which("docker"):
        return "there is no `docker` on the PATH"
    answer = subprocess.run(["docker", "info"], capture_output=True, text=True)
    return answer.returncode and f"no Docker engine answers: {answer.stderr.strip()[:200]}"


class Deployment:
    """A Compose project with secrets, volumes and a port of its own."""

    def __init__(self, folder, overrides):
        self.folder, self.name = folder, f"betatron-test-{uuid.uuid4().hex[:8]}"
        self.url, self.secrets = f"http://127.0.0.1:{free_port()}", folder / "secrets.env"
        self.gates = folder / "gates"
        self.gates.mkdir()
        # With a folder named, even an empty one, nothing is downloaded.
        lattice_files = Path(os.environ.get("BETATRON_REFERENCE_DATA", folder), "lattices/lhc2016").resolve()
        if not lattice_files.is_dir():
            (lattice_files := folder / "no-lattices").mkdir()
        self.variables = {
            "COMPOSE_PROJECT_NAME": self.name,
            "COMPOSE_ENV_FILES": self.secrets,
            "BETATRON_IMAGE": IMAGE,
            "BETATRON_LISTEN": self.url.removeprefix("http://"),
            "BETATRON_LATTICE_FILES": lattice_files,
            "GATES": self.gates,
        }
        self.use_files(ROOT / "docker-compose.yml", *(OVERRIDES / f"{name}.yml" for name in overrides))

    def use_files(self, *files):
        self.variables["COMPOSE_FILE"] = os.pathsep.join(map(str, files))

    def _run(self, *command):
        own = re.compile("BETATRON_|COMPOSE_|WORKER_|MAKE|(POSTGRES|REDIS)_PASSWORD")
        inherited = {name: value for name, value in os.environ.items() if not own.match(name)}
        return run(*command, cwd=ROOT, env=inherited | self.variables)

    def make(self, target, **variables):
        return self._run("make", target, *(f"{name}={value}" for name, value in variables.items()))

    def compose(self, *arguments):
        return self._run("docker/stack", *arguments)

    def up(self, **scales):
        """Returns the console's link."""
        said = self.make("up", SCALE=" ".join(f"{name}={count}" for name, count in scales.items()))
        link, self.key = re.search(r"Console: (\S+#key=(\S+))", said).groups()
        self.service, self.client = Service(self), Client(self.url, self.key)
        return link

    def containers(self, service=None):
        """The ids of those that run. A container's id is also its host name, in a worker's name."""
        labels = [f"project={self.name}", *([f"service={service}"] if service else [])]
        return docker("ps", "-q", *(f"--filter=label=com.docker.compose.{one}" for one in labels)).split()

    def inside(self, service, script):
        return docker("exec", self.containers(service)[0], "sh", "-c", script)

    def steps(self, job_id, **query):
        """Like all that `client` does, this waits for an API that is away."""
        return list(self.client.connection.items(f"jobs/{job_id}/steps", **query))


@contextmanager
def deployment(*overrides):
    """One that hasn't been started. `overrides` name files in tests/compose/overrides."""
    with tempfile.TemporaryDirectory() as folder:
        made = Deployment(Path(folder), overrides)
        try:
            yield made
        finally:
            if running := made.containers():
                docker("kill", *running)
            made.compose("down", "--volumes", "--remove-orphans")


def inspect(name):
    return json.loads(docker("inspect", name))[0]


class HeldDrill:
    """A drill on two evaluation workers: two steps are done, two wait at a gate, and two are queued."""

    PARAMS = {"steps": 6, "size": 1000}  # noqa: RUF012

    def __init__(self, on):
        self.on, self.gate = on, Path(tempfile.mkdtemp(dir=on.gates))
        (self.gate / "journal").touch()
        for path in (on.gates, self.gate, self.gate / "journal"):
            path.chmod(0o777)
        self.id = on.service.drill(**self.PARAMS, folder=f"/gates/{self.gate.name}", held=2)
        wait_for(lambda: len(journal(self.gate)) == 4)
        self.container = on.steps(self.id, state="running")[0]["worker"].partition("@")[2]

    def release(self):
        (self.gate / "go").touch()

    def finish(self):
        self.release()
        self.on.client.wait(self.id)


def _kill_worker(drill):
    docker("kill", drill.container)
    drill.finish()
    recovered = time.monotonic()
    docker("start", drill.container)
    return recovered


def _cut_off_worker(drill):
    """Its step ends meanwhile, and it tries to record that when it is back."""
    network = f"{drill.on.name}_inside"
    docker("network", "disconnect", network, drill.container)
    drill.finish()
    recovered = time.monotonic()
    docker("network", "connect", network, drill.container)
    return recovered


def _restart(service, drill):
    """With no time to shut down."""
    docker("restart", "-t", 0, *drill.on.containers(service))
    drill.finish()
    return time.monotonic()


def _down_and_up(drill):
    drill.on.make("down")
    drill.on.up(evaluation=2)
    drill.finish()
    return time.monotonic()


# Each strikes a `HeldDrill`, undoes the damage, and returns when the drill had succeeded.
FAULTS = {
    "worker killed": _kill_worker,
    "worker cut off": _cut_off_worker,
    "Redis killed and restarted": partial(_restart, "redis"),
    "PostgreSQL killed and restarted": partial(_restart, "postgres"),
    "API killed and restarted": partial(_restart, "api"),
    "make down, make up": _down_and_up,
}


def wait_until_both_work(on):
    """Until each of the two evaluation workers has run a step of a new job."""

    def both_work():
        job_id = on.service.drill(steps=2, seconds=0.5)
        on.client.wait(job_id)
        return len({step["worker"] for step in on.steps(job_id)}) == 2

    wait_for(both_work, 120)
