"""/api/v1/streams: frames in, tunes out."""

import time
from collections.abc import Sequence
from typing import Literal

from apiflask import APIBlueprint
from flask import request
from pydantic import Field
from sqlalchemy import and_, select
from sqlalchemy.orm import Session

from betatron.api import relay
from betatron.api.context import auth, backend
from betatron.api.queries import Order, PageQuery, Query, SearchQuery
from betatron.errors import InputError
from betatron.jobs.streams import (
    MAX_STREAMS,
    Answer,
    Answers,
    Frames,
    Seconds,
    Stream,
    StreamAnswers,
    StreamChange,
    StreamFrames,
    StreamPage,
    StreamRequest,
    Trim,
)
from betatron.jobs.views import Name
from betatron.store import pruning
from betatron.store.database import Now
from betatron.store.filters import Searched, holds
from betatron.store.labels import labels_of, set_labels
from betatron.store.resources import unknown
from betatron.store.space import even_if_full
from betatron.store.streams import DELETED, AnswerRow, StreamRow
from betatron.store.tables import new_id
from betatron.tune.options import FRAME_TURNS

routes = APIBlueprint("streams", __name__, url_prefix="/api/v1/streams")

# A stream isn't live after this long without a frame, nor after this many of its posts were due.
STALE_SECONDS, MISSED_POSTS = 5, 3

_IS_LAST = and_(AnswerRow.stream_id == StreamRow.id, AnswerRow.frame == StreamRow.frames - 1)
_KEPT = pruning.not_dropped(AnswerRow.stream_id, AnswerRow.time)
_SEARCHED = Searched(
    StreamRow.id,
    lambda word: holds(word, StreamRow.name, StreamRow.state),
    numbers={"tune": select(AnswerRow.tune).where(_IS_LAST).scalar_subquery(), "frames": StreamRow.frames},
    labels={"state": StreamRow.state, "name": StreamRow.name},
)


class StreamQuery(PageQuery, SearchQuery):
    state: Literal["open", "closed"] | None = None


class FrameQuery(Query):
    time: Seconds | None = Field(None, description="Of a binary frame's centre, in seconds since 1970.")


class ManyFramesQuery(FrameQuery):
    stream: list[Name] = Field(
        [], max_length=MAX_STREAMS, description="With binary frames: each one's stream."
    )


class AnswerQuery(Query):
    after: int | None = Field(None, ge=-1, lt=1 << 62, description="A frame. Without it: the latest answers.")
    limit: int = Field(1000, ge=1, le=10_000)


@routes.post("")
@routes.auth_required(auth)
@routes.input(StreamRequest)
@routes.output(Stream, status_code=201)
def open_stream(json_data: StreamRequest) -> Stream:
    """Open a stream. If an inference worker is running, this returns once it is ready for frames."""
    row = StreamRow(
        id=new_id(),
        name=json_data.name,
        options=json_data.options.model_dump(mode="json"),
        state="open",
        keep_days=json_data.keep_days,
        created_at=time.time(),
    )
    relay.wake_a_worker()
    with backend().sessions.begin() as session:
        session.add(row)
        set_labels(session, row.id, json_data.tags, json_data.labels)
        session.flush()
        return _shown(session, [row])[0]


@routes.get("")
@routes.auth_required(auth)
@routes.input(StreamQuery, location="query")
@routes.output(StreamPage)
def list_streams(query_data: StreamQuery) -> StreamPage:
    """List the streams: the open ones first, and then the newest."""
    chosen = select(StreamRow).where(StreamRow.state != DELETED, *_SEARCHED.matching(query_data.q))
    if query_data.state:
        chosen = chosen.filter_by(state=query_data.state)
    order = Order(StreamRow.id, StreamRow.state, descending=True)
    with backend().sessions() as session:
        rows, next_cursor = order.page(session, chosen, query_data)
        return StreamPage(items=_shown(session, [row[0] for row in rows]), next_cursor=next_cursor)


@routes.get("/<stream_id>")
@routes.auth_required(auth)
@routes.output(Stream)
def show_stream(stream_id: str) -> Stream:
    """Show a stream, with its latest answer."""
    with backend().sessions() as session:
        return _shown(session, [_find(session, stream_id)])[0]


@routes.post("/<stream_id>/frames")
@routes.auth_required(auth)
@routes.input(FrameQuery, location="query")
@routes.output(Answers)
def post_frames(stream_id: str, query_data: FrameQuery) -> Answers:
    """Post frames, and get the tune of each.

    The body is JSON, or one frame of little-endian float32 as `application/octet-stream`. With an
    `Idempotency-Key` header, repeating the stream's latest post gives the same answers and adds nothing.
    """
    if relay.is_binary(query_data.time):
        return relay.answers({stream_id: relay.binary(request.get_data(), query_data.time)})[stream_id]
    return relay.answers({stream_id: relay.packed(relay.parsed(Frames))})[stream_id]


