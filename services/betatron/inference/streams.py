"""Answering live frames, in a process that runs no jobs.

A stream's state is in SQL and is committed with each answer, so any worker can take any frame.
"""

import gc
import logging
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from redis import Redis, RedisError
from sqlalchemy import Connection, bindparam, insert, select, update
from sqlalchemy.exc import SQLAlchemyError

from betatron.errors import InputError
from betatron.jobs.backend import Backend
from betatron.jobs.streams import MAX_STREAMS, QUEUE, WANTED, Answer, Post, Reply
from betatron.store.database import Now, is_outage
from betatron.store.prepared import Prepared
from betatron.store.streams import AnswerRow, StreamRow
from betatron.store.tables import TuneRow

if TYPE_CHECKING:
    from betatron.tune.live import LiveTracker

log = logging.getLogger(__name__)

IDLE_SECONDS = 0.5
REPLY_SECONDS = 30  # For which an unread reply is kept.
KEPT_TRACKERS = 64

# Posts that wait share a commit. This is LPOP with a count, which Redis has only from 6.2 on.
_POP_MORE = """
local found = redis.call('LRANGE', KEYS[1], 0, ARGV[1] - 1)
redis.call('LTRIM', KEYS[1], #found, -1)
return found
"""
_STREAM = select(StreamRow.__table__).where(StreamRow.id == bindparam("stream_id"))
_OPEN = select(StreamRow.id).filter_by(state="open").limit(1)
_ADVANCE = Prepared(
    update(StreamRow)
    .where(
        StreamRow.id == bindparam("stream_id"),
        StreamRow.frames == bindparam("before"),
        StreamRow.state == "open",
    )
    .values({name: bindparam(name) for name in ("frames", "request", "request_frames", "tracker")})
    .values(received_at=Now())
    .returning(StreamRow.id)
)
_ADD_ANSWER = Prepared(insert(AnswerRow))
_ADD_TUNE = Prepared(insert(TuneRow))


@dataclass
class _Track:
    """A stream's tracker after `frames` frames, of which the post `request` brought the last."""

    tracker: "LiveTracker"
    frames: int
    request: str


def serve(backend: Backend) -> None:
    """The tracker is loaded only when a stream wants it, and before any frame is taken.

    When no stream is left, this returns to free that memory, and the worker starts a new process.
    """
    redis, ready, tracks = backend.broker.redis, False, dict[str, _Track]()
    replies: dict[str, Reply] = {}
    while True:
        try:
            if ready:
                if messages := _reply_and_wait(redis, replies):
                    replies = _answer_all(backend, messages, tracks)
                elif not (redis.exists(WANTED) or _any_open(backend)):
                    return
            elif ready := bool(redis.exists(WANTED, QUEUE)):
                _warm_up()
            else:
                time.sleep(IDLE_SECONDS)
        except (RedisError, SQLAlchemyError) as error:
            if isinstance(error, SQLAlchemyError) and not is_outage(error):
                raise
            tracks.clear()  # They may be ahead of what was committed.
            # The API sends the post again.
            log.log(logging.WARNING if ready else logging.DEBUG, "live frames must wait: %s", error)
            time.sleep(IDLE_SECONDS)


def _warm_up() -> None:
    import numpy as np

    from betatron.tune.live import LiveTracker

    # Noise that rings, so that the fit of a resonance is loaded too.
    ringing = np.cos(1.8 * np.arange(200)) * np.exp(-np.arange(200) / 50)
    turns = np.convolve(np.random.default_rng(0).standard_normal(4096), ringing, "same")
    LiveTracker(content="turns").update(turns.reshape(2, 2048))
    gc.freeze()  # Or a full collection, over all that was imported, would hold up a frame.


def _any_open(backend: Backend) -> bool:
    with backend.autocommit.connect() as sql:
        return sql.scalar(_OPEN) is not None


def _reply_and_wait(redis: Redis, replies: dict[str, Reply]) -> list[bytes]:
    """In one round trip: send the replies, which empties them, and take the next posts."""
    commands = redis.pipeline(transaction=False)
    while replies:
        reply_to, reply = replies.popitem()
        commands.rpush(reply_to, reply.model_dump_json())
        commands.expire(reply_to, REPLY_SECONDS)
    commands.blpop([QUEUE], 2)
    commands.eval(_POP_MORE, 1, QUEUE, str(MAX_STREAMS - 1))
    *_, first, others = commands.execute()
    return [*(first or [])[1:], *others]


