"""Live tune tracking: post frames, and get each one's tune back."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Self

from betatron.client.connection import Connection, address
from betatron.errors import InputError
from betatron.jobs.streams import Answer, StreamAnswers

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import ArrayLike


class LiveStream:
    """A stream on the server. Leaving a `with` block closes it, and its history stays."""

    def __init__(self, connection: Connection, stream_id: str) -> None:
        self._connection, self.id = connection, stream_id

    def send(self, frame: "ArrayLike", time: float | None = None) -> Answer:
        """The tune of one frame of turns, or one spectrum. `time` is seconds since 1970; by default, now."""
        return send_frames(self._connection, {self: frame}, time)[0]

    def table(self) -> "pd.DataFrame":
        """Every answer so far, a row a frame."""
        import pandas as pd

        rows: list[dict[str, object]] = []
        path = address("streams", self.id, "tunes")
        while answers := self._connection.get(path, after=rows[-1]["frame"] if rows else -1, limit=1000)[
            "answers"
        ]:
            rows += answers
        return pd.DataFrame(rows, columns=list(Answer.model_fields))

    def trim(self, older_than_days: float) -> None:
        """Delete the older frames, for good."""
        self._connection.post(address("streams", self.id, "trim"), {"older_than_days": older_than_days})

    def keep(self, days: float | None) -> None:
        """From now on, delete frames when they are this old. None keeps them all."""
        self._connection.request("PATCH", address("streams", self.id), json={"keep_days": days})

    def close(self) -> None:
        self._connection.post(address("streams", self.id, "close"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def send_frames(
    connection: Connection, frames: Mapping[LiveStream, "ArrayLike"], time: float | None
) -> list[Answer]:
    import numpy as np

    arrays = [np.asarray(frame, "<f4") for frame in frames.values()]
    if len({array.size for array in arrays}) != 1:
        raise InputError("give one or more frames, all of the same length")
    content = b"".join(array.tobytes() for array in arrays)
    reply = connection.post_bytes("streams/frames", content, stream=[one.id for one in frames], time=time)
    answered = StreamAnswers.model_validate_json(reply).streams
    return [answered[stream.id].answers[0] for stream in frames]
