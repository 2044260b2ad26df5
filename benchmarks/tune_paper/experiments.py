"""The jobs behind the tune paper's table. One that is already in the work folder isn't run again."""

import json
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import betatron
from benchmarks.tune_fan_out import TRAINING_FILL, run_fan_out
from betatron.results import Result
from betatron.tune.baselines import averaged_levels
from betatron.tune.learning.model import TuneModel
from betatron.tune.options import LHC_REVOLUTION_FREQUENCY

# Settings were chosen on fills of other seeds than this and the training fill's.
TEST_FILLS = {"fills": 12, "frames": 1500, "seed": 2}
CONVOLUTIONAL_BATCHES = 5000  # A batch costs them up to 12 times what it costs ML#1.
DAMPER_WINDOW = (0.2920, 0.3408)


@dataclass(frozen=True)
class Experiments:
    work: Path

    def job(self, kind: str, name: str, **params: Any) -> Result:
        folder, asked = self.work / name, json.dumps([kind, params], default=os.fspath)
        asked = asked.replace(f"{self.work}/", "")  # So that the folder can be moved.
        note = folder / "asked.json"
        if not (note.exists() and note.read_text() == asked):
            print(f"running {kind} for {name}", file=sys.stderr)
            betatron.run(kind, folder, **params)
            note.write_text(asked)
        return Result(folder)

    def evaluate(self, name: str, models: list[Result], **params: Any) -> Result:
        """Always anew, so that the page shows what today's estimators do."""
        return betatron.run("evaluate.tune", self.work / name, model=models, **params)

    def training_fill(self) -> Path:
        return self.job("simulate.beam", "training-fill", **TRAINING_FILL).folder / "fill0.npy"

    def network(self, number: int, recipe: str) -> Result:
        params: dict[str, Any] = {"architecture": f"ml{number}", "recipe": recipe, "title": f"ML#{number}"}
        if recipe == "paper":
            params["title"] += ", paper's recipe"
        elif number >= 3:
            params["batches"] = CONVOLUTIONAL_BATCHES
        if number == 1:
            params["recording"] = self.training_fill()
        spectra = self.job("simulate.spectra", "spectra")
        return self.job("train.network", f"ml{number}-{recipe}", dataset=spectra, **params)

    def readings_of_the_recipe(self) -> dict[str, Result]:
        """ML#1 by the paper's recipe, read in other ways."""
        spectra = self.job("simulate.spectra", "spectra")
        readings = {
            "as written": {"dataset": spectra},
            "the whole spectrum smoothed": {
                "dataset": self.job("simulate.spectra", "smooth", smooth_all=True)
            },
            "no noise": {"dataset": self.job("simulate.spectra", "noiseless", noise=0)},
            "10 passes over the batches": {"dataset": spectra, "batches": 200_000},
        }
        return {
            name: self.job("train.network", f"reading{number}", recipe="paper", **params)
            for number, (name, params) in enumerate(readings.items())
        }

    def fed_decibels(self, model: Result) -> Result:
        """A network from the linear simulator, given spectra in dB, as the LHC logs them."""
        loaded, folder = TuneModel.load(model), model.folder.with_name(f"{model.folder.name}-db")
        shutil.copytree(model, folder, dirs_exist_ok=True)
        loaded.manifest.model_copy(update={"scale": "db", "label": f"{loaded.manifest.label}, fed dB"}).write(
            folder
        )
        return Result(folder)

    def refined(self) -> Result:
        if not (self.work / "fan-out.json").exists():
            run_fan_out(self.work)
        return Result(self.work / "refined")

    def refined_by_the_papers_recipe(self) -> Result:
        params = {"recipe": "paper", "title": "ML-Refined, paper's recipe"}
        return self.job("train.network", "refined-paper", dataset=self.refined().folder / "dataset", **params)

    def single_refiners(self) -> list[Result]:
        """Each makes as many spectra as the 500 do together, and has a start of its own."""
        params = {"recording": self.training_fill()}
        return [
            self.job("train.refined", f"one{n}", **params, title=f"1 refiner, seed {n}", refiners=1, seed=n)
            for n in (1, 2, 3)
        ]

    def ceiling(self) -> Result:
        """ML#1's architecture, trained on fills with their true tunes: what perfect refiners would give."""
        spectra = self.job("simulate.spectra", "beam-spectra", simulator="beam", samples=400_000, seed=3)
        return self.job("train.network", "ceiling", dataset=spectra, title="Trained on labelled fills")

    def test_fills(self) -> dict[str, list[Path]]:
        fills = self.job("simulate.beam", "test-fills", **TEST_FILLS)
        recordings = [fills.folder / name for name in fills.summary["recordings"]]
        return {"recording": recordings, "truth": [path.with_suffix(".csv") for path in recordings]}

    def damper(self, reference_data: Path) -> tuple[Result, dict[str, Any]]:
        """A model refined on the later half of the real spectra, and the earlier half to score it on.

        Each copy gets a comb of its own. The reference is the peak's centroid before the comb is added.
        """
        power = (
            np.loadtxt(reference_data / "tune/damper_spectra_2012.csv", delimiter=",", usecols=range(1024))
            ** 2
        )
        folder, rng = self.work / "damper", np.random.default_rng(0)
        folder.mkdir(exist_ok=True)
        files: dict[str, list[Path]] = {}
        for part, frames in (("train", power[24:]), ("test", power[:24])):
            files[part] = [folder / f"{part}{copy}.npy" for copy in range(20)]
            for path in files[part]:
                np.save(path, np.sqrt(_with_comb(frames, rng)))
        times = (1800 * np.arange(24) + 1024) / LHC_REVOLUTION_FREQUENCY
        pd.DataFrame({"time": times, "tune": _centroids(power[:24])}).to_csv(
            folder / "reference.csv", index=False
        )
        reading = {"window": DAMPER_WINDOW, "content": "spectra", "scale": "amplitude"}
        params = {
            "recording": files["train"],
            "refiners": 20,
            "samples": 60_000,
            "batches": 5000,
            "starts": 2,
            "title": "ML-Refined, on the damper",
        }
        model = self.job("train.refined", "damper-refined", **params, **reading)
        return model, {"recording": files["test"], "truth": [folder / "reference.csv"] * 20, **reading}


def _with_comb(power: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Harmonics on the beam: each 4 to 16 dB above the spectrum at its place, with a Hann window's width."""
    bins = np.arange(power.shape[1])
    places = np.arange(50, 5500, 50) * 2048 / LHC_REVOLUTION_FREQUENCY
    away = bins - places[:, None]
    shapes = (np.sinc(away) + (np.sinc(away - 1) + np.sinc(away + 1)) / 2) ** 2
    heights = 10 * rng.uniform(0.5, 2, len(places)) ** 2
    return power + (power[:, np.rint(places).astype(int)] * heights) @ shapes


def _centroids(power: np.ndarray) -> np.ndarray:
    """Of the part of each averaged peak that is within 6 dB of its top, in tune units."""
    tunes = np.arange(power.shape[1]) / 2048
    inside = (tunes >= DAMPER_WINDOW[0]) & (tunes <= DAMPER_WINDOW[1])
    levels = averaged_levels(power[:, inside], "db")
    weights = np.maximum(levels - levels.max(axis=1, keepdims=True) + 6, 0)
    return weights @ tunes[inside] / weights.sum(axis=1)
