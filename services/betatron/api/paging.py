"""Listing rows newest first, a page at a time."""

from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from betatron.store.tables import JobRow, ResourceRow


class PageQuery(BaseModel):
    limit: int = Field(50, ge=1, le=1000)
    cursor: str | None = Field(None, description="`next_cursor` of the page before.")


def page(
    session: Session, table: type[JobRow | ResourceRow], query: PageQuery, **equal: Any
) -> dict[str, Any]:
    chosen = select(table).filter_by(**{name: value for name, value in equal.items() if value is not None})
    if query.cursor:
        chosen = chosen.where(table.id < query.cursor)
    rows: list[Any] = list(session.scalars(chosen.order_by(table.id.desc()).limit(query.limit + 1)))
    more = len(rows) > query.limit
    return {"items": rows[: query.limit], "next_cursor": rows[query.limit - 1].id if more else None}
