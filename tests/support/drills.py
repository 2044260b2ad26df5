"""Job kinds that exercise the service. Processes find them through BETATRON_KINDS."""

import ctypes
import json
import logging
import os
import random
import signal
import subprocess
import time
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel

from betatron.errors import InputError
from betatron.jobs.kind import Input, Kind, Params, Queue, Stage

log = logging.getLogger(__name__)


class DrillParams(Params):
    """Draw a number in each step, then list them."""

    steps: int = 1
    seed: int = 0
    seconds: float = 0
    size: int = 0
    queue: Queue = "evaluation"
    source: Annotated[str | None, Input()] = None
    # Each step signs in here. Those from `held` on then misbehave, until a file named "go" appears.
    folder: str | None = None
    held: int = 0
    trouble: Literal["wait", "raise", "refuse", "segfault", "hold_gil", "madx", "child"] = "wait"


class DrillSummary(BaseModel):
    steps: int
    first: float


def draw(params, step):
    if params.folder:
        folder = Path(params.folder)
        with (folder / "journal").open("a") as journal:
            print(step.index, os.getpid(), file=journal)
        step.progress(0.5, "half way")
        while step.index >= params.held and not (folder / "go").exists():
            misbehave(params, folder)
    time.sleep(params.seconds)
    drawn = random.Random(step.seed)
    (step.out / "work").mkdir()
    (step.out / "work" / f"{step.index:05}").write_text(f"{drawn.random()}\n")
    if params.size:
        (step.out / f"block{step.index}").write_bytes(drawn.randbytes(params.size))
    if params.source:
        log.warning("read %d bytes", len(Path(params.source).read_bytes()))
        log.warning("from %s, into %s", params.source, step.out / "numbers.txt")


def misbehave(params, folder):
    match params.trouble:
        case "raise":
            raise ZeroDivisionError("on purpose")
        case "refuse":
            raise InputError(f"{params.source}: no good \0")
        case "segfault":
            os.kill(os.getpid(), signal.SIGSEGV)
        case "hold_gil":
            ctypes.PyDLL(None).sleep(round(1.5 * float(os.environ["BETATRON_LEASE_SECONDS"])))
            (folder / "go").touch()
        case "madx":
            from betatron.optics.lattice.madx.session import start_madx

            with start_madx(trusted=True) as madx:
                (folder / "ready").touch()
                madx.run("n = 0; while (n < 1) { n = 0; }")
        case "child":
            with subprocess.Popen(["sleep", "600"], start_new_session=True):
                (folder / "ready").touch()
    time.sleep(0.05)


def gather(params, step):
    numbers = [path.read_text() for path in sorted((step.earlier("work/") / "work").iterdir())]
    (step.out / "numbers.txt").write_text("".join(numbers))
    (step.out / "summary.json").write_text(json.dumps({"steps": len(numbers), "first": float(numbers[0])}))


def nothing(params, step):
    pass


def hoard(params, step):
    globals()["hoarded"] = b"x" * params.size
    (step.out / "summary.json").write_text(json.dumps({"pid": os.getpid()}))


def count_threads(params, step):
    import numba
    import numpy  # noqa: F401
    from threadpoolctl import threadpool_info

    found = {"blas": max(pool["num_threads"] for pool in threadpool_info())}
    found |= {
        "numba": numba.config.NUMBA_NUM_THREADS,
        "tensorflow": int(os.environ["TF_NUM_INTRAOP_THREADS"]),
    }
    (step.out / "summary.json").write_text(json.dumps(found))


def _one_stage(name, handler):
    def plan(params):
        return [Stage(handler, params.queue, f"{__name__}:{handler}", params.steps)]

    return Kind(name, DrillParams, DrillSummary, plan, example="--out out")


DRILL = Kind(
    "drill",
    DrillParams,
    DrillSummary,
    lambda params: [
        Stage("draw", params.queue, f"{__name__}:draw", params.steps),
        Stage("gather", params.queue, f"{__name__}:gather"),
    ],
    example="--out drill",
)
NOTHING = _one_stage("nothing", "nothing")
THREADS = _one_stage("threads", "count_threads")
HOARD = _one_stage("hoard", "hoard")
