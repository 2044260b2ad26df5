"""1,000 jobs through random faults, then the time to resume at the default lease. It takes some minutes."""

import tempfile
import time
from pathlib import Path

from benchmarks.service_support import on_postgres, verdict
from tests.support import chaos
from tests.support.service import journal, running_service, started

JOBS, FAULTS, SEED = 1000, 14, 2026


def through_faults(name, service, postgres=None):
    service.add_worker("second", "evaluation", "--concurrency", "2")
    outcome = chaos.run_chaos(service, JOBS, FAULTS, SEED, postgres, workers=("evaluation", "second"))
    met = (outcome.succeeded, outcome.wrong, outcome.duplicated) == (JOBS, 0, 0)
    print(f"{name}: {outcome.succeeded:,} of {JOBS:,} jobs succeeded: {verdict(met)}")
    print(f"  Results that differ from an undisturbed run's: {outcome.wrong}. Twice: {outcome.duplicated}.")
    print(f"  Steps that ran again: {outcome.steps_run_again}.")
    print("  Faults: " + ", ".join(f"{fault} {count}" for fault, count in outcome.faults.items()), flush=True)


def time_to_resume(service, postgres):
    print("Seconds until an interrupted step runs again, behind 100 jobs of 1 s (target: at most 30)")
    for fault in (chaos.kill_pool_process, chaos.kill_worker, kill_worker_and_wipe_redis):
        with tempfile.TemporaryDirectory() as gate:
            jobs = [service.drill(folder=gate)]
            started(Path(gate))
            jobs += [service.drill(seconds=1) for _ in range(100)]
            start = time.perf_counter()
            fault(service, "evaluation", postgres)
            started(Path(gate), 2)
            seconds = time.perf_counter() - start
            assert len(journal(Path(gate))) == 2
            print(
                f"  {fault.__name__.replace('_', ' '):28} {seconds:4.1f} {verdict(seconds <= 30)}", flush=True
            )
            for job_id in reversed(jobs):
                service.http.post(f"jobs/{job_id}/cancel")


def kill_worker_and_wipe_redis(*arguments):
    chaos.kill_worker(*arguments)
    chaos.wipe_redis(*arguments)


def main():
    with on_postgres(lease_seconds=3) as (service, postgres):
        through_faults("PostgreSQL", service, postgres)
    with tempfile.TemporaryDirectory() as folder, running_service(Path(folder), lease_seconds=3) as service:
        through_faults("SQLite", service)
    with on_postgres() as (service, postgres):
        time_to_resume(service, postgres)


if __name__ == "__main__":
    main()