@routes.post("/frames")
@routes.auth_required(auth)
@routes.input(ManyFramesQuery, location="query")
@routes.output(StreamAnswers)
def post_to_several(query_data: ManyFramesQuery) -> StreamAnswers:
    """Post to several streams at once, such as both planes of both beams.

    The body is JSON. Or it is one frame of little-endian float32 for each `stream`, all of one length and
    one after another, as `application/octet-stream`. It takes an `Idempotency-Key` as a single post does.
    """
    ids = query_data.stream
    if not relay.is_binary(query_data.time):
        if ids:
            raise InputError("stream: with JSON, name the streams in the body")
        posted = {
            stream_id: relay.packed(frames)
            for stream_id, frames in relay.parsed(StreamFrames).streams.items()
        }
    else:
        body = request.get_data()
        if not ids or len(set(ids)) < len(ids) or len(body) % len(ids):
            raise InputError("give each `stream` once, and a frame of the same length for each")
        size = len(body) // len(ids)
        posted = {
            one: relay.binary(body[n * size : (n + 1) * size], query_data.time) for n, one in enumerate(ids)
        }
    return StreamAnswers(streams=relay.answers(posted))


@routes.get("/<stream_id>/tunes")
@routes.auth_required(auth)
@routes.input(AnswerQuery, location="query")
@routes.output(Answers)
def list_answers(stream_id: str, query_data: AnswerQuery) -> Answers:
    """A stream's answers in order, those without a tune too."""
    with backend().sessions() as session:
        frames = _find(session, stream_id).frames
        after = frames - query_data.limit - 1 if query_data.after is None else query_data.after
        chosen = select(AnswerRow).filter_by(stream_id=stream_id).where(AnswerRow.frame > after, _KEPT)
        rows = session.scalars(chosen.order_by(AnswerRow.frame).limit(query_data.limit)).all()
    return Answers.model_validate({"answers": rows})


@routes.post("/<stream_id>/close")
@routes.auth_required(auth)
@routes.output(Stream)
def close_stream(stream_id: str) -> Stream:
    """Take no more frames. The history stays."""
    with backend().sessions.begin() as session:
        row = _find(session, stream_id)
        row.state, row.tracker = "closed", None
        return _shown(session, [row])[0]


@routes.delete("/<stream_id>")
@routes.auth_required(auth)
@routes.output({}, status_code=204)
def delete_stream(stream_id: str) -> str:
    """Delete a stream and its history. Other streams go on meanwhile."""

    def delete() -> None:
        with backend().sessions.begin() as session:
            row = _find(session, stream_id)
            row.state, row.tracker, row.keep_days = DELETED, None, None
            session.flush()  # First, so that no frame adds to the history meanwhile.
            pruning.forget(session, stream_id)

    even_if_full(backend().engine, delete)
    return ""


@routes.post("/<stream_id>/trim")
@routes.auth_required(auth)
@routes.input(Trim)
@routes.output(Stream)
def trim_stream(stream_id: str, json_data: Trim) -> Stream:
    """Delete a stream's old frames. It goes on as before."""
    days = json_data.older_than_days or 0
    before = json_data.before.timestamp() if json_data.before else time.time() - days * 86400

    def trim() -> Stream:
        with backend().sessions.begin() as session:
            row = _find(session, stream_id)
            pruning.trim(session, stream_id, before)
            return _shown(session, [row])[0]

    return even_if_full(backend().engine, trim)


@routes.patch("/<stream_id>")
@routes.auth_required(auth)
@routes.input(StreamChange)
@routes.output(Stream)
def change_stream(stream_id: str, json_data: StreamChange) -> Stream:
    """Set for how long a stream's frames are kept."""
    with backend().sessions.begin() as session:
        row = _find(session, stream_id)
        row.keep_days = json_data.keep_days
        if row.keep_days:
            pruning.trim(session, stream_id, time.time() - row.keep_days * 86400)
        return _shown(session, [row])[0]


def _find(session: Session, stream_id: str) -> StreamRow:
    if not (row := session.get(StreamRow, stream_id)) or row.state == DELETED:
        raise unknown("stream", stream_id)
    return row


def _shown(session: Session, rows: Sequence[StreamRow]) -> list[Stream]:
    streams = {row.id: Stream.model_validate(row) for row in rows}
    labels, now = labels_of(session, list(streams)), session.scalars(select(Now())).one()
    for row, stream in zip(rows, streams.values(), strict=True):
        stream.tags, stream.labels = labels[row.id]
        between_posts = row.request_frames * stream.options.step_for(FRAME_TURNS) / stream.options.frev
        stream.stale_after = max(STALE_SECONDS, MISSED_POSTS * between_posts)
        if row.received_at is not None:
            stream.age = max(0, now - row.received_at)
            stream.live = row.state == "open" and stream.age < stream.stale_after
    latest = select(AnswerRow).join(StreamRow, _IS_LAST).where(StreamRow.id.in_(streams), _KEPT)
    for last in session.scalars(latest):
        streams[last.stream_id].last = Answer.model_validate(last)
    return list(streams.values())
