"""What the database keeps of a step's output, beside its files: the summary, metrics and history."""

import csv
import json
import math
import platform
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from betatron import __version__
from betatron.jobs.kind import SUMMARY
from betatron.store import history
from betatron.store.artifacts import Stored
from betatron.store.database import Sql
from betatron.store.labels import labels_of, set_labels
from betatron.store.tables import JobRow

MAX_METRICS = 50
# The libraries whose releases could change a number.
_LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn", "keras", "cpymad")


@dataclass(frozen=True)
class Outcome:
    """`folder` holds what the step wrote, and `files` are their copies in the artifact store."""

    folder: Path
    files: Sequence[Stored]

    def summary(self) -> dict[str, Any] | None:
        # NaN is not JSON, and PostgreSQL refuses it.
        found = self._file(SUMMARY)
        return json.loads(found.read_bytes(), parse_constant=lambda _: None) if found else None

    def add_history(self, sql: Sql, job: JobRow) -> None:
        if job.kind == "tune" and (summary := self.summary()):
            self._add_tunes(sql, job, summary["channels"])
        if job.kind == "magnets" and (path := self._file("magnets.tfs")):
            history.add_magnets(sql, job.id, _magnets(path, job.measured_at or job.created_at))

    def _add_tunes(self, sql: Sql, job: JobRow, channels: list[dict[str, Any]]) -> None:
        """A beam or plane that every channel names becomes the job's label, unless the user gave one."""
        named = list(map(_named_by, channels))
        shared = {
            key: value for key, value in named[0].items() if all(one.get(key) == value for one in named)
        }
        if shared:
            tags, labels = labels_of(sql, [job.id])[job.id]
            set_labels(sql, job.id, tags, shared | labels)
        for number, (channel, names) in enumerate(zip(channels, named, strict=True), start=1):
            start = job.measured_at or channel.get("start_time") or job.created_at
            own = {key: value for key, value in names.items() if key not in shared}
            history.add_tunes(sql, job.id, _tunes(self.folder / channel["table"], start), number, **own)

    def _file(self, name: str) -> Path | None:
        return self.folder / name if any(file.path == name for file in self.files) else None


def still_true(job: JobRow, labels: dict[str, str], params: dict[str, Any]) -> dict[str, Any]:
    """What a rerun with these parameters may keep of a job's place in the history."""
    if any(params.get(name) != job.params.get(name) for name in ("file", "measurement")):
        return {}
    channels = (job.summary or {}).get("channels", []) if job.kind == "tune" else []
    # The new channels' names will say these again, or something else.
    derived = {pair for channel in channels for pair in _named_by(channel).items()}
    return {"measured_at": job.measured_at, "labels": dict(labels.items() - derived)}


def metrics_of(summary: dict[str, Any] | None) -> dict[str, float]:
    """A summary's numbers by their dotted paths, such as "planes.0.pairs". The shallowest are kept."""
    found = sorted(_numbers(summary, ()), key=lambda item: len(item[0]))
    return {".".join(path)[:200]: value for path, value in found[:MAX_METRICS]}


@cache
def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in _LIBRARIES}
    return {"betatron": __version__, "python": platform.python_version(), **libraries}


def _named_by(channel: dict[str, Any]) -> dict[str, str]:
    return {key: str(channel[key]) for key in ("beam", "plane") if channel.get(key)}


def _numbers(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], float]]:
    if isinstance(value, int | float):
        yield path, float(value)
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if str(key).isprintable():
                yield from _numbers(item, (*path, str(key)))


def _tunes(path: Path, start: float) -> Iterator[tuple[int, float, float, float | None]]:
    with path.open(newline="") as text:
        for row in csv.DictReader(text):
            if row["tune"]:
                time = start + float(row["time"])
                yield int(row["frame"]), time, float(row["tune"]), _finite(row["sigma"] or "nan")


def _magnets(path: Path, time: float) -> Iterator[tuple[str, str, float, float, float | None]]:
    import tfs

    for name, family, error, sigma in tfs.read(path)[["NAME", "FAMILY", "ERROR", "SIGMA"]].to_numpy():
        if math.isfinite(error):
            yield name.upper(), family, time, error, _finite(sigma)


def _finite(number: str | float) -> float | None:
    return value if math.isfinite(value := float(number)) else None
