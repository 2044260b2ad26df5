"""Live streams, through a real API, Redis and inference worker."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from redis import Redis

from betatron import Client, ConflictError, estimate_tune
from betatron.jobs.streams import WANTED
from betatron.tune.live import LiveTracker
from betatron.tune.scenarios import SCENARIOS, WINDOW
from tests.support.recordings import frames_of, length_of
from tests.support.servers import wait_for
from tests.support.service import is_gone, running_service, started

FRAMES = frames_of(SCENARIOS["ramp"].simulate(length_of(30), 6))
START = 1_727_573_829.0


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def live(request, tmp_path_factory):
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
    with running_service(
        tmp_path_factory.mktemp("live"), workers=("inference",), database_url=url
    ) as service:
        wait_for(lambda: service.is_listed("inference"))
        yield service


def open_stream(live, **body):
    return live.post("streams", {"options": {"window": WINDOW}, **body})["id"]


def send(live, stream, number, key=None):
    """As the client does: through any 503, under one key."""
    headers = {"Content-Type": "application/octet-stream", "Idempotency-Key": key or f"frame {number}"}
    for _ in range(12):
        address = f"streams/{stream}/frames?time={START + 0.16 * number}"
        answer = live.http.post(address, content=FRAMES[number].tobytes(), headers=headers)
        if answer.status_code != 503:
            break
    (only,) = answer.raise_for_status().json()["answers"]
    return only


def undisturbed(frames):
    return pytest.approx([answer.tune for answer in LiveTracker(window=WINDOW).update(frames)], abs=1e-7)


def test_answers_equal_a_files_through_a_workers_death_and_enter_the_history(live):
    stream = open_stream(live, name="B1 H", labels={"beam": 1, "plane": "H"})
    answers = [send(live, stream, number) for number in range(15)]
    live.restart("inference")
    answers += [send(live, stream, number) for number in range(15, 30)]

    table = estimate_tune(FRAMES, window=WINDOW).table
    for column in ("tune", "sigma"):
        np.testing.assert_allclose(
            np.array([answer[column] for answer in answers], float), table[column], atol=1e-7
        )
    assert [answer["frame"] for answer in answers] == list(range(30))
    assert answers[-1]["fast"] > answers[-1]["slow"] > 0 and answers[-1]["stable"]
    assert live.get(f"streams/{stream}/tunes")["answers"] == answers
    assert live.get(f"streams/{stream}/tunes", limit=2)["answers"] == answers[-2:]
    assert live.get(f"streams/{stream}/tunes", after=3, limit=2)["answers"] == answers[4:6]
    shown = live.get(f"streams/{stream}")
    assert (shown["frames"], shown["last"], shown["labels"]) == (30, answers[-1], {"beam": "1", "plane": "H"})

    assert shown["age"] < 600  # By arrival, whatever time the frames were given.

    history = live.get("history/tunes", label="beam=1", source=stream)["items"]
    assert [row["tune"] for row in history] == [answer["tune"] for answer in answers if answer["tune"]]
    assert {row["name"] for row in history} == {"B1 H"}
    assert live.http.delete(f"streams/{stream}").status_code == 204
    assert live.get("history/tunes", source=stream)["items"] == []
    assert live.http.get(f"streams/{stream}").status_code == 404


def test_a_job_that_holds_the_worker_does_not_hold_up_frames(live, tmp_path):
    stream = open_stream(live)
    job = live.drill(queue="inference", folder=tmp_path)
    started(tmp_path)
    assert send(live, stream, 0)["frame"] == 0
    assert live.get(f"jobs/{job}")["state"] == "running"
    live.post(f"jobs/{job}/cancel")


def test_a_repeated_post_adds_nothing(live):
    stream = open_stream(live)
    first = send(live, stream, 0, "once")
    assert send(live, stream, 0, "once") == first
    assert send(live, stream, 0, "twice")["frame"] == 1


def test_takes_batches_of_json_with_gaps(live):
    frames = [*FRAMES[:4].tolist(), [None] * 2048]
    answers = live.post(f"streams/{open_stream(live)}/frames", {"frames": frames})["answers"]
    assert [(answer["status"], answer["stable"]) for answer in answers[3:]] == [("ok", True), ("gap", False)]
    assert np.diff([answer["time"] for answer in answers]) == pytest.approx(0.16, abs=1e-3)


def test_streams_that_post_at_once_each_get_their_own_answers(live):
    streams = [open_stream(live) for _ in range(4)]

    def feed(offset, stream):
        return [send(live, stream, offset + number)["tune"] for number in range(8)]

    with ThreadPoolExecutor(4) as pool:
        tunes = list(pool.map(feed, range(4), streams))
    for offset, found in enumerate(tunes):
        assert found == undisturbed(FRAMES[offset : offset + 8])


def test_one_request_posts_to_several_streams(live):
    client = Client(live.stack.url, live.stack.key)
    streams = [client.open_stream(window=WINDOW) for _ in range(3)]
    rounds = [client.send(dict(zip(streams, FRAMES[number:], strict=False))) for number in range(6)]
    body = {"streams": {one.id: {"frames": FRAMES[6 + n : 8 + n].tolist()} for n, one in enumerate(streams)}}
    last, repeated = (live.post("streams/frames", body, headers={"Idempotency-Key": "k"}) for _ in range(2))
    assert last == repeated
    for offset, stream in enumerate(streams):
        tunes = [answers[offset].tune for answers in rounds]
        tunes += [answer["tune"] for answer in last["streams"][stream.id]["answers"]]
        assert tunes == undisturbed(FRAMES[offset : offset + 8])
    streams[2].close()
    with pytest.raises(ConflictError, match="stream 3 of 3: the stream is closed"):
        client.send(dict(zip(streams, FRAMES, strict=False)))
    assert live.get(f"streams/{streams[0].id}")["frames"] == 8


def test_two_workers_take_turns_on_a_stream(live):
    """Each keeps the tracker that it used last, which the other's frames make stale."""
    stream = open_stream(live)
    live.add_worker("second", "inference")
    try:
        answers = [send(live, stream, number) for number in range(3)]
        for numbers, resting in ((range(3, 6), "inference"), (range(6, 9), "second")):
            with live.frozen(resting):
                answers += [send(live, stream, number) for number in numbers]
    finally:
        live.stack.stop(["second"])
    assert [answer["tune"] for answer in answers] == undisturbed(FRAMES[:9])