def _answer_all(backend: Backend, messages: list[bytes], tracks: dict[str, _Track]) -> dict[str, Reply]:
    """The replies, by where each goes, once they are committed."""
    parts = [message.partition(b"\n") for message in messages]
    posts = [(Post.model_validate_json(header), numbers) for header, _, numbers in parts]
    replies = {}
    with backend.engine.begin() as sql:
        # Workers lock streams in the same order, so they can't deadlock.
        for post, numbers in sorted(posts, key=lambda pair: pair[0].stream_id):
            if reply := _answer(sql, post, numbers, tracks) if post.frames else Reply():
                replies[post.reply_to] = reply
    for stream_id in list(tracks)[:-KEPT_TRACKERS]:
        del tracks[stream_id]
    return replies


def _answer(sql: Connection, post: Post, numbers: bytes, tracks: dict[str, _Track]) -> Reply | None:
    """None if another worker changed the stream meanwhile. The post's next repetition then finds out how."""
    track = tracks.pop(post.stream_id, None)
    if track and track.frames == post.first_frame and track.request != post.request:
        tracker = track.tracker
    else:
        stream = sql.execute(_STREAM, {"stream_id": post.stream_id}).first()
        if stream is None or stream.state != "open":
            return Reply(status=409, message="the stream is closed")
        if stream.request == post.request:
            return _repeated(sql, stream)
        if stream.frames != post.first_frame:
            refusal = "another post came in between; post a stream's frames one after another"
            return Reply(status=409, message=refusal)
        tracker = _restored(stream)
    try:
        answers = _tracked(tracker, post, numbers)
    except InputError as error:
        return Reply(status=422, message=str(error))
    except Exception:  # One stream's frame must not cost the others their answers.
        log.exception("the tracker crashed", extra={"fields": {"stream": post.stream_id}})
        return Reply(status=500, message="the tracker failed; the inference worker's log says why")
    if not _record(sql, post, tracker, answers):
        return None
    tracks[post.stream_id] = _Track(tracker, post.first_frame + post.frames, post.request)
    return Reply(answers=answers)


def _repeated(sql: Connection, stream: Any) -> Reply:
    latest = select(AnswerRow.__table__).filter_by(stream_id=stream.id).order_by(AnswerRow.frame)
    rows = sql.execute(latest.where(AnswerRow.frame >= stream.frames - stream.request_frames))
    return Reply(answers=[Answer.model_validate(row) for row in rows])


def _restored(stream: Any) -> "LiveTracker":
    from betatron.tune.live import LiveTracker

    return LiveTracker(**stream.options).restore(stream.tracker)


def _tracked(tracker: "LiveTracker", post: Post, numbers: bytes) -> list[Answer]:
    import numpy as np

    found = tracker.update(np.frombuffer(numbers, post.dtype).reshape(post.frames, -1), post.times)
    arrivals = (max(post.received - back * tracker.interval, 0) for back in reversed(range(post.frames)))
    return [
        Answer(frame=frame, time=moment, **answer._asdict())
        for frame, (moment, answer) in enumerate(
            zip(post.times or arrivals, found, strict=True), start=post.first_frame
        )
    ]


def _record(sql: Connection, post: Post, tracker: "LiveTracker", answers: list[Answer]) -> bool:
    where = {"stream_id": post.stream_id, "before": post.first_frame}
    after = {"frames": post.first_frame + post.frames, "request": post.request, "request_frames": post.frames}
    if not _ADVANCE.first(sql, **where, **after, tracker=tracker.to_bytes()):
        return False
    owner = {"stream_id": post.stream_id, "source_id": post.stream_id, "channel": 1}
    rows = [vars(answer) | owner for answer in answers]
    _ADD_ANSWER.for_each(sql, rows)
    _ADD_TUNE.for_each(sql, [row for row in rows if row["tune"] is not None])
    return True
