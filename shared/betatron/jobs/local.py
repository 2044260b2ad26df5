"""Running a job in this process, through the same handlers as the workers."""

import json
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from betatron.errors import InputError
from betatron.jobs.kind import SUMMARY, WORK, Kind, Stage, Step, map_inputs
from betatron.jobs.out_folder import filling, move_files
from betatron.progress import OnProgress


def run_here(
    kind: Kind, params: BaseModel, out: Path, on_progress: OnProgress | None = None
) -> dict[str, Any]:
    """Run a job into `out` and return its summary. A job that fails leaves `out` as it was."""
    params = map_inputs(params, _existing)
    stages = kind.stages(params)
    fractions: dict[tuple[str, int], float] = {}

    def report(stage: Stage, index: int, fraction: float, message: str) -> None:
        fractions[stage.name, index] = fraction
        if on_progress:
            done = sum(list(fractions.values())) / sum(stage.count for stage in stages)
            on_progress(done, message or stage.name)

    def run_step(stage: Stage, index: int) -> None:
        folder = Path(tempfile.mkdtemp(dir=job.parent))
        progress = partial(report, stage, index)
        progress(0, "")
        stage.run(
            params, Step(index, stage.count, stage.seed(params, index), folder, lambda _: job, progress)
        )
        move_files(folder, job)
        progress(1, "")

    with filling(out, kind.name) as job:
        for stage in stages:
            with ThreadPoolExecutor(usable_cores()) as pool:
                list((pool.map if stage.threads else map)(partial(run_step, stage), range(stage.count)))
        shutil.rmtree(job / WORK, ignore_errors=True)
    return json.loads((out / SUMMARY).read_text())


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _existing(path: str) -> str:
    if not Path(path).exists():
        raise InputError(f"{path}: no such file or folder")
    return path
