"""How the command shows results: short text for people, or all of it as JSON."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any

from cyclopts import Parameter
from pydantic_core import to_json

from betatron.results import Result

AsJson = Annotated[
    bool, Parameter(name="--json", negative=(), show_default=False, help="Print everything, as JSON.")
]

_ROWS = 10
_WIDTH = 100


def print_json(value: Any) -> None:
    print(to_json(value, indent=2, inf_nan_mode="null").decode())


def print_outcome(summary: Mapping[str, Any], result: Result | None, as_json: bool) -> None:
    """What a job found, and where its files are."""
    if as_json:
        print_json(summary)
        return
    print_fields({name: value for name, value in summary.items() if name not in ("format", "version")})
    if result:
        print()
        print_written(result)


def print_written(result: Result) -> None:
    files = result.files
    report = f"; open {result.folder / 'report.html'}" if "report.html" in files else ""
    print(f"Wrote {len(files)} files to {result.folder}{report}")


def print_fields(fields: Mapping[str, Any], rows: int = _ROWS) -> None:
    """A record, with at most `rows` of each table in it."""
    print("\n".join(_field_lines(fields, rows)).strip("\n"))


def print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    print("\n".join(_table_lines(rows)) if rows else "Nothing found.")


def local_time(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def printable(text: str) -> str:
    """Names come from other users of a server, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _field_lines(fields: Mapping[str, Any], rows: int) -> Iterator[str]:
    """Single values first, then a block for each list of records or nested record, and last any warnings."""
    shown = {_label(name): value for name, value in fields.items() if value not in (None, "", [], {})}
    sentences = {name: shown.pop(name) for name in ("notes", "warnings") if name in shown}
    blocks = {name: value for name, value in shown.items() if isinstance(value, dict) or _is_records(value)}
    width = max((len(name) for name in shown if name not in blocks), default=0)
    yield from (f"{name:{width}}  {_text(value)}" for name, value in shown.items() if name not in blocks)
    for name, value in blocks.items():
        yield from ("", f"{name}:")
        if isinstance(value, dict) and all(isinstance(item, dict) for item in value.values()):
            value = [{"": key} | item for key, item in value.items()]
        if isinstance(value, dict):
            yield from (f"  {line}".rstrip() for line in _field_lines(value, rows))
        else:
            yield from (f"  {line}" for line in _table_lines(value[:rows], may_turn=True))
            if len(value) > rows:
                yield f"  and {len(value) - rows} more"
    for name, value in sentences.items():
        yield from ("", f"{name}:", *(f"  {_text(sentence)}" for sentence in value))


def _table_lines(rows: Sequence[Mapping[str, Any]], may_turn: bool = False) -> Iterator[str]:
    names = [name for name in rows[0] if any(_is_short(row.get(name)) for row in rows)]
    cells = [[_label(name) for name in names]]
    cells += [[_text(row.get(name), digits=5) for name in names] for row in rows]
    columns = [list(column) for column in zip(*cells, strict=True)]
    # A few long records read better side by side.
    if may_turn and len(rows) <= 4 and sum(2 + max(map(len, column)) for column in columns) > _WIDTH:
        cells, columns = columns, cells
    widths = [max(map(len, column)) for column in columns]
    for row in cells:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def _label(name: str) -> str:
    return name.replace("_", " ") if name.isidentifier() and name.islower() else _text(name)


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _is_short(value: Any) -> bool:
    return (
        value is not None
        and not _is_records(value)
        and not (isinstance(value, list | dict) and not 0 < len(_text(value)) < 60)
    )


def _text(value: Any, digits: int = 6) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case float():
            # A setting such as 11245.55 is shown whole.
            whole = f"{value:.{digits + 1}g}"
            return whole if float(whole) == value else f"{value:.{digits}g}"
        case datetime():
            return local_time(value)
        case dict():
            return _text([f"{name}={_text(item, digits)}" for name, item in value.items()])
        case list() | tuple():
            items = [_text(item, digits) for item in value[:_ROWS]]
            return ", ".join(items) + (f" and {len(value) - _ROWS} more" if len(value) > _ROWS else "")
    return printable(str(value))
