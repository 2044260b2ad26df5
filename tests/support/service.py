"""A small deployment of real processes, to drive over HTTP and to break."""

import io
import os
import re
import signal
import sqlite3
import subprocess
import tempfile
import zipfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from betatron.cli.stack import BETATRON, configure
from betatron.files.out_folder import files_in
from betatron.jobs.kind import SERVICE_QUEUES
from betatron.jobs.local import run_here
from tests.support import drills
from tests.support.servers import wait_for

ROOT = Path(__file__).parents[2]


class Service:
    def __init__(self, stack):
        self.stack = stack
        self.http = self.as_key(stack.key)

    def as_key(self, key):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return httpx.Client(base_url=f"{self.stack.url}/api/v1", headers=headers, timeout=90, trust_env=False)

    def get(self, address, **query):
        return self.http.get(address, params=query).raise_for_status().json()

    def post(self, address, body=None, **options):
        answer = self.http.post(address, json=body, **options)
        assert answer.is_success, answer.text
        return answer.json()

    def upload(self, name, content):
        return self.post("uploads", files={"file": (name, content)})["id"]

    def drill(self, about=None, **params):
        """Submit a drill, with `about` added to the submission, and return its id."""
        return self.post("jobs", {"kind": "drill", "params": as_json(params), **(about or {})})["id"]

    def ended(self, job_id, state="succeeded"):
        job = self.get(f"jobs/{job_id}", wait=60)
        assert job["state"] == state, (job, self.log(job_id))
        return job

    def log(self, job_id):
        return "\n".join(entry["message"] for entry in self.get(f"jobs/{job_id}/log")["items"])

    def steps(self, job_id, **query):
        return self.get(f"jobs/{job_id}/steps", **query)["items"]

    def download(self, job_id):
        with zipfile.ZipFile(io.BytesIO(self.http.get(f"results/{job_id}/archive").content)) as archive:
            return {name: archive.read(name) for name in archive.namelist()}

    def stored(self, owner_id):
        """An owner's files in a folder store."""
        root = Path(self.stack.environment["BETATRON_ARTIFACT_URL"].removeprefix("file://"))
        return [Path(folder, name) for folder, _, names in os.walk(root / owner_id) for name in names]

    def add_worker(self, name, service="evaluation", *options):
        self.stack.commands[name] = [*BETATRON, "worker", service, *options]
        self.stack.start(name)

    def is_listed(self, name):
        pid = self.stack.processes[name].pid
        return any(f".{pid}@" in worker["name"] for worker in self.get("workers")["workers"])

    def tree(self, name):
        process = psutil.Process(self.stack.processes[name].pid)
        return [process, *process.children(recursive=True)]

    def restart(self, name):
        self.stack.kill(name)
        self.stack.start(name)

    @contextmanager
    def frozen(self, name):
        try:
            wait_for(lambda: self._freeze(name))
            yield
        finally:
            os.killpg(self.stack.processes[name].pid, signal.SIGCONT)

    def _freeze(self, name):
        """SQLite has one write lock, and nothing can take it from a frozen process: so not just then."""
        os.killpg(self.stack.processes[name].pid, signal.SIGSTOP)
        url = self.stack.environment["BETATRON_DATABASE_URL"]
        if not url.startswith("sqlite"):
            return True
        with suppress(sqlite3.OperationalError), closing(sqlite3.connect(url[10:], timeout=1)) as database:
            return database.execute("BEGIN IMMEDIATE")
        os.killpg(self.stack.processes[name].pid, signal.SIGCONT)
        return False


@contextmanager
def running_service(folder, workers=("evaluation",), **settings):
    """Redis, the API and some workers, with the drills. `settings` are BETATRON_* variables."""
    stack = configure(folder, port=0)
    for service in SERVICE_QUEUES.keys() - set(workers):
        del stack.commands[service]
    (folder / "tmp").mkdir(exist_ok=True)
    stack.environment |= {f"BETATRON_{name.upper()}": str(value) for name, value in settings.items() if value}
    stack.environment |= {"BETATRON_KINDS": drills.__name__, "TMPDIR": str(folder / "tmp")}
    stack.environment["PYTHONPATH"] = _with_drills()
    with stack.running():
        yield Service(stack)


@contextmanager
def up(data, database_url, launcher=(), warm=False):
    """Yields the process, and a client with the address and the key that it printed."""
    settings = {"BETATRON_KINDS": "tests.support.drills", "BETATRON_DATABASE_URL": database_url or ""}
    environment = os.environ | settings | {"PYTHONPATH": _with_drills()}
    command = [*launcher, *BETATRON, "up", "--port", "0", "--data", data, *["--no-warm"] * (not warm)]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            shown = next(line for line in process.stdout if "export" in line)
            url, key = re.search(r"SERVER=(\S+) BETATRON_API_KEY=(\S+)", shown).groups()
            headers = {"Authorization": f"Bearer {key}"}
            yield process, httpx.Client(base_url=url, headers=headers, timeout=90, trust_env=False)
        finally:
            process.terminate()


def _with_drills():
    return os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", str(ROOT))])


def as_json(params):
    return {name: str(value) if isinstance(value, Path) else value for name, value in params.items()}


def undisturbed(**params):
    """The files of a drill that ran in this process."""
    with tempfile.TemporaryDirectory() as out:
        run_here(drills.DRILL, drills.DrillParams(**params), Path(out))
        return {path.name: path.read_bytes() for path in files_in(Path(out))}


def journal(folder):
    """The index and the process id of each start of a step."""
    lines = (folder / "journal").read_text().splitlines() if (folder / "journal").exists() else []
    return [tuple(map(int, line.split())) for line in lines]


def started(folder, count=1):
    """Wait for that many starts, and return the last one's process."""
    wait_for(lambda: len(journal(folder)) >= count)
    return psutil.Process(journal(folder)[count - 1][1])


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
