"""Parquet: NXCALS extracts, columns of frames, or columns with one number a turn."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetFile, read_metadata

from betatron.recordings.cells import HEAD_LINES
from betatron.recordings.channel import MAX_CHANNELS, Channel, Samples, Source, check_packing, spool
from betatron.recordings.headings import role_of, seconds_in
from betatron.recordings.layouts import table_channels
from betatron.recordings.limits import MIN_TURNS
from betatron.recordings.table import Table
from betatron.recordings.times import seconds

VARIABLE = "nxcals_variable_name"
MAX_FRAMES = 1 << 22
LONGEST_LABEL = 256  # Characters.
BATCH_NUMBERS, BATCH_FRAMES = 1 << 18, 16  # The most that is unpacked at a time, but for one long frame.


def channels(source: Source) -> list[Channel]:
    table = _Table(source)
    schema, frames = table.file.schema_arrow, []
    for column in schema:
        kind = column.type
        kind = kind.field("elements").type if pa.types.is_struct(kind) and "elements" in kind.names else kind
        if pa.types.is_nested(kind) and _is_number(getattr(kind, "value_type", kind)):
            frames += _frame_channels(source, table, column.name)
    if frames and table.length < MIN_TURNS:
        return frames
    names = ["" if name.startswith("__index") else name for name in table.fields]
    plain = Table(names, [""] * len(names), "", table.length, table.first_cells, table.read)
    return frames + table_channels(plain, source)


class _Table:
    """The columns that have one value a row."""

    def __init__(self, source: Source) -> None:
        metadata = read_metadata(source.path)
        self.length, self.leaves = metadata.num_rows, list(metadata.schema)
        self.numbers = dict.fromkeys((leaf.path for leaf in self.leaves), 0)
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            for chunk in map(group.column, range(group.num_columns)):
                self.numbers[chunk.path_in_schema] += max(
                    chunk.num_values, chunk.total_uncompressed_size // 8
                )
        check_packing(max(self.length, sum(self.numbers.values())), source.path)
        # As dictionaries, or a text that every row repeats would be unpacked once for each.
        texts = [leaf.path for leaf in self.leaves if leaf.physical_type == "BYTE_ARRAY"]
        self.file = source.resources.enter_context(
            ParquetFile(
                source.path, metadata=metadata, read_dictionary=texts, buffer_size=1 << 16, pre_buffer=False
            )
        )
        kinds = (_is_number, pa.types.is_temporal, pa.types.is_dictionary)
        self.fields = [
            field.name for field in self.file.schema_arrow if any(kind(field.type) for kind in kinds)
        ]
        # pandas writes a table's index last.
        self.fields.sort(key=lambda name: not name.startswith("__index"))
        self.head = next(self.file.iter_batches(HEAD_LINES, columns=self.fields), None)

    def first_cells(self, column: int) -> list[str]:
        return self.texts(self.head, self.fields[column]).to_pylist() if self.head else []

    def read(
        self, columns: Sequence[int], labels: Sequence[int]
    ) -> Iterator[tuple[np.ndarray, list[pa.Array]]]:
        names = list(dict.fromkeys(self.fields[column] for column in (*columns, *labels)))
        for batch in self.file.iter_batches(max(BATCH_NUMBERS // len(names), HEAD_LINES), columns=names):
            numbers = np.reshape(
                [_floats(batch[self.fields[n]]) for n in columns], (len(columns), len(batch))
            )
            yield numbers.T, [self.texts(batch, self.fields[column]) for column in labels]

    def texts(self, batch: pa.RecordBatch, name: str) -> pa.Array:
        values = batch[name]
        if pa.types.is_dictionary(values.type):
            if (pc.max(pc.binary_length(values.dictionary)).as_py() or 0) > LONGEST_LABEL:
                raise ValueError(f"{name[:40]} holds a text of more than {LONGEST_LABEL} characters")
        # A Parquet timestamp without a zone is local time, but for Spark's old INT96, which is UTC.
        elif pa.types.is_timestamp(values.type) and any(
            leaf.path == name and leaf.physical_type == "INT96" for leaf in self.leaves
        ):
            values = values.cast(pa.timestamp(values.type.unit, "UTC"))
        return values.cast(pa.string()).fill_null("")


def _floats(values: pa.Array) -> np.ndarray:
    return values.to_numpy(zero_copy_only=False).astype(float, copy=False)


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind)


def _frame_channels(source: Source, table: _Table, column: str) -> list[Channel]:
    """A channel for each variable that the rows name."""
    if table.length > MAX_FRAMES:
        raise ValueError(f"it has more than {MAX_FRAMES:,} rows of frames")
    clock = next((name for name in table.fields if role_of(name) == "time"), None)
    numbers = sum(count for path, count in table.numbers.items() if path.startswith(f"{column}."))
    size = int(np.clip(BATCH_NUMBERS * table.length / max(numbers, 1), 1, BATCH_FRAMES))

    def batches() -> Iterator[tuple[pa.RecordBatch, pa.Array, np.ndarray]]:
        """Each with its frames, and their variables."""
        names = [name for name in (column, clock, VARIABLE) if name in table.file.schema_arrow.names]
        for batch in table.file.iter_batches(size, columns=names, use_threads=False):
            lists = batch[column]
            lists = pc.struct_field(lists, "elements") if pa.types.is_struct(lists.type) else lists
            variables = table.texts(batch, VARIABLE).to_pylist() if VARIABLE in names else [""] * len(batch)
            yield batch, lists, np.array([variable or column for variable in variables], object)

    counts = Counter({column: table.length})
    if VARIABLE in table.fields:
        counts.clear()
        for _, (variables,) in table.read([], [table.fields.index(VARIABLE)]):
            counts.update(variable or column for variable in variables.to_pylist())
            if len(counts) > MAX_CHANNELS:
                raise ValueError(f"it has more than {MAX_CHANNELS:,} variables")
    widths: dict[str, int] = {}
    for _, lists, variables in batches():
        for variable, width in zip(variables, pc.list_value_length(lists).to_pylist(), strict=True):
            if width:
                widths.setdefault(variable, width)
        if len(widths) == len(counts):
            break

    def load(variable: str) -> Samples:
        times: list[str] = []

        def frames() -> Iterator[np.ndarray]:
            for batch, lists, variables in batches():
                chosen = variables == variable
                times.extend(table.texts(batch, clock).filter(chosen).to_pylist() if clock else [])
                yield _frames(lists.filter(chosen), widths[variable])

        stored = spool(frames(), source)
        stamps = seconds(times, source.timezone, seconds_in(clock)) if clock else None
        return Samples(stored.shape, stored.__getitem__, stamps)

    return [
        Channel(variable, (counts[variable], width), partial(load, variable))
        for variable, width in widths.items()
        if width >= MIN_TURNS
    ]


def _frames(lists: pa.Array, width: int) -> np.ndarray:
    """A row without numbers is a row of NaN."""
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    if odd := set(lengths.tolist()) - {0, width}:
        raise ValueError(f"some frames have {width} numbers and some {odd.pop()}")
    frames = np.full((len(lists), width), np.nan)
    frames[lengths > 0] = _floats(lists.flatten()).reshape(-1, width)
    return frames
