"""A worker's temporary folder, through which its pool processes tell it what they are running."""

import fcntl
import json
import os
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from betatron.jobs.processes import memory_kills
from betatron.jobs.steps import Claim

_PREFIX = "betatron-worker-"


@dataclass
class Activity:
    """The step that a pool process is running. `ends_at` is its time limit, on the monotonic clock."""

    claim: Claim
    ends_at: float
    progress: float = 0.0
    message: str = ""
    earlier_memory_kills: int = field(default_factory=memory_kills)


class ProcessFolder:
    """One pool process's folder. It holds all of that process's temporary files, to be removed together.

    The activity is one line that is overwritten in place, since making and renaming a file for each
    step costs as much as claiming it. A checksum lets a reader detect a half-written line.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.pid, self._activity_file = path, int(path.name), path / "activity"

    @cached_property
    def _descriptor(self) -> int:
        return os.open(self._activity_file, os.O_WRONLY | os.O_CREAT, 0o600)

    def write_activity(self, activity: Activity | None) -> None:
        text = json.dumps(activity, default=vars).encode()
        os.pwrite(self._descriptor, b"%d %b\n" % (zlib.crc32(text), text), 0)

    def read_activity(self) -> Activity | None:
        for _ in range(3):
            try:
                checksum, _space, text = self._activity_file.read_bytes().partition(b"\n")[0].partition(b" ")
            except FileNotFoundError:
                break
            if checksum == b"%d" % zlib.crc32(text):
                fields = json.loads(text)
                return fields and Activity(**fields | {"claim": Claim(**fields["claim"])})
        return None

    def idle_seconds(self) -> float:
        return time.time() - self._activity_file.stat().st_mtime if self._activity_file.exists() else 0


class Workspace:
    """Holds a folder for each pool process, named by its pid, and the cache of downloads that they share."""

    def __init__(self, root: Path) -> None:
        self.root, self.cache = root, root / "cache"

    def new_process_folder(self) -> ProcessFolder:
        folder = ProcessFolder(self.root / str(os.getpid()))
        folder.path.mkdir(parents=True, exist_ok=True)
        self.cache.mkdir(exist_ok=True)
        return folder

    def process_folders(self) -> list[ProcessFolder]:
        return [ProcessFolder(folder) for folder in self.root.iterdir() if folder.name.isdecimal()]

    def mark_healthy(self) -> None:
        """For a container's health check."""
        (self.root / "healthy").touch()


@contextmanager
def new_workspace() -> Iterator[Workspace]:
    """Make a workspace, and remove it afterwards.

    A running worker keeps its workspace locked. Any unlocked one was left by a killed worker, and is removed.
    """
    for lock in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/lock"):
        with suppress(OSError), lock.open("r+") as abandoned:
            fcntl.flock(abandoned, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(lock.parent)
    # Not a TemporaryDirectory: a forked child that exits would remove it.
    root = Path(tempfile.mkdtemp(prefix=_PREFIX))
    try:
        with (root / "locking").open("w") as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            (root / "locking").rename(root / "lock")
            yield Workspace(root)
    finally:
        shutil.rmtree(root, ignore_errors=True)
