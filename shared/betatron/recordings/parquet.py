"""Parquet: NXCALS extracts, columns of frames, or columns with one number a turn."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetFile

from betatron.recordings.cells import zoned_seconds
from betatron.recordings.channel import MAX_SAMPLES, Channel, Samples, Source, since_1970, spool
from betatron.recordings.limits import MIN_TURNS

VARIABLE = "nxcals_variable_name"
CLOCKS = ("nxcals_timestamp", "timestamp", "time", "t")
COUNTERS = ("turn", "index", "__index_level_0__", "nxcals_entity_id")
MAX_FRAMES = 1 << 24


def channels(source: Source) -> list[Channel]:
    file = source.resources.enter_context(ParquetFile(source.path, buffer_size=1 << 20, pre_buffer=False))
    schema, rows = file.schema_arrow, file.metadata.num_rows
    clock = next((name for name in schema.names if name.lower() in CLOCKS), None)
    found = []
    for column in schema:
        kind = column.type
        kind = kind.field("elements").type if pa.types.is_struct(kind) and "elements" in kind.names else kind
        if pa.types.is_nested(kind) and _is_number(getattr(kind, "value_type", kind)):
            if rows > MAX_FRAMES:
                raise ValueError(f"it has more than {MAX_FRAMES:,} rows of frames")
            found += _frame_channels(source, file, column.name, clock)
        elif _is_number(kind) and column.name.lower() not in CLOCKS + COUNTERS and rows >= MIN_TURNS:
            found.append(
                Channel(column.name, (rows,), partial(_load_turns, source, file, column.name, clock))
            )
    return found


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind)


def _seconds(source: Source, file: ParquetFile, rows: pa.Table | pa.RecordBatch) -> np.ndarray | None:
    """`rows` has only the column of times."""
    times, clock = rows[0], rows.column_names[0]
    if pa.types.is_timestamp(times.type):
        # A Parquet timestamp without a zone is local time, but for Spark's old INT96, which is UTC.
        is_utc = any(column.path == clock and column.physical_type == "INT96" for column in file.schema)
        return zoned_seconds(pd.DatetimeIndex(times.to_pandas()), "UTC" if is_utc else source.timezone)
    return since_1970(times.to_numpy(zero_copy_only=False)) if _is_number(times.type) else None


def _load_turns(source: Source, file: ParquetFile, column: str, clock: str | None) -> Samples:
    if file.metadata.num_rows > MAX_SAMPLES:
        raise ValueError(f"it has more than {MAX_SAMPLES:,} rows")
    batches = file.iter_batches(1 << 20, columns=[column])
    samples = spool((batch[column].to_numpy(zero_copy_only=False) for batch in batches), source)
    start = _seconds(source, file, next(file.iter_batches(1, columns=[clock]))) if clock else None
    return replace(samples, stamps=start)


def _lists(file: ParquetFile, column: str) -> Iterator[pa.Array]:
    for batch in file.iter_batches(256, columns=[column], use_threads=False):
        values = batch[column]
        yield pc.struct_field(values, "elements") if pa.types.is_struct(values.type) else values


def _frame_channels(source: Source, file: ParquetFile, column: str, clock: str | None) -> list[Channel]:
    """A channel for each variable that the rows name."""
    if VARIABLE in file.schema_arrow.names:
        variables = np.asarray(file.read([VARIABLE])[0].cast(pa.string()).fill_null(column).to_numpy(), str)
    else:
        variables = np.full(file.metadata.num_rows, column)
    widths: dict[str, int] = {}
    start, wanted = 0, set(variables.tolist())
    for lists in _lists(file, column):
        for variable, width in zip(variables[start:], pc.list_value_length(lists).to_pylist(), strict=False):
            if width:
                widths.setdefault(str(variable), width)
        start += len(lists)
        if len(widths) == len(wanted):
            break

    def load(variable: str) -> Samples:
        chosen = variables == variable
        samples = spool(_frames(file, column, chosen, widths[variable]), source)
        return replace(
            samples, stamps=_seconds(source, file, file.read([clock]).filter(chosen)) if clock else None
        )

    return [
        Channel(variable, (int((variables == variable).sum()), width), partial(load, variable))
        for variable, width in widths.items()
        if width >= MIN_TURNS
    ]


def _frames(file: ParquetFile, column: str, chosen: np.ndarray, width: int) -> Iterator[np.ndarray]:
    """The chosen rows; one without numbers is a row of NaN."""
    start = 0
    for lists in _lists(file, column):
        start += len(lists)
        lists = lists.filter(chosen[start - len(lists) : start])
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        if odd := set(lengths.tolist()) - {0, width}:
            raise ValueError(f"some frames have {width} numbers and some {odd.pop()}")
        frames = np.full((len(lists), width), np.nan)
        frames[lengths > 0] = lists.flatten().to_numpy(zero_copy_only=False).reshape(-1, width)
        yield frames
