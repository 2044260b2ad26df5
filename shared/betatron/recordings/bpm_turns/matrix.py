"""One bunch's positions, at every BPM and on every turn."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC
from typing import TYPE_CHECKING, Self

import numpy as np

from betatron.errors import InputError

if TYPE_CHECKING:
    from turn_by_turn import TbtData

# A stamp before 1990 comes from a clock that wasn't set, or was stored in another unit.
_EARLIEST = 6.3e8


@dataclass(frozen=True)
class BpmTurns:
    """The planes x and y may have different BPMs, and one of them may have none.

    Attributes:
        file: what results and messages call the source.
        names: each plane's BPMs, in upper case.
        samples: each plane's (BPMs, turns), in the file's unit. NaN is a missing sample.
        time: of the acquisition, in seconds since 1970, if the file says.
    """

    file: str
    bunch: int
    names: tuple[list[str], list[str]]
    samples: tuple[np.ndarray, np.ndarray]
    time: float | None = None

    @classmethod
    def checked(
        cls,
        file: str,
        bunch: int,
        names: Iterable[Iterable[object]],
        samples: Iterable[np.ndarray],
        time: float | None = None,
    ) -> Self:
        x_names, y_names = ([str(name).strip().upper() for name in plane] for plane in names)
        x, y = samples
        if not x_names + y_names:
            raise InputError(f"{file}: has no BPMs")
        if x_names and y_names and x.shape[1] != y.shape[1]:
            raise InputError(f"{file}: has {x.shape[1]} turns in x and {y.shape[1]} in y, so it was cut off")
        for plane in (x_names, y_names):
            if repeated := [name for name, count in Counter(plane).items() if count > 1]:
                raise InputError(f"{file}: has {repeated[0][:60]} twice in one plane")
        turns = (x if x_names else y).shape[1]
        planes = x.reshape(len(x_names), turns), y.reshape(len(y_names), turns)
        return cls(file, int(bunch), (x_names, y_names), planes, time if time and time > _EARLIEST else None)

    @classmethod
    def each_of(cls, data: "TbtData", file: str) -> Iterator[Self]:
        """The bunches that the package turn_by_turn has read or converted."""
        date = data.meta.get("date")
        time = date.replace(tzinfo=date.tzinfo or UTC).timestamp() if date else None
        for bunch, planes in zip(data.bunch_ids, data.matrices, strict=True):
            tables = planes.X, planes.Y
            names, samples = [one.index for one in tables], [one.to_numpy(float) for one in tables]
            yield cls.checked(file, bunch, names, samples, time)
