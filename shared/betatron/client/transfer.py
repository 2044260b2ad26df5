"""Uploading and downloading files and folders."""

import io
import os
import tempfile
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import accumulate
from pathlib import Path

from betatron.client.connection import Connection, address
from betatron.errors import InputError, reading
from betatron.jobs.local import OnProgress
from betatron.jobs.views import Resource


class _WatchedFile(io.FileIO):
    def __init__(self, path: Path, on_position: Callable[[int], None]) -> None:
        super().__init__(path)
        self._on_position = on_position

    def read(self, size: int | None = -1, /) -> bytes:
        self._on_position(self.tell())
        return super().read(size)


def upload(connection: Connection, path: Path, on_progress: OnProgress | None) -> Resource:
    path = Path(os.path.abspath(path))  # noqa: PTH100 - a link keeps its own name
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path}: the folder is empty")
    watchers = _watchers([file.stat().st_size for file in files], f"uploading {path.name}", on_progress)
    with ExitStack() as stack:
        parts = [
            (
                "file",
                (file.relative_to(path.parent).as_posix(), stack.enter_context(_WatchedFile(file, watcher))),
            )
            for file, watcher in zip(files, watchers, strict=True)
        ]
        return Resource(**connection.request("POST", "uploads", files=parts).json())


def download(connection: Connection, resource: Resource, out: Path, on_progress: OnProgress | None) -> None:
    """A download that fails leaves `out` as it was."""
    (watcher,) = _watchers([resource.size], "downloading", on_progress)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".betatron-", dir=out) as scratch:
        packed, unpacked = Path(scratch, "archive.zip"), Path(scratch, "files")
        connection.save(address(f"{resource.type}s", resource.id, "archive"), packed, watcher)
        # zipfile checks each file's CRC, and keeps it inside the folder.
        with reading(packed, f"an archive from {connection.server}"), zipfile.ZipFile(packed) as archive:
            files = [Path(archive.extract(member, unpacked)) for member in archive.infolist()]
        for file in files:
            target = out / file.relative_to(unpacked)
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)


def _watchers(sizes: list[int], message: str, on_progress: OnProgress | None) -> list[Callable[[int], None]]:
    """For each file, a function that reports a position in it as progress through all of them."""
    total = sum(sizes) or 1

    def report(before: int, position: int) -> None:
        if on_progress:
            on_progress(min(1.0, (before + position) / total), message)

    return [partial(report, before) for before in accumulate(sizes[:-1], initial=0)]
