"""A small file can't take much memory."""

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from betatron import InputError
from betatron.recordings import open_channels
from betatron.recordings.choosing import list_channels


def test_parquet_that_unpacks_beyond_any_signal_is_refused_unread(tmp_path):
    frame = pa.table({"x": pa.FixedSizeListArray.from_arrays(np.zeros(1 << 20, np.int8), 1 << 20)})
    pq.write_table(pa.concat_tables([frame] * 17), tmp_path / "a.parquet", compression="zstd")
    with pytest.raises(InputError, match=r"bytes unpack to 17,825,792 numbers"):
        list_channels(tmp_path / "a.parquet")


def test_a_huge_name_in_parquet_is_refused(tmp_path):
    names = pa.DictionaryArray.from_arrays(np.zeros(2000, np.int32), ["n" * (1 << 20)])
    table = pa.table({"nxcals_variable_name": names, "x": [[0.5] * 64] * 2000})
    pq.write_table(table, tmp_path / "a.parquet", store_schema=False, dictionary_pagesize_limit=1 << 22)
    with pytest.raises(InputError, match="a text of more than 256 characters"):
        list_channels(tmp_path / "a.parquet")


@pytest.mark.parametrize(
    ("shape", "chunks", "part"),
    [
        ((5000,), (1,), slice(3, 4999)),
        ((4, 1500), (1, 1), np.array([0, 1, 3])),
        ((3000, 2), (1, 2), slice(2900)),
    ],
)
def test_hdf5_in_tiny_chunks_is_read_in_pieces(tmp_path, shape, chunks, part):
    values = np.random.default_rng(0).normal(size=shape)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=chunks)
    with open_channels(tmp_path / "a.h5") as (channels, _):
        found = channels[-1].load().read(part)
    np.testing.assert_array_equal(found, values[part, -1] if shape[-1] == 2 else values[part])
