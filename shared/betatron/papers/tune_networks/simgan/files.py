"""The files that pass between the stages of `train refined`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from betatron.papers.tune_networks.datasets import Labelled
from betatron.papers.tune_networks.simgan.refiners import Refinement
from betatron.tune.learning.manifests import TrainingSource

_SOURCES = TypeAdapter(list[TrainingSource])


@dataclass(frozen=True)
class RefiningFiles:
    """Files are written under `out`, and read from the folder that `earlier(their prefix)` returns."""

    out: Path
    earlier: Callable[[str], Path]
    prefix: str

    def save_real(self, windows: np.ndarray, sources: list[TrainingSource]) -> None:
        np.save(self._new("real.npy"), windows.astype(np.float16))
        self._new("sources.json").write_bytes(_SOURCES.dump_json(sources))

    def real(self) -> np.ndarray:
        return np.load(self._old("real.npy"), mmap_mode="r")

    def sources(self) -> list[TrainingSource]:
        return _SOURCES.validate_json(self._old("sources.json").read_bytes())

    def save_start(self, number: int, weights: list[np.ndarray], losses: np.ndarray) -> None:
        np.savez(self._new(f"starts/{number}.npz"), losses, *weights)

    def start(self, number: int) -> tuple[list[np.ndarray], np.ndarray]:
        with np.load(self._old(f"starts/{number}.npz")) as stored:
            losses, *weights = stored.values()
        return weights, losses

    def save_refiner(self, number: int, refinement: Refinement, refined: Labelled) -> None:
        refinement.save(self._new(f"refiners/{number}.npz"))
        refined.save(self._new("refined"), number)

    def refinements(self, count: int) -> list[Refinement]:
        folder = self._old("refiners/")
        return [Refinement.load(folder / f"{number}.npz") for number in range(count)]

    def refined(self, numbers: list[int]) -> Labelled:
        folder = self._old("refined/")
        return Labelled.join([Labelled.load(folder, number) for number in numbers])

    def _new(self, name: str) -> Path:
        path = self.out / self.prefix / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _old(self, name: str) -> Path:
        return self.earlier(f"{self.prefix}/{name}") / self.prefix / name
