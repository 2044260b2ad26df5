"""The 500-refiner job through HTTP, on two training workers: its time and its memory.

python -m benchmarks.tune_fan_out [WORK]. It leaves the model in WORK/refined, for benchmarks.tune_paper.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

import betatron
from betatron.cli.stack import BETATRON, configure
from betatron.jobs.local import usable_cores

WORK = Path("build/tune-paper")
TRAINING_FILL = {"frames": 4000, "seed": 1}


@contextmanager
def training_stack(workers: int) -> Iterator[tuple[betatron.Client, list[psutil.Process]]]:
    """A private stack, and the main process of each of its training workers."""
    for name in ("DATABASE_URL", "BROKER_URL", "ARTIFACT_URL", "API_KEY"):
        os.environ.pop(f"BETATRON_{name}", None)  # Never a real deployment.
    with tempfile.TemporaryDirectory() as data:
        stack = configure(Path(data), port=0)
        for unused in ("training", "inference", "evaluation"):
            del stack.commands[unused]
        names = [f"training{number}" for number in range(workers)]
        stack.commands |= {name: [*BETATRON, "worker", "training"] for name in names}
        with stack.running(), betatron.Client(stack.url, stack.key) as client:
            yield client, [psutil.Process(stack.processes[name].pid) for name in names]


def run_fan_out(work: Path) -> dict[str, float]:
    fill = betatron.run("simulate.beam", work / "training-fill", **TRAINING_FILL).folder / "fill0.npy"
    memory, seconds, loads = 0, {}, []
    with training_stack(workers=2) as (client, workers):
        started = time.monotonic()
        job = client.submit("train.refined", recording=fill, keep_dataset=True, title="ML-Refined")
        while (job := client.job(job.id, wait=2)).state in ("queued", "running"):
            for worker in workers:
                with suppress(psutil.NoSuchProcess):
                    family = [worker, *worker.children(recursive=True)]
                    memory = max(memory, sum(process.memory_info().rss for process in family))
                    seconds |= {process.pid: sum(process.cpu_times()[:2]) for process in family}
            loads.append(os.getloadavg()[0])
            print(f"{job.steps_done} of {job.steps_total} steps", end="\r", file=sys.stderr)
        elapsed = time.monotonic() - started
        client.download(client.wait(job.id).id, work / "refined")
    figures = {
        "minutes": elapsed / 60,
        "cpu_minutes": sum(seconds.values()) / 60,
        "gigabytes": memory / 1e9,
        "cores": usable_cores(),
        "load": sum(loads) / len(loads),
    }
    (work / "fan-out.json").write_text(json.dumps(figures))
    return figures


def main() -> None:
    figures = run_fan_out(Path(sys.argv[1]) if sys.argv[1:] else WORK)
    print(f"500 refiners on {figures['cores']} cores, at a mean load of {figures['load']:.1f}")
    print(f"  wall time         {figures['minutes']:5.1f} min   target: at most 45")
    print(f"  workers' CPU time {figures['cpu_minutes']:5.1f} min")
    print(f"  largest worker    {figures['gigabytes']:5.2f} GB    target: under 2")


if __name__ == "__main__":
    main()
