"""What a job of tunes, kicks or magnets adds to the history, read from the files that it wrote."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from betatron.store import history
from betatron.store.database import Sql
from betatron.store.labels import labels_of, set_labels
from betatron.store.tables import JobRow


@dataclass(frozen=True)
class Entries:
    """`tunes` has the rows of each channel, and the beam and plane that the channel's name tells."""

    tunes: list[tuple[list[history.Tune], dict[str, str]]] = field(default_factory=list)
    magnets: list[history.MagnetError] = field(default_factory=list)

    def add(self, sql: Sql, job_id: str) -> None:
        """A beam or plane that every channel names becomes the job's label, unless the user gave one."""
        named = [set(names.items()) for _, names in self.tunes]
        if shared := dict(set.intersection(*named) if named else ()):
            tags, labels = labels_of(sql, [job_id])[job_id]
            set_labels(sql, job_id, tags, shared | labels)
        for channel, (rows, names) in enumerate(self.tunes, start=1):
            history.add_tunes(sql, job_id, rows, channel, **dict(names.items() - shared.items()))
        history.add_magnets(sql, job_id, self.magnets)


def read_entries(job: JobRow, folder: Path, summary: dict[str, Any]) -> Entries:
    if job.kind == "tune":
        return Entries(
            tunes=[(_tunes(job, folder, one), _beam_and_plane(one)) for one in summary["channels"]]
        )
    if job.kind == "kicks":
        return Entries(tunes=_kick_tunes(job, folder / "tunes.tfs"))
    if job.kind == "magnets":
        return Entries(magnets=_magnets(folder / "magnets.tfs", job.measured_at or job.created_at))
    return Entries()


def given_labels(job: JobRow, labels: dict[str, str]) -> dict[str, str]:
    """A job's labels without those that came from its channels' names, which a rerun derives anew."""
    channels = (job.summary or {}).get("channels", []) if job.kind == "tune" else []
    return dict(labels.items() - {pair for channel in channels for pair in _beam_and_plane(channel).items()})


def _beam_and_plane(channel: dict[str, Any]) -> dict[str, str]:
    return {key: str(channel[key]) for key in ("beam", "plane") if channel.get(key)}


def _tunes(job: JobRow, folder: Path, channel: dict[str, Any]) -> list[history.Tune]:
    import pandas as pd

    start = job.measured_at or channel.get("start_time") or job.created_at
    table = pd.read_csv(folder / channel["table"], usecols=["frame", "time", "tune", "sigma"])
    table = table[table["tune"].abs() < math.inf]
    columns = table["frame"], start + table["time"], table["tune"]
    return list(
        zip(*(column.tolist() for column in columns), map(_finite, table["sigma"].tolist()), strict=True)
    )


def _kick_tunes(job: JobRow, path: Path) -> list[tuple[list[history.Tune], dict[str, str]]]:
    """A channel for each plane, and a frame for each kick. Natural tunes replace a drive's, if any show."""
    from betatron.files.tfs import read_table

    table, channels = read_table(path).rows, []
    times = table["TIME"].fillna(table["TIME"].min()).fillna(job.created_at)
    times += job.measured_at - times.min() if job.measured_at else 0
    for number, letter, plane in ((1, "X", "H"), (2, "Y", "V")):
        hidden = (table[f"DRIVEN{letter}"] == 1) & table[f"NATQ{number}"].notna().any()
        tunes, sigmas = (
            table[f"{err}Q{number}"].mask(hidden, table[f"{err}NATQ{number}"]) for err in ("", "ERR")
        )
        rows = zip(range(len(table)), times.tolist(), tunes.tolist(), sigmas.tolist(), strict=True)
        if found := [row for row in rows if math.isfinite(row[2])]:
            channels.append(([*found], {"plane": plane}))
    return channels


def _magnets(path: Path, time: float) -> list[history.MagnetError]:
    from betatron.files.tfs import read_table

    table = read_table(path)
    numbers = (table.numbers(name).tolist() for name in ("ERROR", "SIGMA", "ROLL", "ROLL_SIGMA"))
    return [
        (name, family, time, error, _finite(sigma), _finite(roll), _finite(roll_sigma))
        for name, family, error, sigma, roll, roll_sigma in zip(
            table.names("NAME"), table.text("FAMILY"), *numbers, strict=True
        )
        if math.isfinite(error)
    ]


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None
