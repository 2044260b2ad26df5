"""A kick as every BPM recorded it: a BPM-by-turn matrix for each plane, from any format."""

from collections.abc import Iterator
from pathlib import Path

from betatron.errors import reading
from betatron.recordings.bpm_turns import machines, tables
from betatron.recordings.bpm_turns.matrix import BpmTurns

__all__ = ["BpmTurns", "read_bpm_turns"]


def read_bpm_turns(path: Path, label: str | None = None) -> Iterator[BpmTurns]:
    """Each bunch of a file. Results and messages call the file `label`."""
    with reading(path, "the turns of a ring's BPMs"):
        read = machines.reader_of(path) or tables.read
        yield from read(path, label or path.name)
