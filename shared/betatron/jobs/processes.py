"""What the workers ask of the operating system: a process's end, its share of a core, and its memory."""

import ctypes
import os
import platform
import re
import signal
import struct
import sys
from contextlib import suppress
from pathlib import Path

import psutil

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
# The system call's number, since glibc has a function for it only from 2.41 on.
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}.get(platform.machine()) if _prctl else None
_LONG_SLICE_NS = 20_000_000


def end_with_parent(ending: signal.Signals) -> None:
    """On Linux, have this process sent a signal when the thread that started it ends."""
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, int(ending))


def give_way(niceness: int) -> None:
    """Lower the priority of this process and its children, and let any other interrupt them.

    A nice process still finishes its time slice, which holds up a live frame by some milliseconds at each
    of its hops. From Linux 6.12 on, a task that wakes needn't wait for one that asked for longer slices.
    """
    niceness = os.nice(niceness)
    if _SCHED_SETATTR and os.sched_getscheduler(0) == os.SCHED_OTHER:
        # struct sched_attr: size, policy, flags, nice, priority, runtime, deadline, period.
        attributes = struct.pack("IIQiIQQQ", 48, os.SCHED_OTHER, 0, niceness, 0, _LONG_SLICE_NS, 0, 0)
        ctypes.CDLL(None).syscall(_SCHED_SETATTR, 0, attributes, 0)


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
