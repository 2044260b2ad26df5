"""Orders of events that are too rare to meet by killing processes, played one move at a time."""

import json
import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sqlalchemy import select, update

from betatron.jobs import lifecycle, steps, sweep
from betatron.jobs.outcome import Outcome
from betatron.store.contents.trash import empty_trash
from betatron.store.resources import files_of
from betatron.store.tables import JobRow, StepRow
from tests.support.in_process import in_process

pytestmark = pytest.mark.usefixtures("with_drills")


def finish(here, claim):
    """Commit one file that says which attempt wrote it."""
    backend = here.backend
    file = backend.artifacts.put(f"{claim.key}/0", f"{claim.stage}.{claim.index}", [claim.key.encode()])
    with backend.sessions() as session:
        job = session.get(JobRow, claim.job_id)
    steps.finish(backend, claim, job, Outcome([file]))


def let_time_pass(here, job_id):
    with here.backend.engine.begin() as sql:
        sql.execute(update(StepRow).filter_by(job_id=job_id).values(deadline=StepRow.deadline - 1000))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["claim"] * 3 + ["finish", "finish", "expire", "crash", "cancel", "retry"]),
            st.integers(0, 9),
        ),
        min_size=8,
        max_size=25,
    )
)
def test_in_any_order_each_step_is_committed_once_and_its_file_is_kept(here, moves):
    backend, claims = here.backend, []
    job_id = here.submit("drill", {"steps": 2})
    for move, choice in [*moves, ("expire", 0), ("retry", 0), *[("claim", 0), ("finish", -1)] * 3]:
        if move == "claim" and (queued := here.queued(job_id)):
            claims.append(steps.claim(backend, queued[choice % len(queued)], "worker"))
            assert steps.claim(backend, claims[-1].step_id, "a repeated message") is None
        elif move == "finish" and claims:  # Stale claims too, and those that have finished before.
            finish(here, claims[choice % len(claims)])
        elif move == "crash" and claims:
            steps.crash(backend, claims[choice % len(claims)], "crashed")
        elif move == "expire":
            let_time_pass(here, job_id)
            sweep.expire_leases(backend)
        elif move in ("cancel", "retry"):
            assert here.http.post(f"/api/v1/jobs/{job_id}/{move}").status_code in (200, 202, 409)
    empty_trash(backend.engine, backend.artifacts)

    with backend.sessions() as session:
        job, files = lifecycle.get_job(session, job_id), files_of(session, job_id)
        winners = session.execute(select(*steps.CLAIM_COLUMNS).filter_by(job_id=job_id).order_by("id")).all()
    assert (job.state, job.steps_done) == ("succeeded", 3)
    contents = [b"".join(backend.artifacts.read(file)).decode() for file in files]
    assert contents == [steps.Claim(*winner).key for winner in winners]
    assert len(here.stored_sizes(job_id)) == 3


def test_a_claim_that_a_database_crash_undid_can_not_touch_the_next_ones_result(here):
    backend, job_id = here.backend, here.submit("drill", {"steps": 1})
    (step_id,) = here.queued(job_id)
    undone = steps.claim(backend, step_id, "first")
    with backend.engine.begin() as sql:
        sql.execute(update(StepRow).filter_by(id=step_id).values(state="queued", attempt=0))
    time.sleep(0.005)  # SQLite's clock counts milliseconds.
    current = steps.claim(backend, step_id, "second")
    assert current.attempt == undone.attempt and not steps.renew(backend, undone, 0, "")
    for claim in (undone, current, undone):
        finish(here, claim)
    empty_trash(backend.engine, backend.artifacts)
    with backend.sessions() as session:
        (file,) = files_of(session, job_id)
    assert b"".join(backend.artifacts.read(file)).decode() == current.key


def test_a_claim_holds_on_a_server_that_rounds_its_numbers(postgres, tmp_path):
    with in_process(tmp_path, f"{postgres.new_database()}?options=-cextra_float_digits%3D0") as rounding:
        rounding.run("drill", {"steps": 4})


def test_only_lost_messages_are_sent_again(here, monkeypatch):
    monkeypatch.setattr(steps, "DELIVERY_SECONDS", 0)
    redis, jobs = here.backend.broker.redis, []
    for _ in range(3):
        jobs.append(here.submit("drill", {"queue": "madx"}))
        time.sleep(0.005)  # SQLite's clock counts milliseconds.

    def waiting():
        messages = [json.loads(message) for message in reversed(redis.lrange("madx:2", 0, -1))]
        return [int(message["headers"]["argsrepr"].strip("(,)")) for message in messages]

    first, second, third = (here.queued(job_id)[0] for job_id in jobs)
    sweep.resend_lost(here.backend)
    assert waiting() == [first, second, third]
    redis.rpop("madx:2")  # As a worker that dies before its claim would.
    for _ in range(2):
        sweep.resend_lost(here.backend)
    assert waiting() == [second, third, first]


def test_a_lease_renewed_just_in_time_is_not_taken(here):
    job_id = here.submit("drill", {})
    claim = steps.claim(here.backend, here.queued(job_id)[0], "worker")
    let_time_pass(here, job_id)
    assert steps.renew(here.backend, claim, 0.5, "back")
    steps.crash(here.backend, claim, "seen overdue a moment ago", StepRow.deadline < time.time())
    assert here.call("GET", f"jobs/{job_id}").json["message"] == "back"


def test_a_job_planned_by_another_release_is_not_run(here):
    job_id = here.submit("drill", {})
    with here.backend.engine.begin() as sql:
        sql.execute(update(JobRow).filter_by(id=job_id).values(params={"steps": 2}))
    here.runner.run(here.queued(job_id)[0])
    assert "another release" in here.call("GET", f"jobs/{job_id}").json["error"]
