"""Uploading and downloading files and folders."""

import io
import os
import zipfile
from collections.abc import Callable, Iterable
from functools import partial
from itertools import accumulate
from pathlib import Path

from betatron.client.connection import Connection
from betatron.errors import InputError, reading
from betatron.files.out_folder import files_in, filling
from betatron.jobs.views import Resource
from betatron.progress import OnProgress


class _WatchedFile(io.RawIOBase):
    """Open only during each read, since a folder may have more files than a process may hold open."""

    def __init__(self, path: Path, on_position: Callable[[int], None]) -> None:
        self._path, self._on_position, self._position = path, on_position, 0

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._position = offset + (0, self._position, self._path.stat().st_size)[whence]
        return self._position

    def read(self, size: int = -1, /) -> bytes:
        self._on_position(self._position)
        with self._path.open("rb", buffering=0) as file:
            file.seek(self._position)
            data = file.read(size)
        self._position += len(data)
        return data


def upload(connection: Connection, path: Path, on_progress: OnProgress | None) -> Resource:
    path = Path(os.path.abspath(path))  # noqa: PTH100 - a link keeps its own name
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    files = files_in(path) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path}: the folder is empty")
    watchers = _watchers([file.stat().st_size for file in files], f"uploading {path.name}", on_progress)
    parts = [
        ("file", (file.relative_to(path.parent).as_posix(), _WatchedFile(file, watcher)))
        for file, watcher in zip(files, watchers, strict=True)
    ]
    return Resource(**connection.request("POST", "uploads", files=parts).json())


def download(
    connection: Connection,
    resource: str,
    kind: str | None,
    out: Path,
    on_progress: OnProgress | None,
    inputs: Iterable[Path] = (),
) -> None:
    """`resource` is an address, and `kind` that of the job behind it. A failure leaves `out` as it was."""
    size = connection.get(resource)["size"] if on_progress else 0
    (watcher,) = _watchers([size], "downloading", on_progress)
    with filling(out, kind, inputs) as unpacked:
        packed = unpacked.with_name("archive.zip")
        connection.save(f"{resource}/archive", packed, watcher)
        # zipfile checks each file's CRC, and keeps it inside the folder.
        with reading(packed, f"an archive from {connection.server}"), zipfile.ZipFile(packed) as archive:
            archive.extractall(unpacked)


def _watchers(sizes: list[int], message: str, on_progress: OnProgress | None) -> list[Callable[[int], None]]:
    """For each file, a function that reports a position in it as progress through all of them."""
    total = sum(sizes) or 1

    def report(before: int, position: int) -> None:
        if on_progress:
            on_progress(min(1.0, (before + position) / total), message)

    return [partial(report, before) for before in accumulate(sizes[:-1], initial=0)]
