"""Answers that are sent as they are made: a stream, a file to save, a zip archive."""

import zipfile
from collections.abc import Generator, Iterator, Sequence
from io import RawIOBase
from itertools import chain, islice
from typing import Any
from urllib.parse import quote

from flask import Response

from betatron.store.contents.artifacts import Artifacts, Stored


class WriteBuffer(RawIOBase):
    """A file that can only be appended to, which makes a library write a stream."""

    def __init__(self) -> None:
        self._waiting: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        self._waiting.append(bytes(data))
        return len(self._waiting[-1])

    def take(self) -> bytes:
        data, self._waiting = b"".join(self._waiting), []
        return data


def streamed(chunks: Iterator[bytes], mimetype: str) -> Response:
    first = list(islice(chunks, 1))  # What fails at once does so now, while the status can still say it.
    response = Response(
        chain(first, chunks), mimetype=mimetype, headers={"X-Content-Type-Options": "nosniff"}
    )
    if isinstance(chunks, Generator):  # If the client leaves, what it holds is let go at once.
        response.call_on_close(chunks.close)
    return response


def attachment(chunks: Iterator[bytes], name: str, mimetype: str = "application/octet-stream") -> Response:
    """Always a download: an uploaded page must not run under this origin."""
    response = streamed(chunks, mimetype)
    response.headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
    return response


def zipped(artifacts: Artifacts, files: Sequence[Stored]) -> Iterator[bytes]:
    written = WriteBuffer()
    with zipfile.ZipFile(written, "w") as archive:
        for file in files:
            entry = zipfile.ZipInfo(file.path)
            entry.file_size = file.size
            with archive.open(entry, "w") as member:
                for chunk in artifacts.read(file):
                    member.write(chunk)
                    yield written.take()
    yield written.take()
