"""Opening a zip or tar archive that a user gives in place of a folder."""

import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from betatron.errors import InputError, reading

MAX_BYTES = 1 << 30
MAX_ENTRIES = 10_000
_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
# tarfile reads a header, such as a long name, whole.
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


class _BoundedHeader(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        if self.size < 0 or self.type == tarfile.GNUTYPE_SPARSE:
            raise tarfile.ReadError("it has a sparse or malformed entry")
        if not self.isreg() and self.size > _MAX_HEADER_BYTES:
            raise tarfile.ReadError("it has an oversized header")
        return super()._proc_member(archive)  # type: ignore[misc]


def _tar_entries(path: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    """Links and devices are passed over."""
    with tarfile.open(path, tarinfo=_BoundedHeader) as archive:
        for entry in archive:
            yield entry.name, entry.size, archive.extractfile(entry) if entry.isreg() else None
