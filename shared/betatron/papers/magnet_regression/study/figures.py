"""What one error model's dataset and trained models give for the paper's figures."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from betatron.arrays import rms
from betatron.networks import Network
from betatron.optics.learning.autoencoder import MISSING, denoise
from betatron.optics.learning.manifest import ModelManifest, Score
from betatron.optics.learning.model import Model, load_model
from betatron.optics.simulation.dataset import Dataset
from betatron.papers.magnet_regression.beating import Beating, Validation
from betatron.papers.magnet_regression.evaluation import Trained, apply_to
from betatron.papers.magnet_regression.scores import ARCS, INNER_PAIR, OUTER_PAIR, SYSTEMATIC, TRIPLETS
from betatron.papers.magnet_regression.study import plan

VALIDATION_SAMPLES = 1000
_BIASES = {
    TRIPLETS: "triplet magnet",
    OUTER_PAIR: "Q1+Q3",
    INNER_PAIR: "Q2A+Q2B",
    SYSTEMATIC: "triplets' systematic part",
    ARCS: "arc quadrupole",
}


@dataclass
class StudyFigures:
    """One error model's dataset, and the folder of each of its runs."""

    name: str
    dataset: Dataset
    folder: Callable[[str], Path]

    def model(self, run: str) -> Model:
        return load_model(self.folder(run))

    def manifest(self, run: str) -> ModelManifest:
        return ModelManifest.read(self.folder(run))

    def score(self, run: str, group: str) -> Score | None:
        return next((score for score in self.manifest(run).scores if score.group == group), None)

    def tested(self, run: str) -> Trained:
        return apply_to(self.model(run), self.dataset, range(len(self.dataset))[-self._tested :])

    @cached_property
    def validation(self) -> Validation:
        return Validation(self.model("ridge"))

    @cached_property
    def beating(self) -> Beating:
        ridge = self.model("ridge")
        return self.validation.beating(ridge.function(self.validation.measured(ridge)))

    def row_values(self) -> dict[str, float]:
        """Ours, for each of the paper's quantities that this lattice has."""
        values: dict[str, float] = {"Unstable draws, %": 100 * self.dataset.manifest.unstable / self._draws}
        for run, suffix in (("ridge", ""), ("noise-free", ", without noise")):
            for group, label in _BIASES.items():
                if score := self.score(run, group):
                    values[f"Bias, {label}{suffix}, %"] = 100 * score.bias
        for group, label in _BIASES.items():
            if score := self.score("ridge", group):
                values[f"R², {label}"] = score.r2
        silent = self.validation.beating(self.model("noise-free").function(self.validation.optics))
        values["β-beating of the machines, mean rms, %"] = 100 * np.mean(self.beating.true)
        values["β-beating rebuilt to, mean rms, %"] = 100 * np.nanmean(self.beating.residual)
        values["β-beating rebuilt to, median rms, %"] = 100 * np.nanmedian(self.beating.residual)
        values["β-beating rebuilt to, without noise, mean rms, %"] = 100 * np.nanmean(silent.residual)
        for group, label in {"Noisy input": "before", "All": "after"}.items():
            if score := self.score(plan.AUTOENCODER, group):
                values[f"Phase error {label} the autoencoder, 10⁻³ × 2π"] = 1e3 * score.rms_residual
        if self.folder("beta").exists():
            beta = self.tested("beta")
            values["β at the IPs rebuilt to, %"] = 100 * rms((beta.predicted - beta.true) / (1 + beta.true))
        dispersion = self.tested("dispersion")
        left, nominal = rms(dispersion.predicted - dispersion.true), dispersion.model.targets["NOMINAL"]
        values["Dispersion rebuilt to, % of its deviation"] = 100 * left / rms(dispersion.true)
        values["Dispersion rebuilt to, % of its value"] = 100 * left / rms(nominal.to_numpy())
        return values

    def with_missing_phases(self) -> dict[str, float]:
        """The phases-only ridge with a tenth of its inputs missing, as the paper treats real data."""
        ridge, network, validation = (
            self.model("phases"),
            self.model(plan.AUTOENCODER).function,
            self.validation,
        )
        assert isinstance(network, Network)
        measured = validation.measured(ridge)
        present = validation.rng.random(measured.shape) >= MISSING
        inputs = {
            "all phases": measured,
            "10% zero-filled": measured * present,
            "10% filled by the autoencoder": denoise(network, measured, present),
        }
        residuals = {name: validation.beating(ridge.function(x)).residual for name, x in inputs.items()}
        return {f"β-beating from {name}, mean rms, %": 100 * np.nanmean(x) for name, x in residuals.items()}

    @property
    def _tested(self) -> int:
        return min(VALIDATION_SAMPLES, self.manifest("ridge").test_samples)

    @property
    def _draws(self) -> int:
        return self.dataset.manifest.unstable + len(self.dataset)
