"""Running named processes, restarting those that die, and leaving none behind."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from betatron.errors import BetatronError
from betatron.jobs.processes import end_with_parent

STOP_SECONDS = 5
# So that something which can't start doesn't spin.
RESTART_SECONDS = 2
LOG_BYTES = 10 << 20


@dataclass
class Supervisor:
    """`environment` adds to this process's. Use it from one thread, since the processes end with that."""

    commands: dict[str, list[str]]
    environment: dict[str, str]
    logs: Path
    processes: dict[str, "subprocess.Popen[bytes]"] = field(default_factory=dict, init=False)
    _started: dict[str, float] = field(default_factory=dict, init=False)

    def start(self, name: str) -> None:
        self._started[name] = time.monotonic()
        with (self.logs / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                self.commands[name],
                env=os.environ | self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,  # A group of its own, to be stopped whole.
                preexec_fn=lambda: end_with_parent(signal.SIGTERM),
            )

    def check(self) -> None:
        for name, process in self.processes.items():
            if process.poll() is not None:
                last = (self.logs / f"{name}.log").read_text(errors="replace").strip().rpartition("\n")[2]
                raise BetatronError(f"{name} stopped ({last[:300]}); see {self.logs / name}.log")

    def supervise(self) -> list[str]:
        """Start again whatever has died, and return the names."""
        due = [name for name in self.processes if time.monotonic() > self._started[name] + RESTART_SECONDS]
        dead = [name for name in due if self.processes[name].poll() is not None]
        for name in dead:
            self.kill(name)
            self.start(name)
        return dead

    def rotate_logs(self) -> None:
        """Move each long log's lines to NAME.log.1. Its process keeps the file open, and appends."""
        for log in self.logs.glob("*.log"):
            if log.stat().st_size > LOG_BYTES:
                with suppress(OSError):  # A full disk must not stop the service.
                    shutil.copyfile(log, log.with_suffix(".log.1"))
                    os.truncate(log, 0)

    def kill(self, name: str) -> None:
        """A process, and whatever is left of its group."""
        with suppress(ProcessLookupError):
            os.killpg(self.processes[name].pid, signal.SIGKILL)
        self.processes[name].wait()

    def stop(self, names: Iterable[str]) -> None:
        """Ask them to end, and kill those that don't."""
        stopping = [name for name in names if name in self.processes]
        for name in stopping:
            self.processes[name].terminate()
        deadline = time.monotonic() + STOP_SECONDS
        for name in stopping:
            with suppress(subprocess.TimeoutExpired):
                self.processes[name].wait(max(0, deadline - time.monotonic()))
            self.kill(name)
            del self.processes[name]
