"""What the database keeps of a step's output: its files' places, the summary, metrics and history."""

import json
import platform
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from betatron import __version__
from betatron.jobs.history import Entries, read_entries
from betatron.manifest import MANIFEST_FILE
from betatron.store.contents.artifacts import Stored
from betatron.store.tables import JobRow

MAX_METRICS = 50
# The libraries whose releases could change a number.
_LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn", "keras", "cpymad")


@dataclass(frozen=True)
class Outcome:
    """What a step wrote. It is read before the transaction that records it, so that the locks are brief."""

    files: Sequence[Stored]
    summary: dict[str, Any] | None = None
    history: Entries = field(default_factory=Entries)

    @classmethod
    def read(cls, job: JobRow, folder: Path, files: Sequence[Stored]) -> Self:
        """`folder` holds what the step wrote, and `files` are their copies in the artifact store."""
        if not (folder / MANIFEST_FILE).exists():
            return cls(files)
        # NaN is not JSON, and PostgreSQL refuses it.
        summary = json.loads((folder / MANIFEST_FILE).read_bytes(), parse_constant=lambda _: None)
        return cls(files, summary, read_entries(job, folder, summary))


def metrics_of(summary: dict[str, Any] | None) -> dict[str, float]:
    """A summary's numbers by their dotted paths, such as "planes.0.pairs". The shallowest are kept."""
    found = sorted(_numbers(summary, ()), key=lambda item: len(item[0]))
    return {".".join(path)[:200]: value for path, value in found[:MAX_METRICS]}


@cache
def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in _LIBRARIES}
    return {"betatron": __version__, "python": platform.python_version(), **libraries}


def _numbers(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], float]]:
    if isinstance(value, int | float):
        yield path, float(value)
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if str(key).isprintable():
                yield from _numbers(item, (*path, str(key)))
