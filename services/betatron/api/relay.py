"""Handing a request's frames to an inference worker through Redis, and waiting for their answers."""

import hashlib
import json
import math
import secrets
import time
from array import array
from typing import Any, NamedTuple, TypeVar

from apiflask import HTTPError, abort
from flask import request
from pydantic import BaseModel, ValidationError
from sqlalchemy import bindparam, select

from betatron.api.context import backend
from betatron.errors import InputError, describe
from betatron.jobs.streams import MAX_TURNS, QUEUE, REPLY, WANTED, Answers, Frames, Post, Reply
from betatron.recordings.limits import MIN_TURNS
from betatron.store.prepared import Prepared
from betatron.store.streams import DELETED, StreamRow

Body = TypeVar("Body", bound=BaseModel)

BINARY = "application/octet-stream"
MAX_POST_BYTES = 16 << 20
REPEAT_SECONDS = 1  # After this silence a post is sent again, in case its worker died.
ANSWER_SECONDS = 10
READY_SECONDS = 120  # A new installation compiles the tracker first.
_UNANSWERED = "no inference worker answered; try again"

_PROGRESS = Prepared(
    select(StreamRow.state, StreamRow.frames).where(
        StreamRow.id == bindparam("id"), StreamRow.state != DELETED
    )
)


class Packed(NamedTuple):
    """One stream's frames as bytes, with the fields of a `Post` that describe them."""

    numbers: bytes
    layout: dict[str, Any]


def is_binary(moment: float | None) -> bool:
    """Whether the request's body is float32, not JSON. `moment` is the time in its address."""
    request.max_content_length = MAX_POST_BYTES
    if request.mimetype != BINARY and moment is not None:
        raise InputError("time: with JSON, put `times` in the body")
    return request.mimetype == BINARY


def parsed(shape: type[Body]) -> Body:
    try:
        return shape.model_validate_json(request.get_data())
    except ValidationError as error:
        raise InputError(describe(error)[:500]) from None


def binary(frame: bytes, moment: float | None) -> Packed:
    if len(frame) % 4 or not MIN_TURNS <= len(frame) // 4 <= MAX_TURNS:
        raise InputError(
            f"a binary frame is {MIN_TURNS} to {MAX_TURNS} float32 numbers, not {len(frame)} bytes"
        )
    return Packed(frame, {"frames": 1, "dtype": "<f4", "times": None if moment is None else [moment]})


def packed(given: Frames) -> Packed:
    numbers = array("d", [math.nan if value is None else value for frame in given.frames for value in frame])
    return Packed(numbers.tobytes(), {"frames": len(given.frames), "dtype": "<f8", "times": given.times})


def answers(posted: dict[str, Packed]) -> dict[str, Answers]:
    """For each stream's id, the answers to its frames. Nothing is posted unless all the streams are open."""

    def refuse(stream_id: str, status: int, message: str) -> None:
        which = f"stream {list(posted).index(stream_id) + 1} of {len(posted)}: " if len(posted) > 1 else ""
        abort(status, which + message)

    with backend().autocommit.connect() as sql:
        found = {stream_id: _PROGRESS.first(sql, id=stream_id) for stream_id in posted}
    key, messages = (request.headers.get("Idempotency-Key") or secrets.token_hex(16)).encode(), {}
    for stream_id, (numbers, layout) in posted.items():
        if not found[stream_id]:
            refuse(stream_id, 404, "there is no such stream; it may have been deleted")
        state, first = found[stream_id]
        if state != "open":
            refuse(stream_id, 409, "the stream is closed")
        identity = hashlib.sha256(key + numbers).hexdigest()
        post = _post(stream_id=stream_id, request=identity, first_frame=first, **layout)
        messages[post.reply_to] = post.model_dump_json().encode() + b"\n" + numbers
    replies: dict[str, Reply] = {}
    deadline = time.monotonic() + ANSWER_SECONDS
    while len(replies) < len(messages):
        if time.monotonic() > deadline:
            raise HTTPError(503, _UNANSWERED)
        replies |= _exchange({to: message for to, message in messages.items() if to not in replies})
    in_order = {stream_id: replies[to] for stream_id, to in zip(posted, messages, strict=True)}
    for stream_id, reply in in_order.items():
        if reply.status != 200:
            refuse(stream_id, reply.status, reply.message)
    return {stream_id: Answers(answers=reply.answers) for stream_id, reply in in_order.items()}


def wake_a_worker() -> None:
    """Return when an inference worker is ready for frames, or if none is running."""
    post = _post(stream_id="", request="", first_frame=0, frames=0, dtype="<f4", times=None)
    for _ in range(READY_SECONDS // REPEAT_SECONDS):
        backend().broker.redis.set(WANTED, 1, ex=READY_SECONDS)
        running = any(json.loads(worker)["service"] == "inference" for worker in backend().broker.workers())
        if not running or _exchange({post.reply_to: post.model_dump_json().encode() + b"\n"}):
            return
    raise HTTPError(503, _UNANSWERED)


def _post(**fields: Any) -> Post:
    return Post(reply_to=REPLY + secrets.token_hex(16), received=time.time(), **fields)


def _exchange(messages: dict[str, bytes]) -> dict[str, Reply]:
    """Queue messages, given by where each one's reply goes. Those that get none in time are taken back."""
    redis = backend().broker.redis
    commands = redis.pipeline(transaction=False)
    commands.rpush(QUEUE, *messages.values())  # As one command, so that they share a commit.
    for _ in messages:
        commands.blpop(list(messages), REPEAT_SECONDS / len(messages))
    replies = {
        to.decode(): Reply.model_validate_json(reply) for to, reply in filter(None, commands.execute()[1:])
    }
    for to in messages.keys() - replies.keys():
        redis.lrem(QUEUE, 0, messages[to])  # type: ignore[arg-type]
    return replies
