"""What reports call a job's inputs."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

_MOST_NAMED = 3


def short_name(path: str | PathLike[str]) -> str:
    """A file's or a folder's own name, also where it is given as `.`"""
    return Path(path).name or Path(path).resolve().name


def short_names(paths: Sequence[str | Path]) -> str:
    """As "b1, b2", or "fill0.npy, fill1.npy, fill2.npy and 7 more"."""
    named, others = ", ".join(map(short_name, paths[:_MOST_NAMED])), len(paths) - _MOST_NAMED
    return f"{named} and {others} more" if others > 0 else named
