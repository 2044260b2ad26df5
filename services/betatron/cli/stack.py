"""The whole service on one machine: a private Redis, SQLite, the API and a worker of each kind."""

import fcntl
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from betatron.cli.programs import find_program
from betatron.errors import BetatronError
from betatron.jobs.kind import SERVICE_QUEUES
from betatron.store.database import connect, migrate

START_SECONDS = 90
STOP_SECONDS = 5


@dataclass
class Stack:
    """`environment` holds the `BETATRON_*` variables that another worker would need."""

    url: str
    environment: dict[str, str]
    logs: Path
    commands: dict[str, list[str]]
    processes: dict[str, "subprocess.Popen[bytes]"] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return self.environment["BETATRON_API_KEY"]

    def start(self, name: str) -> None:
        with (self.logs / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                self.commands[name],
                env=os.environ | self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # A group of its own, to be stopped whole.
            )

    def check(self) -> None:
        for name, process in self.processes.items():
            if process.poll() is not None:
                raise BetatronError(f"{name} stopped; see {self.logs / name}.log")

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            self.check()
            with suppress(httpx.TransportError):
                if httpx.get(f"{self.url}/healthz", trust_env=False).is_success:
                    return
            time.sleep(0.1)
        raise BetatronError(f"the API didn't start; see {self.logs}")

    def stop(self) -> None:
        """Steps that are cut short run again at the next start."""
        for process in self.processes.values():
            process.terminate()
        deadline = time.monotonic() + STOP_SECONDS
        for process in self.processes.values():
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0, deadline - time.monotonic()))
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@contextmanager
def running_stack(data: Path, port: int) -> Iterator[Stack]:
    """Start everything on loopback, with its state under `data`. Port 0 picks a free one."""
    data = data.resolve()
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (data / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BetatronError(f"{data}: another `betatron up` is using this folder") from None
        stack = _configure(data, free_port(port))
        migrate(connect(stack.environment["BETATRON_DATABASE_URL"]))
        try:
            for name in stack.commands:
                stack.start(name)
            stack.wait_until_ready()
            yield stack
        finally:
            stack.stop()


def free_port(wanted: int = 0) -> int:
    try:
        with socket.create_server(("127.0.0.1", wanted)) as probe:
            return probe.getsockname()[1]
    except OSError as error:
        raise BetatronError(f"port {wanted} is not free; choose another with --port") from error


def _configure(data: Path, port: int) -> Stack:
    (data / "logs").mkdir(exist_ok=True)
    key_file, redis_file = data / "api-key", data / "redis.conf"
    if not (os.environ.get("BETATRON_API_KEY") or key_file.exists()):
        _write_secret(key_file, secrets.token_urlsafe(32))
    # Redis keeps nothing: the sweep rebuilds its queues from SQL.
    redis_port, password = free_port(), secrets.token_hex(16)
    _write_secret(redis_file, f'bind 127.0.0.1\nport {redis_port}\nrequirepass {password}\nsave ""\n')
    environment = {
        "BETATRON_DATABASE_URL": os.environ.get("BETATRON_DATABASE_URL") or f"sqlite:///{data}/betatron.db",
        "BETATRON_ARTIFACT_URL": os.environ.get("BETATRON_ARTIFACT_URL") or (data / "artifacts").as_uri(),
        "BETATRON_BROKER_URL": f"redis://:{password}@127.0.0.1:{redis_port}/0",
        "BETATRON_API_KEY": os.environ.get("BETATRON_API_KEY") or key_file.read_text().strip(),
    }
    betatron = [sys.executable, "-P", "-m", "betatron.cli.main"]
    commands = {
        "redis": [str(find_program("redis-server", "redis-server")), str(redis_file)],
        "api": [*betatron, "api", "--port", str(port)],
        **{service: [*betatron, "worker", service] for service in SERVICE_QUEUES},
    }
    return Stack(f"http://127.0.0.1:{port}", environment, data / "logs", commands)


def _write_secret(path: Path, text: str) -> None:
    path.touch(mode=0o600)
    path.write_text(text)
