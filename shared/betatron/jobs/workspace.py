"""A worker's temporary folder, through which its pool processes tell it what they are running."""

import fcntl
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass
from pathlib import Path

from betatron.jobs.steps import Claim

_PREFIX = "betatron-worker-"


@dataclass
class Activity:
    """`ends_at` is on the monotonic clock."""

    claim: Claim
    ends_at: float
    progress: float = 0.0
    message: str = ""


class Desk:
    """One pool process's folder. It holds all of that process's temporary files, to be removed together."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.pid = folder, int(folder.name)
        self._note, self._draft = folder / "activity", folder / "activity.new"

    def post(self, activity: Activity) -> None:
        self._draft.write_text(json.dumps(astuple(activity)))
        self._draft.replace(self._note)

    def clear(self) -> None:
        self._note.unlink()

    def idle_seconds(self) -> float:
        return time.time() - self.folder.stat().st_mtime

    def activity(self) -> Activity | None:
        try:
            claim, *rest = json.loads(self._note.read_bytes())
        except FileNotFoundError:
            return None
        return Activity(Claim(*claim), *rest)


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root, self.cache = root, root / "cache"

    def new_desk(self) -> Desk:
        desk = Desk(self.root / str(os.getpid()))
        desk.folder.mkdir(parents=True, exist_ok=True)
        self.cache.mkdir(exist_ok=True)
        return desk

    def desks(self) -> list[Desk]:
        return [Desk(folder) for folder in self.root.iterdir() if folder.name.isdecimal()]

    def mark_healthy(self) -> None:
        """For a container's health check."""
        (self.root / "healthy").touch()


@contextmanager
def new_workspace() -> Iterator[Workspace]:
    """Also removes those that killed workers left behind: a live one keeps its own locked."""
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
