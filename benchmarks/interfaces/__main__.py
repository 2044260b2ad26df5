"""python -m benchmarks.interfaces [KIND ...]

Prints Markdown tables. The library and the workers are warm; the command starts afresh each time.
With kinds, it times only those jobs, and the queries. Name also the kinds that make their inputs.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import httpx

import betatron
from benchmarks.interfaces.cases import FLOOR_NAMES, Made, cases
from benchmarks.interfaces.objects import object_calls
from betatron.cli.stack import BETATRON, running_stack
from betatron.jobs.kinds import all_kinds, get_kind

POINTS = (200, 2000, 20_000)
# A child's peak memory starts from its parent's, so a small process launches what is measured.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def launch(line, environment=None):
    """Seconds, and peak resident MB."""
    finished = subprocess.run([sys.executable, "-c", LAUNCHER, *line], capture_output=True, env=environment)
    if finished.returncode:
        sys.exit(finished.stderr.decode())
    return tuple(map(float, finished.stdout.split()))


def timed(action, *arguments, **options):
    """The faster of two runs if the first is short, and the result."""
    times = []
    while len(times) < 2 and sum(times) < 1:
        start = time.perf_counter()
        result = action(*arguments, **options)
        times.append(time.perf_counter() - start)
    return min(times), result


def resolved(params, made, size):
    def resolve(value):
        if isinstance(value, list):
            return [resolve(item) for item in value]
        return made[value.kind, size] if isinstance(value, Made) else value

    return {name: resolve(value) for name, value in params.items()}


def command_line(kind, params, out):
    line = [*BETATRON, *kind.split("."), "--out", str(out)]
    for name, value in params.items():
        values = value if isinstance(value, list | tuple) else [value]
        flag = [] if name == get_kind(kind).positional else [f"--{name.replace('_', '-')}"]
        line += [*flag, *(os.fspath(item) if isinstance(item, os.PathLike) else str(item) for item in values)]
    return line


def row(*cells):
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else cell for cell in cells) + " |",
        flush=True,
    )


def header(*names):
    print()
    row(*names)
    row(*["---"] * len(names))


def time_jobs(chosen, client):
    header("Job", "Input", "Floor, s", "Library, s", "HTTP, s", "Command, s", "Command's peak, MB")
    here, there = {}, {}
    for case in chosen:
        for size, (label, params) in enumerate(case.sizes.items()):
            local, remote = resolved(params, here, size), resolved(params, there, size)
            if size == 0:
                betatron.run(case.kind, **local), client.run(case.kind, **remote)
            library, here[case.kind, size] = timed(betatron.run, case.kind, **local)
            served, there[case.kind, size] = timed(client.run, case.kind, **remote)
            with tempfile.TemporaryDirectory() as out:
                command, peak = launch(command_line(case.kind, local, out))
            floor, _ = timed(case.floor(local, here[case.kind, size]))
            name = case.kind.replace(".", " ")
            row(
                name,
                label,
                f"{floor:.2g} ({FLOOR_NAMES[case.floor]})",
                library,
                served,
                command,
                f"{peak:.0f}",
            )


def time_objects():
    for number, (ring, calls) in enumerate(object_calls()):
        if not number:
            header("Ring, and ms for", *calls)
        row(ring, *(1e3 * min(timed(call)[0] for _ in range(2)) for call in calls.values()))


def time_queries(stack, client):
    """On the history that the jobs left."""
    header("Query", "Rows", "Client, ms", "HTTP, ms", "Command, s", "Command's peak, MB")
    environment = os.environ | {"BETATRON_SERVER": stack.url, "BETATRON_API_KEY": stack.key}
    http = httpx.Client(base_url=f"{stack.url}/api/v1", headers={"Authorization": f"Bearer {stack.key}"})
    job = next(client.find_jobs(1)).id
    # The kicks are dated long ago, and would stretch the averaging's intervals over all the frames.
    since = f"{next(client.find_jobs(1, sort='created')).created_at:%Y-%m-%dT%H:%M}"
    queries = [
        ("workers", lambda: client.workers().workers, "workers", {}),
        ("jobs show ID", lambda: [client.job(job)], f"jobs/{job}", {}),
        ("jobs log ID", partial(client.log, job), f"jobs/{job}/log", {}),
        ("datasets list", partial(client.stored, "datasets"), "datasets", {"limit": 20}),
        *(("jobs list", client.jobs, "jobs", {"limit": limit}) for limit in (5, 50)),
        *(
            ("history tunes", client.tune_history, "history/tunes", {"points": n, "since": since})
            for n in POINTS
        ),
        ("history magnets", client.magnet_history, "history/magnets", {"family": "MQ"}),
        ("history magnets", client.magnet_history, "history/magnets", {}),
    ]
    floor, _ = timed(http.get, f"{stack.url}/healthz")
    row("`/healthz`, the floor", "", "", 1e3 * floor, "", "")
    for name, call, address, options in queries:
        library, table = timed(call, **options)
        served, _ = timed(lambda *a, **k: http.get(*a, **k).raise_for_status(), address, params=options)
        flags = [f"--{option}={value}" for option, value in options.items()]
        command, peak = launch([*BETATRON, *name.replace("ID", job).split(), *flags, "--json"], environment)
        row(name, f"{len(table):,}", 1e3 * library, 1e3 * served, command, f"{peak:.0f}")


def time_start_up(every, folder):
    header("Fresh process", "Time, s", "Times the import", "Target")
    lines = {"`import pandas, scipy.signal`": ([sys.executable, "-c", "import pandas, scipy.signal"], "")}
    lines["`betatron --help`"] = [*BETATRON, "--help"], "under 1"
    for case in every:
        if case.kind in ("tune", "magnets"):
            small = next(iter(case.sizes.values()))
            lines[f"A small `betatron {case.kind}`"] = (
                command_line(case.kind, small, folder / f"out-{case.kind}"),
                "at most 3",
            )
    times = {name: min(launch(line)[0] for _ in range(4)) for name, (line, _) in lines.items()}
    for name, (_, target) in lines.items():
        row(name, times[name], times[name] / next(iter(times.values())), target)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        every = cases(folder)
        untimed = set(all_kinds()) - {case.kind for case in every}
        assert not untimed, f"add a case for {untimed}"
        if not sys.argv[1:]:
            time_start_up(every, folder)
            time_objects()
        with running_stack(folder / "service", port=0) as stack:
            client = betatron.Client(stack.url, stack.key)
            time_jobs([case for case in every if case.kind in (sys.argv[1:] or all_kinds())], client)
            time_queries(stack, client)


if __name__ == "__main__":
    main()
