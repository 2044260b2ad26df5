"""Reading and writing TFS tables."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import tfs

from betatron.errors import InputError, reading


def read_table(path: Path, required: Sequence[str] = ()) -> tfs.TfsDataFrame:
    """Read a TFS file that must have the `required` columns, with no gaps in them."""
    with reading(path, "a TFS table"):
        table = tfs.read(path)
    if missing := [column for column in required if column not in table]:
        raise InputError(f"{path}: the table has no column {', '.join(missing)}")
    if table.empty:
        raise InputError(f"{path}: the table has no rows")
    if pd.isna(table.iloc[-1, -1]) and table.iloc[:-1, -1].notna().all():
        raise InputError(f"{path}: the last row is incomplete, so the file was cut off")
    return table


def write_table(path: Path, table: pd.DataFrame, **headers: Any) -> None:
    tfs.write(path, table, headers_dict=headers)
