"""The tables of one measurement, by the names that omc3 and GetLLM give their files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from betatron.arrays import Floats, Mask
from betatron.files.tfs import TfsFile, read_table

NO_VALUES = pd.DataFrame({"NAME": np.empty(0, str), "VALUE": np.empty(0), "ERROR": np.empty(0)})


class MeasurementFolder:
    """Files or tables in memory, by file name in lower case. `origin` is what messages call the whole."""

    def __init__(self, origin: Path, tables: Mapping[str, Path | TfsFile]) -> None:
        self.origin, self._tables = origin, dict(tables)
        self.asked_for: set[str] = set()
        self.left_out: dict[str, str] = {}  # What is there and can't be used, and why.

    @classmethod
    def on_disk(cls, origin: Path, folder: Path) -> Self:
        return cls(origin, {path.name.lower(): path for path in sorted(folder.iterdir()) if path.is_file()})

    def __contains__(self, name: str) -> bool:
        return name in self._tables

    def table(self, name: str, required: Sequence[str], may_be_empty: bool = False) -> TfsFile:
        """A table that must have the `required` columns. Each file is parsed once."""
        self.asked_for.add(name)
        if isinstance(found := self._tables[name], Path):
            found = self._tables[name] = read_table(found, required, may_be_empty)
        return found.having(required) if len(found) else found

    def values(self, choices: Sequence[str], column: str, above: float = -np.inf) -> pd.DataFrame:
        """NAME, VALUE and ERROR from the first of these files that has the `column`."""
        for name in filter(self.__contains__, choices):
            if column in (table := self.table(name, ["NAME"], may_be_empty=True)):
                values = table.numbers(column)
                errors = error_bars(table, f"ERR{column}", f"STD{column}", f"{column}STD")
                return rows_where(
                    {"NAME": table.names("NAME"), "VALUE": values, "ERROR": errors}, values > above
                )
        return NO_VALUES


def error_bars(table: TfsFile, *columns: str) -> Floats:
    """From the first of these columns that gives any. Zero stands for an error bar that isn't given."""
    found = [np.nan_to_num(np.abs(table.numbers(column))) for column in columns]
    return next(filter(np.any, found), found[0])


def rows_where(columns: Mapping[str, Any], kept: Mask) -> pd.DataFrame:
    return pd.DataFrame({name: np.asarray(values)[kept] for name, values in columns.items()})
