"""Labelled spectra, and their files."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from betatron.errors import InputError, reading
from betatron.tune.learning.manifests import SpectraManifest
from betatron.tune.learning.windows import BINS


@dataclass(frozen=True)
class Labelled:
    """Windows, a row each, and the true tune of each in bins from its first."""

    windows: np.ndarray
    peaks: np.ndarray

    @classmethod
    def join(cls, parts: "list[Labelled]") -> Self:
        return cls(
            np.concatenate([part.windows for part in parts]), np.concatenate([part.peaks for part in parts])
        )

    def __getitem__(self, rows: slice | np.ndarray) -> "Labelled":
        return Labelled(self.windows[rows], self.peaks[rows])

    def __len__(self) -> int:
        return len(self.peaks)

    def save(self, folder: Path, shard: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(_shard(folder, shard), windows=self.windows.astype(np.float16, copy=False), peaks=self.peaks)

    @classmethod
    def load(cls, folder: Path, shard: int) -> Self:
        path = _shard(folder, shard)
        with reading(path, "a shard of spectra"), np.load(path, allow_pickle=False) as stored:
            loaded = cls(stored["windows"], stored["peaks"])
            if loaded.windows.shape != (len(loaded), BINS):
                raise InputError(f"{path}: expected {BINS} bins and one tune for each spectrum")
            return loaded


def read_dataset(folder: Path) -> tuple[SpectraManifest, Labelled]:
    manifest = SpectraManifest.read(folder)
    return manifest, Labelled.join([Labelled.load(folder, shard) for shard in range(manifest.shards)])


def digest(windows: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(windows).data).hexdigest()


def _shard(folder: Path, shard: int) -> Path:
    return folder / f"shard{shard:04}.npz"
