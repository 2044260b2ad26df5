"""Making sure that no process outlives its purpose, and telling why one didn't live that long."""

import ctypes
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def end_with_parent(ending: signal.Signals) -> None:
    """On Linux, have this process sent a signal when the thread that started it ends."""
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, int(ending))


def kill_tree(process: psutil.Process) -> None:
    """Kill a process and all that descend from it."""
    with suppress(psutil.NoSuchProcess):
        process.suspend()  # So that it starts no more.
        for child in process.children():
            kill_tree(child)
        process.kill()


def memory_kills() -> int:
    """How many processes Linux has killed for lack of memory, in any container, since it started."""
    with suppress(OSError):
        if found := re.search(rb"\noom_kill (\d+)", Path("/proc/vmstat").read_bytes()):
            return int(found[1])
    return 0


def return_free_memory() -> None:
    """Hand back to the system what glibc's allocator keeps after it was freed."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
