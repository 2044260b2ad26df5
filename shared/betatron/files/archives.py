"""Opening a zip or tar archive that a user gives in place of a folder."""

import bz2
import gzip
import io
import lzma
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, cast

from betatron.errors import InputError, reading

MAX_BYTES = 1 << 30
MAX_ENTRIES = 10_000
_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
# For all the headers of one tar entry, such as a long name.
_MAX_HEADER_BYTES = 1 << 16


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """A temporary folder with an archive's plain files. Any other path is given back as it is.

    Input errors raised meanwhile name the archive, not the temporary folder.
    """
    if not path.name.lower().endswith(_SUFFIXES) or path.is_dir():
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="betatron-archive-") as scratch:
        with reading(path, "an archive"):
            _extract(path, Path(scratch))
        try:
            yield Path(scratch)
        except InputError as error:
            raise InputError(str(error).replace(scratch, str(path))) from None


def _extract(path: Path, folder: Path) -> None:
    total = 0
    entries = _zip_entries(path) if path.suffix.lower() == ".zip" else _tar_entries(path)
    for count, (name, size, source) in enumerate(entries, start=1):
        total += size
        if total > MAX_BYTES or count > MAX_ENTRIES:
            raise InputError(f"{path}: holds more than {MAX_BYTES >> 20} MiB or {MAX_ENTRIES} entries")
        inner = PurePosixPath(name.replace("\\", "/"))
        if inner.is_absolute() or ".." in inner.parts:
            raise InputError(f"{path}: the entry {name[:80]!r} points outside the archive")
        if source and "__MACOSX" not in inner.parts:
            (folder / inner).parent.mkdir(parents=True, exist_ok=True)
            with source, (folder / inner).open("wb") as target:
                shutil.copyfileobj(source, target)  # Both libraries stop at the declared size.


def _zip_entries(path: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            # zipfile bounds how far one read expands only for these two methods.
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise InputError(f"{path}: only plain (deflate) zip compression is supported")
            yield entry.filename, entry.file_size, None if entry.is_dir() else archive.open(entry)


class _HeaderLimit:
    """A tar stream that limits how much is read as one entry's headers, which tarfile holds in memory.

    The limit is on the stream because tarfile has no public hook that sees every header: newer Pythons
    don't call a subclass's `TarInfo.frombuf`.
    """

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream, self.seek, self.tell = stream, stream.seek, stream.tell
        self.bytes_left: int | None = _MAX_HEADER_BYTES  # None while a file's content is read.

    def seekable(self) -> bool:
        return True

    def read(self, size: int) -> bytes:
        if self.bytes_left is not None:
            if not 0 <= size <= self.bytes_left:
                raise tarfile.ReadError("it has an oversized header")
            self.bytes_left -= size
        return self._stream.read(size)


def _decompressed(path: Path) -> io.BufferedIOBase:
    """The content tells the compression, as in `tarfile.open`, since the suffix may be wrong."""
    for compressed in (gzip.GzipFile, bz2.BZ2File, lzma.LZMAFile):
        with suppress(OSError, lzma.LZMAError), compressed(path) as trial:
            trial.read(1)
            return compressed(path)
    return path.open("rb")


def _tar_entries(path: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    """Links and devices are passed over."""
    with _decompressed(path) as stream:
        limit = _HeaderLimit(stream)
        with tarfile.open(fileobj=cast(IO[bytes], limit), mode="r:") as archive:
            for entry in archive:
                if entry.size < 0 or entry.type == tarfile.GNUTYPE_SPARSE:
                    raise tarfile.ReadError("it has a sparse or malformed entry")
                if not entry.isreg() and entry.size > _MAX_HEADER_BYTES:
                    raise tarfile.ReadError("it has an oversized header")
                limit.bytes_left = None
                yield entry.name, entry.size, archive.extractfile(entry) if entry.isreg() else None
                limit.bytes_left = _MAX_HEADER_BYTES