def test_a_bad_post_is_refused_and_loses_nothing(live):
    stream = open_stream(live)
    send(live, stream, 0)
    for body, message in (
        ({"frames": [[1.0] * 100]}, "frames have 2048 numbers"),
        ({"frames": [[1.0] * 100, [1.0] * 99]}, "differ in length"),
        ({"frames": [[1.0] * 2048], "times": [1, 2]}, "times"),
    ):
        refusal = live.http.post(f"streams/{stream}/frames", json=body)
        assert refusal.status_code == 422 and message in refusal.json()["message"]
    assert send(live, stream, 1)["frame"] == 1
    assert live.post(f"streams/{stream}/close")["state"] == "closed"
    assert live.http.post(f"streams/{stream}/frames", json={"frames": FRAMES[:1].tolist()}).status_code == 409
    assert stream in [item["id"] for item in live.get("streams", state="closed")["items"]]
    assert stream not in [item["id"] for item in live.get("streams", state="open")["items"]]


def test_the_trackers_memory_is_freed_when_no_stream_is_left(live):
    send(live, open_stream(live), 0)
    warm = max(live.tree("inference"), key=lambda process: process.memory_info().rss)
    for stream in live.get("streams", state="open")["items"]:
        live.post(f"streams/{stream['id']}/close")
    Redis.from_url(live.stack.environment["BETATRON_BROKER_URL"]).delete(WANTED)  # As time would.
    wait_for(lambda: is_gone(warm))
    assert send(live, open_stream(live), 0)["frame"] == 0
