"""Query strings, and answers that come a page at a time."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeVar, get_origin

from flask import request
from pydantic import Field, StringConstraints, model_validator

from betatron.jobs.views import LABEL_KEY, Moment, Name, Request

T = TypeVar("T")
_Label = Annotated[str, StringConstraints(pattern=f"^{LABEL_KEY}=", max_length=300)]


class Query(Request):
    """A field that is a list may be repeated. An unknown name is refused, so a typo can't widen a search."""

    @model_validator(mode="before")
    @classmethod
    def _with_repeats(cls, given: dict[str, Any]) -> dict[str, Any]:
        # APIFlask passes on only the first value of each name.
        lists = {name for name, field in cls.model_fields.items() if get_origin(field.annotation) is list}
        return given | {name: all_ for name, all_ in request.args.lists() if name in lists or len(all_) > 1}


class PageQuery(Query):
    limit: int = Field(50, ge=1, le=1000)
    cursor: str | None = Field(None, max_length=300, description="`next_cursor` of the page before.")


class SerialPageQuery(Query):
    limit: int = Field(1000, ge=1, le=10_000)
    cursor: int = Field(0, ge=0, lt=1 << 63, description="`next_cursor` of the page before.")


class LabelQuery(Query):
    tag: list[Name] = Field([], max_length=10, description="Must have each of these.")
    label: list[_Label] = Field([], max_length=10, description="Must have each of these, such as `beam=1`.")
    since: Moment | None = Field(None, description="From this time on. Without a zone it is UTC.")
    until: Moment | None = Field(None, description="Before this time.")


def page(rows: Sequence[T], limit: int, cursor_of: Callable[[T], Any]) -> dict[str, Any]:
    """`rows` were fetched with `limit + 1`, to learn whether there is more."""
    return {"items": rows[:limit], "next_cursor": str(cursor_of(rows[limit - 1])) if rows[limit:] else None}
