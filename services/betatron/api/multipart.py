"""Reading an upload's files as they arrive. Flask would first copy them all to memory or to a disk."""

from collections.abc import Iterator

from flask import request
from werkzeug.sansio.multipart import Data, Epilogue, Event, Field, File, MultipartDecoder, NeedData

from betatron.errors import InputError
from betatron.store.artifacts import CHUNK_BYTES

_HOW = "send the files as multipart/form-data parts named 'file', each with a filename"


def uploaded_files() -> Iterator[tuple[str, Iterator[bytes]]]:
    """Each file's name and contents. Read a file to its end before asking for the next."""
    boundary = request.mimetype_params.get("boundary")
    if request.mimetype != "multipart/form-data" or not boundary:
        raise InputError(_HOW)
    events = _events(MultipartDecoder(boundary.encode(), max_form_memory_size=3 * CHUNK_BYTES))
    for event in events:
        if isinstance(event, File) and event.name == "file":
            yield event.filename, _contents(events)
        elif isinstance(event, File | Field):
            raise InputError(_HOW)


def _contents(events: Iterator[Event]) -> Iterator[bytes]:
    for event in events:
        assert isinstance(event, Data)
        yield event.data
        if not event.more_data:
            return


def _events(decoder: MultipartDecoder) -> Iterator[Event]:
    while True:
        try:
            event = decoder.next_event()
            if isinstance(event, NeedData):
                decoder.receive_data(request.stream.read(CHUNK_BYTES) or None)
                continue
        except (ValueError, OSError) as error:
            raise InputError(f"the upload is cut short or malformed: {_HOW}") from error
        if isinstance(event, Epilogue):
            return
        yield event
