"""Making sure that no process outlives its purpose."""

import ctypes
import signal
import sys
from contextlib import suppress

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
