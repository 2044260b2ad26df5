"""The formats of particular machines and tracking codes: all that the package turn_by_turn reads."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import sdds

from betatron.recordings import open_channels
from betatron.recordings.bpm_turns.matrix import BpmTurns

Reader = Callable[[Path, str], Iterator[BpmTurns]]

_HEAD_BYTES = 1 << 16
# What the head of each text format holds, by turn_by_turn's name for it. PTC and MAD-X share a layout.
_TEXT_MARKS = {
    "ptc": rb'(?s)^@ +NAME +%\w+ +"TRACKONE".*\n#segment',
    "trackone": rb"(?m)^#segment",
    "madng": rb"(?m)^\*(?=.*\sturn\b)(?=.*\sid\b)",
    "superkekb": rb'\(\s*"[A-Z0-9]+"\s*->\s*\{',
    "ascii": rb"(?m)\A\s*#(?s:.*?)^[01] +[A-Za-z]\S* +[-\d.]+ ",
}
_POSITIONS = ("horPositionsConcentratedAndSorted", "verPositionsConcentratedAndSorted")


def reader_of(path: Path) -> Reader | None:
    """By the file's content. None if it is in none of these formats."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith(b"SDDS"):
        return _binary_sdds if _POSITIONS[0].encode() in head else partial(_by_package, "sps")
    if head.startswith(b"\x89HDF"):
        return _hdf5_reader(path)
    name = next((name for name, mark in _TEXT_MARKS.items() if re.search(mark, head)), None)
    return partial(_by_package, name) if name else None


def _binary_sdds(path: Path, label: str) -> Iterator[BpmTurns]:
    """The LHC's and the PS Booster's. turn_by_turn would copy every bunch at once, in double precision."""
    try:
        values = sdds.read(path).values
    except (ValueError, IndexError, MemoryError) as error:
        raise ValueError("it ends before its data do, so it was cut off") from error
    names, bunches = values["bpmNames"], values.get("BunchId", values.get("horBunchId"))
    shape = len(names), values["nbOfCapBunches"], values["nbOfCapTurns"]
    is_booster = "acqStampMilli" in values
    time = values["acqStampMilli"] / 1e3 if is_booster else values["acqStamp"] / 1e9
    for number, bunch in enumerate(bunches[: shape[1]]):
        x, y = (values[key].reshape(shape)[:, number] for key in _POSITIONS)
        # The Booster's x points inwards.
        yield BpmTurns.checked(label, bunch, (names, names), (np.negative(x) if is_booster else x, y), time)


def _by_package(name: str, path: Path, label: str, **options: object) -> Iterator[BpmTurns]:
    from turn_by_turn import io  # Its readers load two HDF5 libraries.

    try:
        data = io.TBT_MODULES[name].read_tbt(path, **io.additional_args(name), **options)
    except KeyError as error:
        raise ValueError(f"it has no {error}, which turn-by-turn data of the kind {name} have") from error
    except (ValueError, IndexError) as error:
        raise ValueError(f"it is cut off, or is no file of the kind {name} ({error})") from error
    if not _is_whole(name, path, data.nturns, len(data.matrices[0].X)):
        raise ValueError("it ends before its data do, so it was cut off")
    return BpmTurns.each_of(data, label)


def _is_whole(name: str, path: Path, turns: int, bpms: int) -> bool:
    """Three of the package's readers make up what is missing, or drop it."""
    if name in ("ptc", "trackone"):
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - 1024, 0))
            last = file.read().strip().splitlines()[-1].split()
        return len(last) >= 10 and float(last[1]) >= turns
    return name != "superkekb" or len(re.findall(_TEXT_MARKS[name], path.read_bytes())) <= bpms


def _hdf5_reader(path: Path) -> Reader | None:
    # Listing the channels also refuses a file that refers to others.
    with open_channels(path) as (channels, _):
        names = [channel.name for channel in channels]
    for ending, name in (("/horOscillationData", "doros_oscillations"), ("/horPositions", "doros_positions")):
        if any(one.endswith(ending) for one in names):
            return partial(_by_package, name)
    if any(re.fullmatch(r"N:IB\w+H", one) for one in names):
        return partial(_by_package, "iota", version=1)
    return partial(_by_package, "iota") if any(one.endswith("/Horizontal") for one in names) else None
