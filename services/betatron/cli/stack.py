"""The whole service on one machine: a private Redis, SQLite, the API and a worker of each kind."""

import fcntl
import os
import secrets
import shlex
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

from betatron.cli.programs import find_program
from betatron.cli.supervisor import Supervisor
from betatron.errors import BetatronError
from betatron.jobs.kind import SERVICE_QUEUES
from betatron.jobs.local import usable_cores
from betatron.store.contents.trash import give_up_uploads
from betatron.store.database import briefly_connected, sqlite_url
from betatron.store.schema import migrate
from betatron.store.space import release_reserve

START_SECONDS = 90
MAX_SIMULATIONS = 32  # At once. Each takes about 300 MB.
DATABASE_FILE, KEY_FILE = "betatron.db", "api-key"
BETATRON = [sys.executable, "-P", "-m", "betatron.cli.main"]
# The settings that a stack makes for itself, unless they are set.
SUPPLIED = [f"BETATRON_{name}" for name in ("DATABASE_URL", "BROKER_URL", "ARTIFACT_URL", "API_KEY")]


@dataclass
class Stack(Supervisor):
    """`environment` holds the `BETATRON_*` variables that another worker would need."""

    port: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def key(self) -> str:
        return self.environment["BETATRON_API_KEY"]

    @contextmanager
    def running(self) -> Iterator["Stack"]:
        with briefly_connected(self.environment["BETATRON_DATABASE_URL"]) as engine:
            migrate(engine)
            if engine.name == "sqlite":  # Then no other API process is at work.
                with engine.begin() as sql:
                    give_up_uploads(sql)
        try:
            for name in self.commands:
                self.start(name)
            self.wait_until_ready()
            yield self
        finally:
            # Redis goes last, so that the workers can leave in good order.
            self.stop(self.processes.keys() - {"redis"})
            self.stop(["redis"])

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            self.check()
            with suppress(OSError), closing(HTTPConnection("127.0.0.1", self.port, timeout=10)) as api:
                api.request("GET", "/healthz")
                if api.getresponse().status in (200, 507):  # With a full disk, it is needed to delete.
                    return
            time.sleep(0.1)
        raise BetatronError(f"the API didn't become healthy; see {self.logs}")


@contextmanager
def running_stack(data: Path, port: int, warm: bool = False) -> Iterator[Stack]:
    """Start everything on loopback, with its state under `data`. Port 0 picks a free one."""
    data = data.resolve()
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (data / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BetatronError(f"{data}: another `betatron up` is using this folder") from None
        release_reserve(data / DATABASE_FILE)  # Starting takes some space. The API makes a new reserve.
        stack = configure(data, port)
        stack.commands["inference"] += ["--warm"] * warm
        with stack.running():
            yield stack


def configure(data: Path, port: int) -> Stack:
    """The stack's own database, broker, store and key, but for those that the environment names."""
    port = free_port(port)
    (data / "logs").mkdir(exist_ok=True)
    environment = {name: value for name in SUPPLIED if (value := os.environ.get(name))}
    environment["BETATRON_DATABASE_URL"], environment["BETATRON_ARTIFACT_URL"] = storage_urls(data)
    if not (key := stored_key(data)):
        write_secret(data / KEY_FILE, key := secrets.token_hex(32))
    environment["BETATRON_API_KEY"] = key
    commands = {"api": [*BETATRON, "api", "--port", str(port)]}
    if "BETATRON_BROKER_URL" not in environment:
        commands["redis"], environment["BETATRON_BROKER_URL"] = _private_redis(data)
    commands |= _worker_commands()
    exports = (f"export {name}={shlex.quote(value)}\n" for name, value in environment.items())
    write_secret(data / "environment", "".join(exports))
    return Stack(commands, environment, data / "logs", port)


def _worker_commands() -> dict[str, list[str]]:
    """Each worker can count on a quarter of the cores, and uses more while they are idle.

    A large simulation is many steps of one thread each, so that worker has a process for each core.
    """
    cores = usable_cores()
    share = max(1, cores // len(SERVICE_QUEUES))
    pools = dict.fromkeys(SERVICE_QUEUES, min(share, 2)) | {"simulation": min(cores, MAX_SIMULATIONS)}
    commands = {}
    for service, size in pools.items():
        sizes = f"--concurrency {size} --threads {max(1, share // size)} --shared-cores {cores}"
        commands[service] = [*BETATRON, "worker", service, *sizes.split()]
    return commands


def free_port(wanted: int = 0) -> int:
    try:
        with socket.create_server(("127.0.0.1", wanted)) as probe:
            return probe.getsockname()[1]
    except OSError as error:
        raise BetatronError(f"port {wanted} is not free; choose another with --port") from error


def storage_urls(data: Path) -> tuple[str, str]:
    """The database and the artifact store that the environment names, or else those in the data folder."""
    return (
        os.environ.get("BETATRON_DATABASE_URL") or sqlite_url(data.resolve() / DATABASE_FILE),
        os.environ.get("BETATRON_ARTIFACT_URL") or (data.resolve() / "artifacts").as_uri(),
    )


def stored_key(data: Path) -> str:
    """The server's own key, from the environment or the data folder. Empty if neither has one."""
    file = data / KEY_FILE
    return os.environ.get("BETATRON_API_KEY") or (file.read_text().strip() if file.exists() else "")


def _private_redis(data: Path) -> tuple[list[str], str]:
    """Its command and URL. It saves nothing: the sweep rebuilds the queues from SQL.

    Its housekeeping, by default ten times a second, would be most of what it uses when idle.
    """
    port, password, file = free_port(), secrets.token_hex(16), data / "redis.conf"
    write_secret(file, f'bind 127.0.0.1\nport {port}\nrequirepass {password}\nsave ""\nhz 2\n')
    command = [str(find_program("redis-server", "redis-server")), str(file), "--dir", str(data)]
    return command, f"redis://:{password}@127.0.0.1:{port}/0"


def write_secret(path: Path, text: str) -> None:
    path.touch(mode=0o600)
    path.write_text(text)
