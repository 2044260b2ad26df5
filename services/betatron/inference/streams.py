"""Answering live frames, in a process that runs no jobs.

A stream's state is in SQL and is committed with each answer, so any worker can take any frame.
"""

import gc
import logging
import time
from typing import Any

from redis import RedisError
from sqlalchemy import Connection, bindparam, select, update
from sqlalchemy.exc import SQLAlchemyError

from betatron.errors import InputError
from betatron.jobs.backend import Backend
from betatron.jobs.streams import QUEUE, WANTED, Answer, Post, Reply
from betatron.store.database import insert_rows, is_outage
from betatron.store.history import add_tunes
from betatron.store.streams import AnswerRow, StreamRow

log = logging.getLogger(__name__)

IDLE_SECONDS = 0.5
REPLY_SECONDS = 30  # For which an unread reply is kept.

_STREAM = select(StreamRow.__table__).where(StreamRow.id == bindparam("stream_id"))
_ADVANCE = update(StreamRow).where(
    StreamRow.id == bindparam("stream_id"), StreamRow.frames == bindparam("before"), StreamRow.state == "open"
)


def serve(backend: Backend) -> None:
    """Forever. The tracker is loaded only when a stream wants it, and before any frame is taken."""
    redis, ready = backend.broker.redis, False
    while True:
        try:
            if ready:
                popped: Any = redis.blpop([QUEUE], 2)
                if popped:
                    _reply(backend, popped[1])
            elif ready := bool(redis.exists(WANTED)):
                _warm_up()
            else:
                time.sleep(IDLE_SECONDS)
        except (RedisError, SQLAlchemyError) as error:
            if isinstance(error, SQLAlchemyError) and not is_outage(error):
                raise
            # The API sends the post again.
            log.log(logging.WARNING if ready else logging.DEBUG, "live frames must wait: %s", error)
            time.sleep(IDLE_SECONDS)


def _warm_up() -> None:
    import numpy as np

    from betatron.tune.live import LiveTracker

    LiveTracker(content="turns").update(np.random.default_rng(0).standard_normal((2, 2048)))
    gc.freeze()  # Or a full collection, over all that was imported, would hold up a frame.


def _reply(backend: Backend, message: bytes) -> None:
    header, _, numbers = message.partition(b"\n")
    post = Post.model_validate_json(header)
    try:
        with backend.engine.begin() as connection:
            reply = _answer(connection, post, numbers) if post.frames else Reply()
    except InputError as error:
        reply = Reply(status=422, message=str(error))
    if reply:
        commands = backend.broker.redis.pipeline(transaction=False)
        commands.rpush(post.reply_to, reply.model_dump_json())
        commands.expire(post.reply_to, REPLY_SECONDS)
        commands.execute()


def _answer(connection: Connection, post: Post, numbers: bytes) -> Reply | None:
    """None if another worker changed the stream meanwhile. The post's next repetition then finds out how."""
    import numpy as np

    from betatron.tune.live import LiveTracker

    stream = connection.execute(_STREAM, {"stream_id": post.stream_id}).first()
    if stream is None or stream.state != "open":
        return Reply(status=409, message="the stream is closed")
    if stream.request == post.request:
        repeated = select(AnswerRow.__table__).filter_by(stream_id=stream.id).order_by(AnswerRow.frame)
        rows = connection.execute(repeated.where(AnswerRow.frame >= stream.frames - stream.request_frames))
        return Reply(answers=[Answer.model_validate(row) for row in rows])
    if stream.frames != post.first_frame:
        return Reply(
            status=409, message="another post came in between; post a stream's frames one after another"
        )

    tracker = LiveTracker(**stream.options).restore(stream.tracker)
    found = tracker.update(np.frombuffer(numbers, post.dtype).reshape(post.frames, -1), post.times)
    times = (
        post.times or [max(post.received - back * tracker.interval, 0) for back in range(post.frames)][::-1]
    )
    answers = [
        Answer(frame=stream.frames + number, time=times[number], **answer._asdict())
        for number, answer in enumerate(found)
    ]
    changes = {"frames": stream.frames + post.frames, "request": post.request, "request_frames": post.frames}
    changes |= {"tracker": tracker.to_bytes(), "stream_id": stream.id, "before": stream.frames}
    if not connection.execute(_ADVANCE, changes).rowcount:
        return None
    insert_rows(connection, AnswerRow, [dict(answer, stream_id=stream.id) for answer in answers])
    add_tunes(
        connection, stream.id, [(a.frame, a.time, a.tune, a.sigma) for a in answers if a.tune is not None]
    )
    return Reply(answers=answers)
