"""What a step that does nothing costs, beside a bare Celery task, and how many workers that allows."""

import os
import sys
import time
from statistics import median

from celery import Celery
from redis import Redis

from benchmarks.service_support import cpu_seconds, on_postgres, verdict

STEPS, ROUNDS = 1000, 5

# Celery's defaults: prefetching, no result, and nothing that survives a crash.
bare = Celery("bare", broker=os.environ.get("BETATRON_BROKER_URL"))


@bare.task(name="nothing", ignore_result=True)
def nothing(last):
    if last:
        Redis.from_url(bare.conf.broker_url).lpush("finished", "")


def per_step(action, pids):
    """Milliseconds of wall time, and of each part's CPU time."""

    def clocks():
        used = {name: cpu_seconds(pid) for name, pid in pids.items()}
        return {"wall": time.perf_counter(), "sender": time.process_time(), **used}

    before = clocks()
    action()
    return {name: 1e3 * (value - before[name]) / STEPS for name, value in clocks().items()}


def main():
    with on_postgres() as (service, postgres):
        stack, url = service.stack, service.stack.environment["BETATRON_BROKER_URL"]
        bare.conf.broker_url = url
        celery = [sys.executable, "-m", "celery", "-A", "benchmarks.service_steps", "worker", "-c", "1"]
        stack.commands["bare"] = [*celery, "--without-mingle", "--without-gossip", "--without-heartbeat"]
        stack.start("bare")
        pids = {name: process.pid for name, process in stack.processes.items()}

        def tasks():
            for number in range(1, STEPS + 1):
                nothing.delay(number == STEPS)
            assert Redis.from_url(url, socket_timeout=None).brpop("finished", 120)

        def steps():
            service.ended(service.post("jobs", {"kind": "nothing", "params": {"steps": STEPS}})["id"])

        ours = {"broker": pids["redis"], "worker": pids["evaluation"], "api": pids["api"]}
        sides = {
            "bare Celery task": (tasks, {"broker": pids["redis"], "worker": pids["bare"]}),
            "betatron step": (steps, ours | {"database": postgres.process.pid}),
        }
        rounds = [{name: per_step(*side) for name, side in sides.items()} for _ in range(1 + ROUNDS)][1:]

    print(f"Milliseconds each: the median of {ROUNDS} rounds of {STEPS:,}, on one pool process")
    costs = {
        name: {part: median(one[name][part] for one in rounds) for part in rounds[0][name]} for name in sides
    }
    for name, cost in costs.items():
        cost["CPU"] = sum(cost.values()) - cost["wall"]
        print(f"  {name}: " + ", ".join(f"{part} {value:.2f}" for part, value in cost.items()))
    task, step = costs.values()
    for clock in ("wall", "CPU"):
        ratio = step[clock] / task[clock]
        print(f"Ratio in {clock} time: {ratio:.2f} (target: at most 3) {verdict(ratio <= 3)}")

    # A running step also renews its lease each second: one UPDATE, counted here as a whole step's cost.
    print("Pool processes that one core can feed, with steps of 10 s:")
    print(f"  of the database: {1e3 / (step['database'] * (1 + 1 / 10)):,.0f}")
    print(f"  of the broker: {1e3 / (step['broker'] / 10):,.0f}")


if __name__ == "__main__":
    main()
