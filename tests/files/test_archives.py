"""Tar archives: every compression, and the limits on their headers."""

import io
import tarfile

import pytest

from betatron import InputError
from betatron.files.archives import unpacked

CONTENT = bytes(range(256)) * 1000


def packed(path, *entries, compression="", format=tarfile.GNU_FORMAT):
    with tarfile.open(path, f"w:{compression}", format=format) as archive:
        for name in ("BZh" + "x" * 200, "second"):
            plain = tarfile.TarInfo(name)
            plain.size = len(CONTENT)
            archive.addfile(plain, io.BytesIO(CONTENT))
        for entry in entries:
            archive.addfile(entry, io.BytesIO())
    return path


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz"])
def test_large_files_are_read_whatever_the_suffix_says(tmp_path, compression):
    with unpacked(packed(tmp_path / "a.tgz", compression=compression)) as folder:
        assert [path.read_bytes() for path in folder.iterdir()] == [CONTENT, CONTENT]


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_an_oversized_header_is_refused_after_other_entries(tmp_path, format):
    path = packed(tmp_path / "a.tgz", tarfile.TarInfo("x" * 100_000), compression="gz", format=format)
    with pytest.raises(InputError, match="oversized header"), unpacked(path):
        pass


def test_a_sparse_entry_is_refused(tmp_path):
    entry = tarfile.TarInfo("sparse")
    entry.type = tarfile.GNUTYPE_SPARSE
    with pytest.raises(InputError, match="sparse or malformed"), unpacked(packed(tmp_path / "a.tar", entry)):
        pass
