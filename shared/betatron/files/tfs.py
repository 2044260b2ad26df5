"""Reading and writing TFS tables.

tfs-pandas doesn't read or write the files: one malformed header line, which old measurements have, stops its
reader; its writer takes longer than fitting the LHC; and importing it loads two HDF5 libraries.
"""

import io
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from betatron.arrays import Floats
from betatron.errors import InputError, reading

# The LHC's table of all elements takes 9 MiB.
MAX_TEXT_BYTES = 256 << 20
# By the last letter of a format. Any other is a float.
_TYPES: dict[str, type] = {"d": int, "s": str, "b": str, "z": str}
# A value of a row, as pandas splits them: quotes may enclose spaces.
_VALUE = re.compile(r'(?:"[^"]*")+|[^ \t]+')


@dataclass(frozen=True)
class TfsFile:
    """The names of the columns and of the headers are in upper case."""

    path: Path
    rows: pd.DataFrame
    headers: dict[str, str]

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, label: str, headers: Mapping[str, Any] | None = None) -> "TfsFile":
        """A DataFrame as if it had been read from a file named `label`. Its index may hold the names."""
        rows = pd.DataFrame(frame).copy().rename(columns=lambda name: str(name).upper())
        index = str(rows.index.name or "NAME").upper()
        if index not in rows and not pd.api.types.is_numeric_dtype(rows.index):
            rows = rows.rename_axis(index).reset_index()
        if rows.empty or rows.columns.has_duplicates:
            raise InputError(f"{label}: must have rows, and name each column once")
        rows = rows.reset_index(drop=True).astype(dict.fromkeys(rows.select_dtypes("integer"), float))
        given = {**frame.attrs, **getattr(frame, "headers", {}), **(headers or {})}
        return cls(Path(label), rows, {str(name).upper(): str(value) for name, value in given.items()})

    def having(self, required: Sequence[str]) -> "TfsFile":
        if missing := [column for column in required if column not in self]:
            raise InputError(f"{self.path}: the table has no column {', '.join(missing)}")
        return self

    def having_only(self, known: Sequence[str]) -> "TfsFile":
        """For tables that people write, in which a misspelt column mustn't pass for an absent one."""
        if others := [column for column in self.columns if column not in known]:
            raise InputError(f"{self.path}: the column {others[0][:60]} is none of {', '.join(known)}")
        return self

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, column: str) -> bool:
        return column in self.rows

    @property
    def columns(self) -> list[str]:
        return self.rows.columns.tolist()

    def text(self, column: str) -> list[str]:
        return ["" if pd.isna(value) else str(value).strip() for value in self.rows[column].tolist()]

    def names(self, column: str) -> list[str]:
        """In upper case, since MAD-X doesn't tell the cases apart."""
        return [text.upper() for text in self.text(column)]

    def numbers(self, *columns: str, default: float = np.nan) -> Floats:
        """The first of these columns that the table has, or else the `default`. Infinities become NaN."""
        column = next((column for column in columns if column in self), None)
        if column is None:
            return np.full(len(self), float(default))
        values = self.rows[column].to_numpy()
        if values.dtype.kind != "f":
            raise InputError(f"{self.path}: the column {column} must hold numbers")
        return np.where(np.isfinite(values), values, np.nan)

    def number(self, header: str, default: float = np.nan) -> float:
        """A header's value, or the `default` if it is absent or no finite number."""
        with suppress(KeyError, ValueError):
            if np.isfinite(value := float(self.headers[header])):
                return value
        return default


def read_text(path: Path, what: str) -> str:
    with reading(path, what):
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path}: is over {MAX_TEXT_BYTES >> 20} MiB, too large for {what}")
        return path.read_text("utf-8-sig", errors="replace")


def table_from(
    given: "str | os.PathLike[str] | pd.DataFrame", label: str, required: Sequence[str]
) -> TfsFile:
    """A TFS file, or a DataFrame that messages call `label`."""
    if isinstance(given, pd.DataFrame):
        return TfsFile.of_frame(given, label).having(required)
    return read_table(Path(given), required)


def read_table(path: Path, required: Sequence[str] = (), may_be_empty: bool = False) -> TfsFile:
    """Read a TFS file that must have the `required` columns."""
    text = _table_text(path)
    if may_be_empty and not re.search(r"^[ \t]*[^@*$#\s]", text, re.M):
        return TfsFile(path, pd.DataFrame(), {})
    headers, columns, formats, body = _sections(path, text)
    columns = [column.upper() for column in columns]
    if missing := [column for column in required if column not in columns]:
        raise InputError(f"{path}: the table has no column {', '.join(missing)}")
    table = _rows(path, columns, formats, body, na_values="nil")
    if table.empty:
        raise InputError(f"{path}: the table has no rows")
    return TfsFile(path, table, {name.upper(): value for name, _, value in headers})


