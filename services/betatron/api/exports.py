"""Writing a table of any length as JSON, CSV, TFS or Parquet, a batch of rows at a time."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, TypeAdapter

from betatron.api.downloads import WriteBuffer

if TYPE_CHECKING:
    import pandas as pd

Format = Literal["json", "csv", "parquet", "tfs"]
Batches = Iterable[list[dict[str, Any]]]

MEDIA = {"csv": "text/csv", "parquet": "application/vnd.apache.parquet", "tfs": "text/plain"}
_TYPES: dict[Any, Any] = {int: int, float: float, float | None: float, datetime: float}


def as_json(batches: Batches, row: type[BaseModel], rest: bytes = b"{}") -> Iterator[bytes]:
    """An object with the rows as its `items`, and then the fields of the object `rest`."""
    adapter, start = TypeAdapter(list[row]), b'{"items":['  # type: ignore[valid-type]
    for batch in batches:
        yield start + adapter.dump_json(adapter.validate_python(batch))[1:-1]
        start = b","
    yield start.strip(b",") + (b"]," if rest != b"{}" else b"]") + rest[1:]


def as_file(batches: Batches, row: type[BaseModel], format: Format) -> Iterator[bytes]:
    """The columns are the fields of `row`."""
    import pandas as pd

    types = {name: _TYPES.get(field.annotation, "string") for name, field in row.model_fields.items()}
    batches = iter(batches)
    at_least_one = chain([next(batches, [])], batches)  # An empty table still has its header.
    tables = (pd.DataFrame(batch, columns=list(types)).astype(types) for batch in at_least_one)
    return {"csv": _csv, "parquet": _parquet, "tfs": _tfs}[format](tables)


def _csv(tables: Iterable["pd.DataFrame"]) -> Iterator[bytes]:
    import numpy as np

    for number, table in enumerate(tables):
        text = table.select_dtypes("string").columns
        # A spreadsheet would take such a cell for a formula.
        table[text] = table[text].replace(r"^(\s*[-+=@])", r"'\1", regex=True)
        table["time"] = np.datetime_as_string(_microseconds(table), timezone="UTC")
        yield table.to_csv(index=False, header=not number).encode()


def _tfs(tables: Iterable["pd.DataFrame"]) -> Iterator[bytes]:
    from betatron.files.tfs import format_table

    for number, table in enumerate(tables):
        text = table.select_dtypes("string").columns
        # TFS has no times, no missing text and no escape for quotes.
        table[text] = table[text].fillna("").replace('"', "'", regex=True).astype(object)
        # Seconds since 1970 take sixteen digits to keep their microseconds.
        written = format_table(table.rename(columns=str.upper), {}, digits=16)
        yield (written.split("\n", 2)[2] if number else written).encode()


def _parquet(tables: Iterable["pd.DataFrame"]) -> Iterator[bytes]:
    import pandas as pd
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    written, writer = WriteBuffer(), None
    for table in tables:
        table["time"] = pd.to_datetime(_microseconds(table), utc=True)
        group = pa.Table.from_pandas(table, preserve_index=False)
        writer = writer or ParquetWriter(written, group.schema)
        writer.write_table(group)
        yield written.take()
    assert writer
    writer.close()
    yield written.take()


def _microseconds(table: "pd.DataFrame") -> Any:
    return (table["time"].to_numpy() * 1e6).round().astype("int64").astype("datetime64[us]")
