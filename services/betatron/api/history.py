"""/api/v1/history: tunes and magnet errors across jobs and streams."""

from typing import Any, Literal

from apiflask import APIBlueprint
from flask import Response
from pydantic import Field
from sqlalchemy import Result

from betatron.api.context import auth, backend
from betatron.api.queries import LabelQuery
from betatron.api.resources import attachment
from betatron.errors import InputError
from betatron.jobs.views import MagnetHistory, Name, TuneHistory, View
from betatron.store import history

routes = APIBlueprint("history", __name__, url_prefix="/api/v1/history")

MAX_ROWS = 200_000
_MEDIA = {"csv": "text/csv", "parquet": "application/vnd.apache.parquet", "tfs": "text/plain"}
_FILES: Any = {200: {"content": {media: {"schema": {"type": "string"}} for media in _MEDIA.values()}}}
_TEXT = {"source", "name", "magnet", "family", *history.SHOWN_LABELS}


class HistoryQuery(LabelQuery):
    source: list[Name] = Field([], max_length=100, description="Any of these jobs or streams, by id.")
    format: Literal["json", "csv", "parquet", "tfs"] = "json"

    def selection(self) -> history.Selection:
        since, until = (moment.timestamp() if moment else None for moment in (self.since, self.until))
        return history.Selection(self.source, self.tag, self.label, since, until)


class TuneQuery(HistoryQuery):
    points: int = Field(2000, ge=1, le=MAX_ROWS, description="More frames than this are averaged.")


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
    with backend().sessions() as session:
        found = _fetched(history.tunes(session, query_data.selection(), query_data.points, MAX_ROWS + 1))
    return _answer(found, TuneHistory, "tunes", query_data.format)


@routes.get("/magnets")
@routes.auth_required(auth)
@routes.input(MagnetQuery, location="query")
@routes.output(MagnetHistory)
@routes.doc(responses=_FILES)
def magnet_history(query_data: MagnetQuery) -> Response:
    """Magnets' errors over all measurements. `since` and `until` apply to the time of measurement."""
    names = query_data.magnet, query_data.family
    with backend().sessions() as session:
        found = _fetched(history.magnet_errors(session, query_data.selection(), *names, MAX_ROWS + 1))
    return _answer(found, MagnetHistory, "magnets", query_data.format)


def _fetched(result: Result[*tuple[Any, ...]]) -> tuple[list[str], list[Any]]:
    columns, rows = list(result.keys()), list(result.all())
    if len(rows) > MAX_ROWS:
        raise InputError(f"the answer would have more than {MAX_ROWS:,} rows: ask for less")
    return columns, rows


def _answer(found: tuple[list[str], list[Any]], shape: type[View], name: str, format: str) -> Response:
    columns, rows = found
    if format != "json":
        return attachment(iter([_encoded(columns, rows, format)]), f"{name}.{format}", _MEDIA[format])
    # APIFlask would take three more passes over the rows.
    answer = shape.model_validate({"items": [dict(zip(columns, row, strict=True)) for row in rows]})
    return Response(answer.model_dump_json(), mimetype="application/json")


def _encoded(columns: list[str], rows: list[Any], format: str) -> bytes:
    import pandas as pd

    text = [column for column in columns if column in _TEXT]
    types = dict.fromkeys(columns, float) | dict.fromkeys({"channel", "frames"} & set(columns), int)
    table = pd.DataFrame(rows, columns=columns).astype(types | dict.fromkeys(text, "string"))
    if format == "tfs":
        from betatron.files.tfs import format_table

        # TFS has no times, no missing text and no escape for quotes.
        table[text] = table[text].fillna("").replace('"', "'", regex=True).astype(object)
        # Seconds since 1970 take sixteen digits to keep their microseconds.
        return format_table(table.rename(columns=str.upper), {}, digits=16).encode()
    table["time"] = pd.to_datetime(table["time"], unit="s", utc=True).dt.round("us")
    if format == "parquet":
        return table.to_parquet(index=False)
    # A spreadsheet would take such a cell for a formula.
    table[text] = table[text].replace(r"^(\s*[-+=@])", r"'\1", regex=True)
    return table.to_csv(index=False, date_format="%Y-%m-%dT%H:%M:%S.%fZ").encode()
