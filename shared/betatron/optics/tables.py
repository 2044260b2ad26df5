"""Reading and writing TFS tables."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tfs

from betatron.errors import InputError, reading

# The LHC's table of all elements takes 9 MiB.
MAX_TEXT_BYTES = 256 << 20
# A value of a row, as pandas splits them: quotes may enclose spaces.
_VALUE = re.compile(r'(?:"[^"]*")+|[^ \t]+')


def read_text(path: Path, what: str) -> str:
    with reading(path, what):
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path}: is over {MAX_TEXT_BYTES >> 20} MiB, too large for {what}")
        return path.read_text("utf-8-sig", errors="replace")


def read_table(path: Path, required: Sequence[str] = (), may_be_empty: bool = False) -> tfs.TfsDataFrame:
    """Read a TFS file that must have the `required` columns. Column and header names become upper case.

    `tfs.read` isn't used because one malformed header line, which old measurements have, stops it.
    """
    # Fixed-width exports pad with NUL, and web pages with no-break spaces.
    text = read_text(path, "a TFS table").replace("\0", " ").replace("\xa0", " ")
    names, types = (re.search(rf"^[ \t]*\{mark}(.*)\n?", text, re.M) for mark in "*$")
    if may_be_empty and not re.search(r"^[ \t]*[^@*$#\s]", text, re.M):
        return tfs.TfsDataFrame()
    if not (names and types):
        raise InputError(f"{path}: not a TFS table: it lacks the lines that start with * and $")
    columns, formats = names[1].upper().split(), types[1].lower().split()
    if missing := [column for column in required if column not in columns]:
        raise InputError(f"{path}: the table has no column {', '.join(missing)}")
    if len(columns) != len(formats) or len(set(columns)) < len(columns):
        raise InputError(f"{path}: the * line must name each column once, and the $ line give its type")
    body = text[types.end() :]
    if "#" in body:
        body = re.sub(r"(?m)^[ \t]*#.*", "", body)
    dtypes = {name: str if kind[-1] in "sbz" else float for name, kind in zip(columns, formats, strict=True)}
    with reading(path, "a TFS table"):
        table = pd.read_csv(
            io.BytesIO(body.encode()), sep=r"\s+", names=columns, dtype=dtypes, na_values="nil"
        )
    if not isinstance(table.index, pd.RangeIndex):
        raise InputError(f"{path}: the rows have more values than the table has columns")
    if table.empty:
        raise InputError(f"{path}: the table has no rows")
    if len(_VALUE.findall(body.rstrip().rpartition("\n")[2])) < len(columns):
        raise InputError(f"{path}: the last row is incomplete, so the file was cut off")
    # pandas pads a short row at its end, which would shift its values into the wrong columns.
    if table.iloc[:, -1].isna().any():
        for line in body.splitlines():
            if 0 < len(_VALUE.findall(line)) < len(columns):
                raise InputError(f"{path}: a value is missing in the row {' '.join(line.split())[:60]}")
    headers = re.findall(r"^[ \t]*@[ \t]*(\S+)[ \t]+%\S+[ \t]+(.*)", text[: names.start()], re.M)
    return tfs.TfsDataFrame(table, headers={name.upper(): _header_value(value) for name, value in headers})


def number_header(table: tfs.TfsDataFrame, name: str, default: float = np.nan) -> float:
    value = table.headers.get(name)
    return value if isinstance(value, float) and np.isfinite(value) else default


def numbers(path: Path, table: pd.DataFrame, column: str) -> "pd.Series[float]":
    """A column that must be numeric. Infinite values become NaN."""
    if table[column].dtype.kind != "f":
        raise InputError(f"{path}: the column {column} must hold numbers")
    return pd.Series(table[column]).where(np.isfinite)


def write_table(path: Path, table: pd.DataFrame, **headers: Any) -> None:
    """Write a TFS file, with twelve digits. `tfs.write` takes longer than fitting the LHC does."""
    lines = [
        f'@ {name} %s "{value}"' if isinstance(value, str) else f"@ {name} %le {value:.12g}"
        for name, value in headers.items()
    ]
    kinds = [
        "%le" if kind == "f" else "%d" if kind in "iub" else "%s" for kind in (t.kind for t in table.dtypes)
    ]
    columns = [
        [f'"{text}"' for text in table[name].astype(str).str.replace(r'["\n\r]', "", regex=True).tolist()]
        if kind == "%s"
        else table[name].tolist()
        for name, kind in zip(table, kinds, strict=True)
    ]
    row = "  " + " ".join({"%le": "%20.12g", "%d": "%20d", "%s": "%20s"}[kind] for kind in kinds)
    lines += [
        mark + "".join(f" {word:>20}" for word in words) for mark, words in (("*", table), ("$", kinds))
    ]
    lines += [row % values for values in zip(*columns, strict=True)]
    path.write_text("\n".join(lines) + "\n", "utf-8")


def _header_value(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text.strip().strip('"')