def read_as_written(path: Path) -> tuple[pd.DataFrame, dict[str, float | str]]:
    """The rows and the headers of a result's TFS file, with the names and the types that it declares.

    Unlike in `read_table`, integers stay integers, empty text stays text, and there may be no rows.
    """
    headers, columns, formats, body = _sections(path, _table_text(path))
    table = _rows(path, columns, formats, body, na_values=["nil", "nan", "NaN"], keep_default_na=False)
    types = {name: _TYPES.get(kind[-1], float) for name, kind in zip(columns, formats, strict=True)}
    with reading(path, "a TFS table"):
        table = table.astype({name: int for name in columns if types[name] is int}).infer_objects()
        return table, {name: _TYPES.get(kind[-1], float)(value) for name, kind, value in headers}


def _table_text(path: Path) -> str:
    # Fixed-width exports pad with NUL, and web pages with no-break spaces.
    return read_text(path, "a TFS table").replace("\0", " ").replace("\xa0", " ")


def _sections(path: Path, text: str) -> tuple[list[tuple[str, str, str]], list[str], list[str], str]:
    """Each header's name, format and value; the columns' names; their formats; and the text of the rows."""
    names, types = (re.search(rf"^[ \t]*\{mark}(.*)\n?", text, re.M) for mark in "*$")
    if not (names and types):
        raise InputError(f"{path}: not a TFS table: it lacks the lines that start with * and $")
    found = re.findall(r"^[ \t]*@[ \t]*(\S+)[ \t]+(%\S+)[ \t]+(.*)", text[: names.start()], re.M)
    headers = [(name, kind.lower(), value.strip().strip('"')) for name, kind, value in found]
    return headers, names[1].split(), types[1].lower().split(), text[types.end() :]


def _rows(path: Path, columns: list[str], formats: list[str], body: str, **na_options: Any) -> pd.DataFrame:
    """Every number becomes a float. `na_options` tell `pandas.read_csv` which words mean a missing value."""
    if len(columns) != len(formats) or len(set(columns)) < len(columns):
        raise InputError(f"{path}: the * line must name each column once, and the $ line give its type")
    if "#" in body:
        body = re.sub(r"(?m)^[ \t]*#.*", "", body)
    dtypes = {
        name: object if kind[-1] in "sbz" else float for name, kind in zip(columns, formats, strict=True)
    }
    with reading(path, "a TFS table"):
        table = pd.read_csv(io.BytesIO(body.encode()), sep=r"\s+", names=columns, dtype=dtypes, **na_options)
    if table.empty:
        return table
    if not isinstance(table.index, pd.RangeIndex):
        raise InputError(f"{path}: the rows have more values than the table has columns")
    if len(_VALUE.findall(body.rstrip().rpartition("\n")[2])) < len(columns):
        raise InputError(f"{path}: the last row is incomplete, so the file was cut off")
    # pandas pads a short row at its end, which would shift its values into the wrong columns.
    if table.iloc[:, -1].isna().any():
        for line in body.splitlines():
            if 0 < len(_VALUE.findall(line)) < len(columns):
                raise InputError(f"{path}: a value is missing in the row {' '.join(line.split())[:60]}")
    return table


def write_table(path: Path, table: pd.DataFrame | Mapping[str, Any], **headers: float | str) -> None:
    """Write a TFS file, with twelve digits. `table` may be a mapping of names to columns."""
    path.write_text(format_table(table, headers), "utf-8")


def format_table(
    table: pd.DataFrame | Mapping[str, Any], headers: Mapping[str, float | str], digits: int = 12
) -> str:
    """The text of a TFS file, whose numbers have this many significant `digits`."""
    lines = [
        f"@ {name} %s {_quoted(value)}" if isinstance(value, str) else f"@ {name} %le {value:.{digits}g}"
        for name, value in headers.items()
    ]
    arrays = [np.asarray(table[name]) for name in table]
    kinds = ["%le" if one.dtype.kind == "f" else "%d" if one.dtype.kind in "iub" else "%s" for one in arrays]
    columns = [
        map(_quoted, one.tolist()) if kind == "%s" else one.tolist()
        for one, kind in zip(arrays, kinds, strict=True)
    ]
    row = "  " + " ".join({"%le": f"%20.{digits}g", "%d": "%20d", "%s": "%20s"}[kind] for kind in kinds)
    lines += [
        mark + "".join(f" {word:>20}" for word in words) for mark, words in (("*", table), ("$", kinds))
    ]
    # tfs-pandas reads a table without rows only if an empty line follows the $ line.
    lines += [row % values for values in zip(*columns, strict=True)] or [""]
    return "\n".join(lines) + "\n"


def _quoted(value: object) -> str:
    """TFS has no escapes, so what would end the text is dropped."""
    return '"' + str(value).replace('"', "").replace("\n", "").replace("\r", "") + '"'
