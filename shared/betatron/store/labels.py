"""Tags and labels, of jobs and of streams."""

from collections.abc import Iterable, Mapping, Sequence

from sqlalchemy import Select, bindparam, delete, select

from betatron.store.database import Sql, insert_rows
from betatron.store.tables import LabelRow

_TAG = ""
_LABELS = select(LabelRow.owner_id, LabelRow.key, LabelRow.value).where(
    LabelRow.owner_id.in_(bindparam("ids"))
)


def set_labels(sql: Sql, owner_id: str, tags: Iterable[str], labels: Mapping[str, str]) -> None:
    """Replace all of an owner's tags and labels."""
    sql.execute(delete(LabelRow).where(LabelRow.owner_id == owner_id))
    pairs = _pairs(tags, labels.items())
    insert_rows(sql, LabelRow, [{"owner_id": owner_id, "key": key, "value": value} for key, value in pairs])


def labels_of(sql: Sql, owner_ids: Sequence[str]) -> dict[str, tuple[list[str], dict[str, str]]]:
    """Each owner's tags and labels."""
    found: dict[str, tuple[list[str], dict[str, str]]] = {owner_id: ([], {}) for owner_id in owner_ids}
    for owner_id, key, value in sorted(sql.execute(_LABELS, {"ids": owner_ids})):
        tags, labels = found[owner_id]
        if key == _TAG:
            tags.append(value)
        else:
            labels[key] = value
    return found


def owners_with(tags: Iterable[str], labels: Iterable[str]) -> dict[tuple[str, str], Select[str]]:
    """For each tag, and each label given as "key=value", the query for the ids that have it."""
    pairs = _pairs(tags, (label.partition("=")[::2] for label in labels))
    return {(key, value): select(LabelRow.owner_id).filter_by(key=key, value=value) for key, value in pairs}


def _pairs(tags: Iterable[str], labels: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    return sorted({*((_TAG, tag) for tag in tags), *labels})
