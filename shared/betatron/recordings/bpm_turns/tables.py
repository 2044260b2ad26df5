"""BPM-by-turn tables of one's own: a row or a column for each BPM and plane, or an array for each plane."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from betatron.recordings import open_channels
from betatron.recordings.bpm_turns.matrix import BpmTurns
from betatron.recordings.cells import is_number
from betatron.recordings.limits import MIN_TURNS
from betatron.recordings.table import text_table

_PLANE = r"(?P<plane>[xhyv]|hor(izontal)?|ver(t|tical)?)"
_UNIT = r"(\s*[\[(].*[\])])?"
_LABELS = (rf"((?P<bpm>.+?)[./:_ -]+)?{_PLANE}{_UNIT}", rf"{_PLANE}[./:_ -]+(?P<bpm>.+?){_UNIT}")
_BINARY = (b"\x93NUMPY", b"PK\x03\x04", b"\x89HDF", b"PAR1")
MAX_SAMPLES = 1 << 28  # The LHC's 40,000 turns are a sixth of this.


def read(path: Path, label: str) -> Iterator[BpmTurns]:
    planes: tuple[list, list] = ([], [])
    for name, turns in _arrays(path) if _is_binary(path) else _text(path):
        if found := _bpm_and_plane(name):
            planes[found[1]].append((found[0], turns))
    if not any(planes):
        raise ValueError("it names no BPM with its plane, as BPM.10L1.B1/x does")
    if len({len(turns) for plane in planes for _, turns in plane}) > 1:
        raise ValueError("its BPMs have different numbers of turns, so it was cut off")
    names = [[name or "BPM" for name, _ in plane] for plane in planes]
    yield BpmTurns.checked(label, 0, names, [np.array([turns for _, turns in plane]) for plane in planes])


def names_bpms(path: Path) -> bool:
    """Whether `read` is meant for this file. TFS tables and prose have words such as X too."""
    if _is_binary(path):
        with open_channels(path) as (channels, _):
            return any(_bpm_and_plane(channel.name) for channel in channels)
    if path.suffix.lower() not in (".csv", ".tsv", ".txt", ".dat") or path.stat().st_size < 4 * MIN_TURNS:
        return False
    with path.open(errors="replace") as file:
        head = file.read(1 << 16)
    has_planes = any(map(_bpm_and_plane, re.split(r"[\s,;|\"]+", head)))
    is_numbers = sum(map(str.isdigit, head)) > len(head) / 4
    return has_planes and is_numbers and not re.search(r"(?m)^\$ +%", head)


def _is_binary(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(8).startswith(_BINARY)


def _bpm_and_plane(label: str) -> tuple[str | None, int] | None:
    match = next(filter(None, (re.fullmatch(form, label.strip(), re.IGNORECASE) for form in _LABELS)), None)
    return (match["bpm"], int(match["plane"][0].lower() in "yv")) if match else None


def _text(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    table = text_table(path)
    _require_small(table.length * (width := len(table.names)))
    words = [column for column in range(min(3, width)) if _holds_words(table.first_cells(column))]
    if words and width > table.length / 64 + 16:
        for rows, labels in table.read(range(words[-1] + 1, width), words):
            names = zip(*(cells.to_pylist() for cells in labels), strict=True)
            yield from zip(map("/".join, names), rows, strict=True)
        return
    named = {column: name for column, name in enumerate(table.names) if name and _bpm_and_plane(name)}
    counters = [
        n for n, name in enumerate(table.names) if name and re.fullmatch(r"turns?", name, re.IGNORECASE)
    ]
    for column in counters[: bool(named)]:
        turns = table.whole([column])[:, 0]
        if len(odd := np.flatnonzero(np.abs(np.diff(turns) - 1) > 0)):
            raise ValueError(
                f"turn {turns[odd[0] + 1]:g} follows turn {turns[odd[0]]:g}; each must have its row"
            )
    if named:
        yield from zip(named.values(), table.whole(list(named)).T, strict=True)


def _holds_words(cells: list[str]) -> bool:
    return all(re.search("[A-Za-z]", cell) and not is_number(cell) for cell in cells)


def _arrays(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """A plane's 2-D array has a row for each BPM."""
    with open_channels(path) as (channels, _):
        _require_small(sum(int(np.prod(channel.shape)) for channel in channels))
        if path.suffix.lower() == ".npz" and (named := _named_rows(path)):
            yield from named
            return
        for channel in channels:
            if found := _bpm_and_plane(channel.name):
                samples = channel.load().read(slice(None))
                rows = (
                    [(f"BPM{row}/{'xy'[found[1]]}", turns) for row, turns in enumerate(samples, start=1)]
                    if samples.ndim == 2
                    else [(channel.name, samples)]
                )
                yield from rows


def _named_rows(path: Path) -> list[tuple[str, np.ndarray]]:
    """From a NumPy archive of `names`, and an array for each plane that has them along either axis."""
    with np.load(path, allow_pickle=False) as arrays:
        if "names" not in arrays:
            return []
        names, planes = (
            arrays["names"].astype(str).tolist(),
            {key: arrays[key] for key in arrays if _bpm_and_plane(key)},
        )
    if odd := [one.shape for one in planes.values() if one.ndim != 2 or len(names) not in one.shape]:
        raise ValueError(f"it has {len(names)} names for an array of shape {odd[0]}")
    return [
        (f"{name}/{plane}", turns)
        for plane, samples in planes.items()
        for name, turns in zip(names, samples if len(samples) == len(names) else samples.T, strict=True)
    ]


def _require_small(samples: int) -> None:
    if samples > MAX_SAMPLES:
        raise ValueError(f"it has more than {MAX_SAMPLES:,} samples")
