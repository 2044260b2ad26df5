"""Running a job in this process, through the same handlers as the workers."""

import json
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from pydantic import BaseModel

from betatron.errors import InputError
from betatron.files.out_folder import filling, move_files
from betatron.jobs.kind import WORK, Kind, Stage, Step, input_paths, map_inputs
from betatron.manifest import MANIFEST_FILE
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

    with filling(out, kind.name, input_paths(params)) as job:
        for stage in stages:
            if stage.threads and stage.count > 1:
                _on_threads(stage, partial(run_step, stage))
            else:
                for index in range(stage.count):
                    run_step(stage, index)
        shutil.rmtree(job / WORK, ignore_errors=True)
    return json.loads((out / MANIFEST_FILE).read_bytes())


def _on_threads(stage: Stage, run_step: Callable[[int], None]) -> None:
    """The steps share the cores, so each gets only its part of BLAS's threads."""
    from threadpoolctl import threadpool_limits

    cores = usable_cores()
    resolve_name(stage.handler)  # A limit reaches only the libraries that are loaded.
    with threadpool_limits(max(1, cores // stage.count)), ThreadPoolExecutor(cores) as pool:
        list(pool.map(run_step, range(stage.count)))


def usable_cores() -> int:
    """How many cores this process may use, given its affinity and its container's quota."""
    from joblib import cpu_count

    return cpu_count()


def _existing(path: str) -> str:
    if not Path(path).exists():
        raise InputError(f"{path}: no such file or folder")
    return path
