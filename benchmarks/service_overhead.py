"""What an idle `betatron up` uses, and what HTTP adds to a small job on its warm workers."""

import os
import re
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", NUMBA_NUM_THREADS="1")  # As in a worker.

import betatron
from benchmarks.service_support import cpu_seconds, family, verdict
from betatron.cli.stack import BETATRON
from tests.support.servers import wait_for

REPEATS, IDLE_SECONDS = 15, 15


def seconds(action, *arguments, **options):
    start = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - start


def overhead(client, folder, kind, **params):
    """Both sides start from local files and end with the result's files in a local folder."""
    pairs = [
        [seconds(run, kind, out=tempfile.mkdtemp(dir=folder), **params) for run in (betatron.run, client.run)]
        for _ in range(2 + REPEATS)
    ][2:]
    here, served = (1e3 * median(times) for times in zip(*pairs, strict=True))
    added = 1e3 * median(after - before for before, after in pairs)
    print(
        f"  {kind:8} library {here:4.0f} ms, HTTP {served:4.0f} ms: {added:+.0f} ms {verdict(added <= 100)}"
    )


def idle(pid, when):
    before = cpu_seconds(pid)
    time.sleep(IDLE_SECONDS)
    percent = 100 * (cpu_seconds(pid) - before) / IDLE_SECONDS
    # Proportional set size: a page that forked processes share is counted once.
    megabytes = sum(process.memory_full_info().pss for process in family(pid)) / 1e6
    met = verdict(percent < 2 and megabytes < 1000)
    print(f"Idle {when}: {percent:.1f}% of a core, {megabytes:.0f} MB (target: under 2% and 1 GB) {met}")


def main():
    with tempfile.TemporaryDirectory() as folder:
        example = Path(folder, "example")
        betatron.run("example", out=example)
        command = [*BETATRON, "up", "--port", "0", "--data", f"{folder}/data"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as up:
            try:
                shown = next(line for line in up.stdout if "export" in line)
                client = betatron.Client(*re.search(r"SERVER=(\S+) BETATRON_API_KEY=(\S+)", shown).groups())
                wait_for(lambda: "warmed up" in Path(folder, "data/logs/inference.log").read_text(), 900)
                print("Upload, submit, wait and download (target: at most 100 ms more than the library):")
                overhead(client, folder, "tune", file=f"{example}/planes.h5", channel="horizontal")
                overhead(
                    client,
                    folder,
                    "magnets",
                    model=[f"{example}/model_b1.tfs"],
                    measurement=[f"{example}/b1"],
                )
                idle(up.pid, "with a warm inference worker")
                client.open_stream()
                client.tune_history()
                idle(up.pid, "also with an open stream, after an export of the history")
            finally:
                up.terminate()


if __name__ == "__main__":
    main()
