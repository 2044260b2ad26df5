"""Knowing files by their content, so that a warm process parses each model once, wherever it is uploaded."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class Fingerprint:
    """An argument for `lru_cache`: two are equal if their files are, whatever their `path`."""

    path: Path = field(compare=False)
    hashes: tuple[tuple[str, str], ...]

    @classmethod
    def of_file(cls, path: Path) -> Self:
        return cls(path, (("", sha256_of(path)),))

    @classmethod
    def of_folder(cls, folder: Path, patterns: Iterable[str]) -> Self:
        """Only the files that match one of the glob `patterns` count."""
        files = sorted(path for pattern in patterns for path in folder.glob(pattern) if path.is_file())
        return cls(folder, tuple((path.relative_to(folder).as_posix(), sha256_of(path)) for path in files))


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
