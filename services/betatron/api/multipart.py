"""Reading an upload's files as they arrive. Flask would first copy them all to memory or to a disk."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from flask import request

# Not Werkzeug's decoder: that adds a byte to a file when a read ends inside the last boundary.
from multipart import MultipartError, PushMultipartParser

from betatron.errors import InputError
from betatron.store.contents.artifacts import CHUNK_BYTES

_HOW = "send the files as multipart/form-data parts named 'file', each with a filename"


def uploaded_files() -> Iterator[tuple[str, Iterator[bytes]]]:
    """Each file's name and contents. Read a file to its end before asking for the next."""
    if request.mimetype != "multipart/form-data":
        raise InputError(_HOW)
    events = _events()
    for part in events:
        if part.name != "file" or part.filename is None:
            raise InputError(_HOW)
        yield part.filename, takewhile(lambda chunk: chunk is not None, events)


def _events() -> Iterator[Any]:
    """For each part: its headers, its contents in pieces, and None."""
    try:
        with PushMultipartParser(request.mimetype_params.get("boundary", "")) as parser:
            yield from parser.parse_blocking(request.stream.read, CHUNK_BYTES)
    except (MultipartError, OSError) as error:
        raise InputError(f"the upload is cut short or malformed ({error})") from error
