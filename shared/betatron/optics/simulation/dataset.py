"""Optics datasets on disk: shards that are written independently, and read a piece at a time."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from betatron.arrays import Indices, Singles
from betatron.errors import InputError, reading
from betatron.optics.simulation.features import NOISE_STEPS
from betatron.optics.simulation.manifest import DatasetManifest

LATTICE, SHARDS = "lattice", "shards"
FEATURES_FILE, TARGETS_FILE = "features.parquet", "targets.parquet"
# The FAMILY of the targets that are tune trims, not magnets.
TRIM_FAMILY = "TRIM"


@dataclass(frozen=True)
class Dataset:
    """A stored dataset. Its methods read only the rows asked for, so any size streams in flat memory."""

    folder: Path

    @cached_property
    def manifest(self) -> DatasetManifest:
        return DatasetManifest.read(self.folder)

    @cached_property
    def features(self) -> pd.DataFrame:
        return read_frame(self.folder / FEATURES_FILE)

    @cached_property
    def targets(self) -> pd.DataFrame:
        return read_frame(self.folder / TARGETS_FILE)

    def __len__(self) -> int:
        return self.manifest.samples

    def optics(self, rows: range, columns: Indices | slice = slice(None)) -> Singles:
        """The features without noise."""
        return self._read("optics", rows, columns)

    def measured(
        self, rows: range, columns: Indices | slice = slice(None), noise: Mapping[str, float] | None = None
    ) -> Singles:
        """The features with noise. `noise` multiplies that of the kinds that it names."""
        values, size = self._read("noise", rows, columns), self.features["NOISE"].to_numpy() / NOISE_STEPS
        for kind, factor in (noise or {}).items():
            size[self.features["KIND"] == kind] *= factor
        values *= size.astype(np.float32)[columns]
        values += self.optics(rows, columns)
        return values

    def errors(self, rows: range) -> Singles:
        """The targets: each magnet's relative error, then the tune trims."""
        return self._read("targets", rows, slice(None))

    def _read(self, part: str, rows: range, columns: Indices | slice) -> Singles:
        size, pieces = self.manifest.shard_size, []
        if not 0 <= rows.start < rows.stop <= len(self) or rows.step != 1:
            raise InputError(f"{self.folder}: {rows} is not a run of its {len(self)} samples")
        width = self.manifest.targets if part == "targets" else self.manifest.features
        for shard in range(rows.start // size, (rows.stop - 1) // size + 1):
            path, first = _shard_path(self.folder, shard, part), shard * size
            with reading(path, "a shard of a dataset"):
                stored = np.load(path, mmap_mode="r", allow_pickle=False)
            if stored.shape != (min(size, len(self) - first), width):
                raise InputError(f"{path}: has not the shape that the dataset's description gives")
            piece = np.asarray(stored[max(rows.start - first, 0) : rows.stop - first])
            pieces.append(piece[:, columns] if isinstance(columns, slice) else piece.take(columns, axis=1))
        return np.concatenate(pieces, dtype=np.float32)


def read_frame(path: Path) -> pd.DataFrame:
    with reading(path, "a stored table"):
        return pd.read_parquet(path)


def write_shard(folder: Path, shard: int, optics: Singles, noise: np.ndarray, targets: Singles) -> None:
    (folder / SHARDS).mkdir(parents=True, exist_ok=True)
    for part, values in {"optics": optics, "noise": noise, "targets": targets}.items():
        np.save(_shard_path(folder, shard, part), values, allow_pickle=False)


def _shard_path(folder: Path, shard: int, part: str) -> Path:
    return folder / SHARDS / f"{shard:05}-{part}.npy"
