"""A kick as every BPM recorded it: a BPM-by-turn matrix for each plane, from any format."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from betatron.errors import InputError, reading
from betatron.recordings.bpm_turns import machines, tables
from betatron.recordings.bpm_turns.matrix import BpmTurns

__all__ = ["BpmTurns", "holds_bpm_turns", "read_bpm_turns"]


def holds_bpm_turns(path: Path) -> bool:
    """From a quick look. It is true of a kick that is damaged too, so that none is passed over in silence."""
    with suppress(InputError, OSError, ValueError):
        return bool(path.suffix.lower() == ".sdds" or machines.reader_of(path) or tables.names_bpms(path))
    return path.suffix.lower() in (".h5", ".hdf5", ".npz", ".parquet")


def read_bpm_turns(path: Path, label: str | None = None) -> Iterator[BpmTurns]:
    """Each bunch of a file. Results and messages call the file `label`."""
    with reading(path, "the turns of a ring's BPMs"):
        read = machines.reader_of(path) or tables.read
        yield from read(path, label or path.name)
