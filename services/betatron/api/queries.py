"""Query strings, and answers that come a page at a time."""

import math
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, get_origin

from flask import request
from pydantic import Field, StringConstraints, model_validator
from sqlalchemy import Select, tuple_

from betatron.errors import InputError
from betatron.jobs.views import LABEL_KEY, Moment, Name, Request
from betatron.options import matching
from betatron.store.database import Sql

T = TypeVar("T")
_Label = Annotated[
    str, StringConstraints(max_length=300), matching(f"^{LABEL_KEY}=", "give a name and a value, as beam=1")
]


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
    cursor: str | None = Field(None, max_length=700, description="`next_cursor` of the page before.")


class SerialPageQuery(Query):
    limit: int = Field(1000, ge=1, le=10_000)
    cursor: int = Field(0, ge=0, lt=1 << 63, description="`next_cursor` of the page before.")


class SearchQuery(Query):
    q: str | None = Field(
        None,
        max_length=500,
        description="Words, tags, labels and numbers: `ramp, #md, fill=9003, tune>0.28`.",
    )


class LabelQuery(SearchQuery):
    tag: list[Name] = Field([], max_length=10, description="Must have each of these.")
    label: list[_Label] = Field([], max_length=10, description="Must have each of these, such as `beam=1`.")
    since: Moment | None = Field(None, description="From this time on. Without a zone it is UTC.")
    until: Moment | None = Field(None, description="Before this time.")


def page(rows: Sequence[T], limit: int, cursor_of: Callable[[T], Any]) -> dict[str, Any]:
    """`rows` were fetched with `limit + 1`, to learn whether there is more."""
    return {"items": rows[:limit], "next_cursor": str(cursor_of(rows[limit - 1])) if rows[limit:] else None}


@dataclass(frozen=True)
class Order:
    """By `value`, if there is one, and then by `id`.

    A cursor is the last row's place in this order, so rows that come and go don't shift the pages.
    """

    id: Any
    value: Any = None
    descending: bool = False

    def page(self, sql: Sql, chosen: Select[*tuple[Any, ...]], query: PageQuery) -> tuple[list[Any], Any]:
        """A page of rows, and the cursor of the next."""
        columns = [self.id] if self.value is None else [self.value, self.id]
        if query.cursor:
            beyond = operator.lt if self.descending else operator.gt
            chosen = chosen.where(beyond(tuple_(*columns), self._place(query.cursor)))
        chosen = chosen.add_columns(*(column.label(None) for column in columns))
        chosen = chosen.order_by(*(column.desc() if self.descending else column for column in columns))
        rows = sql.execute(chosen.limit(query.limit + 1)).all()
        found = page(rows, query.limit, lambda row: ":".join(map(str, row[-len(columns) :])))
        return found["items"], found["next_cursor"]

    def _place(self, cursor: str) -> tuple[Any, ...]:
        if self.value is None:
            return (cursor,)
        value, colon, row_id = cursor.rpartition(":")
        with suppress(ValueError):
            if colon and (self.value.type.python_type is str or abs(float(value)) < math.inf):
                return self.value.type.python_type(value), row_id
        raise InputError("cursor: it doesn't come from a page with this sort")
