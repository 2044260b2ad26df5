"""/api/v1/history: tunes and magnet errors across jobs and streams."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from statistics import median
from typing import Any

from apiflask import APIBlueprint, abort
from flask import Response
from pydantic import Field
from sqlalchemy import Engine

from betatron.api import exports
from betatron.api.context import auth, backend
from betatron.api.downloads import attachment, streamed
from betatron.api.queries import LabelQuery
from betatron.errors import InputError
from betatron.jobs.views import MagnetHistory, MagnetPoint, Name, TuneHistory, TunePoint, View
from betatron.store import history

routes = APIBlueprint("history", __name__, url_prefix="/api/v1/history")

MAX_POINTS = 200_000  # In an answer that is held in memory. One that has every frame is streamed.
PLOT_POINTS = 2000
GAP_FRAMES = 2.5  # A pause of this many times a curve's usual step is a gap.
# Each holds a database connection for as long as its download takes, and live streams need the others.
MAX_EXPORTS = 6
_exports = threading.Semaphore(MAX_EXPORTS)
_FILES: Any = {200: {"content": {media: {"schema": {"type": "string"}} for media in exports.MEDIA.values()}}}


class HistoryQuery(LabelQuery):
    source: list[Name] = Field([], max_length=100, description="Any of these jobs or streams, by id.")
    format: exports.Format = "json"

    def selection(self) -> history.Selection:
        since, until = (moment.timestamp() if moment else None for moment in (self.since, self.until))
        return history.Selection(self.source, self.tag, self.label, since, until, self.q)


class TuneQuery(HistoryQuery):
    points: int | None = Field(
        None,
        ge=0,
        le=MAX_POINTS,
        description="More frames than this are averaged, and 0 gives every frame. "
        f"The default is 0 for a file, and {PLOT_POINTS} for JSON.",
    )


class MagnetQuery(HistoryQuery):
    magnet: list[Name] = Field([], max_length=100, description="Any of these.")
    family: list[Name] = Field([], max_length=100, description="Any of these.")


@routes.get("/tunes")
@routes.auth_required(auth)
@routes.input(TuneQuery, location="query")
@routes.output(TuneHistory)
@routes.doc(responses=_FILES)
def tune_history(query_data: TuneQuery) -> Response:
    """The tune over time. `since` and `until` apply to the time of each frame."""
    selection, format, points = query_data.selection(), query_data.format, query_data.points
    if points is None and format == "json":
        points = PLOT_POINTS
    if not points:
        return _answer(_batches(backend().engine, history.tunes(selection)), TunePoint, "tunes", format)
    with backend().engine.connect() as sql:
        curves, rows, seconds = history.curves(sql, selection), history.tunes(selection), None
        if sum(curve.frames for curve in curves) > points:
            start = min(curve.start for curve in curves)
            seconds = (max(curve.end for curve in curves) - start + 1e-3) / points
            rows = history.averaged_tunes(sql, selection, start, seconds)
        found = [row for batch in history.in_batches(sql, rows.limit(MAX_POINTS + 1)) for row in batch]
    if len(found) > MAX_POINTS:
        raise InputError(f"the answer would have more than {MAX_POINTS:,} rows: ask for fewer points, or all")
    if format != "json":
        return _answer([found], TunePoint, "tunes", format)
    by_curve = defaultdict(list)
    for row in found:
        by_curve[row["source"], row["channel"]].append(row)
    described = [
        own[0] | vars(curve) | {"gaps": _gaps(own, seconds)}
        for curve in sorted(curves, key=lambda curve: curve.start)
        if (own := by_curve.get((curve.source, curve.channel)))
    ]
    answer = TuneHistory.model_validate({"items": found, "curves": described, "averaged_over": seconds})
    # APIFlask would take three more passes over the rows.
    return Response(answer.model_dump_json(), mimetype="application/json")


@routes.get("/magnets")
@routes.auth_required(auth)
@routes.input(MagnetQuery, location="query")
@routes.output(MagnetHistory)
@routes.doc(responses=_FILES)
def magnet_history(query_data: MagnetQuery) -> Response:
    """Magnets' errors over all measurements. `since` and `until` apply to the time of measurement."""
    rows = history.magnet_errors(query_data.selection(), query_data.magnet, query_data.family)
    return _answer(_batches(backend().engine, rows), MagnetPoint, "magnets", query_data.format)


def _batches(engine: Engine, rows: history.Rows) -> Iterator[list[dict[str, Any]]]:
    if not _exports.acquire(timeout=30):
        abort(429, f"{MAX_EXPORTS} exports are running; try again")
    try:
        with engine.connect() as sql:
            yield from history.in_batches(sql, rows)
    finally:
        _exports.release()


def _answer(batches: exports.Batches, row: type[View], name: str, format: exports.Format) -> Response:
    if format == "json":
        return streamed(exports.as_json(batches, row), "application/json")
    return attachment(exports.as_file(batches, row, format), f"{name}.{format}", exports.MEDIA[format])


def _gaps(points: list[dict[str, Any]], averaged_over: float | None) -> list[int]:
    """Which of a curve's points come after a pause that is long beside its step, and wide enough to see."""
    pauses = [later["start"] - earlier["end"] for earlier, later in pairwise(points)]
    steps = [(one["end"] - one["start"]) / (one["frames"] - 1) for one in points if one["frames"] > 1]
    longest = max(GAP_FRAMES * median(steps or pauses or [0]), averaged_over or 0)
    return [number for number, pause in enumerate(pauses, start=1) if pause > longest]
