"""Whether predicted errors give back the beta-beating of the true ones, on machines drawn afresh."""

from dataclasses import dataclass

import numpy as np

from betatron.arrays import Floats, Singles
from betatron.optics.learning.model import Model
from betatron.optics.simulation.engines import stored_engine
from betatron.optics.simulation.features import draw_noise
from betatron.optics.simulation.lanes import LANES
from betatron.papers.magnet_regression.evaluation import Trained
from betatron.papers.magnet_regression.report import evaluation_report, histogram
from betatron.reports import Figure, Report

MACHINES = 100


@dataclass(frozen=True)
class Beating:
    """rms Δβ/β over the BPMs, as (beams × planes, machines): the machines' own, that from the predicted
    errors, and that of the difference. The last two are NaN where a prediction is unstable."""

    true: Floats
    rebuilt: Floats
    residual: Floats


class Validation:
    """New machines from a model's own error model. `optics` and `noise` have all the dataset's features."""

    def __init__(self, model: Model) -> None:
        made = model.manifest.dataset
        self.engine = stored_engine(model.lattice, made.error_model, made.seed)
        self.engine.require_complete()
        ensemble, self.rng = self.engine.ensemble, np.random.default_rng([made.seed, 0, 1])
        self._batch = next(batch for batch in self.engine.batches(self.rng) if batch.stable.any())
        self._lanes = np.flatnonzero(self._batch.stable)[:MACHINES]
        self.optics = np.vstack(ensemble.feature_rows(self._batch.optics)).T[self._lanes]
        scale = ensemble.features["NOISE"].to_numpy(np.float32)
        self.noise = scale * draw_noise(ensemble.features, self.rng, len(self._lanes))

    def columns(self, model: Model) -> np.ndarray:
        """Which of the features this model takes."""
        return self.engine.ensemble.features["KIND"].isin(model.features["KIND"]).to_numpy()

    def measured(self, model: Model) -> Singles:
        return (self.optics + self.noise)[:, self.columns(model)]

    def beating(self, predicted: np.ndarray) -> Beating:
        """`predicted` has a row of targets for each machine. Its tunes are matched as the true ones were."""
        ensemble, count = self.engine.ensemble, len(self._lanes)
        errors = np.zeros((len(ensemble.magnets.names), LANES))
        errors[:, :count] = predicted.T[: len(errors)]
        trims = np.zeros((len(ensemble.beams), 2, LANES))
        trims[..., :count] = predicted.T[len(errors) :].reshape(-1, 2, count)
        rebuilt = self.engine.machines(ensemble.known(errors), list(trims))
        true = [plane[:, self._lanes] for beam in self._batch.optics for plane in beam.beating]
        ours = [plane[:, :count] for beam in rebuilt.optics for plane in beam.beating]
        groups = true, ours, [a - b for a, b in zip(true, ours, strict=True)]
        return Beating(*(np.array([np.sqrt(np.mean(one**2, axis=0)) for one in group]) for group in groups))


def training_report(trained: Trained, dataset: str) -> Report:
    """The scores, and for a model of magnet errors the beating that it leaves."""
    model = trained.model
    report = evaluation_report(trained, model.manifest.scores, f"trained on {dataset}")
    # Only the kernel is quick enough, and it mustn't leave out what MAD-X was asked for.
    if model.manifest.predicts == "magnets" and model.manifest.dataset.engine == "fast":
        validation = Validation(model)
        beating = validation.beating(model.function(validation.measured(model)))
        report.facts["Residual β-beating"] = f"{np.nanmean(beating.residual):.2%}"
        report.sections += beating_figures(beating)
    return report


def beating_figures(beating: Beating) -> list[Figure]:
    figures = []
    for row in range(len(beating.true)):
        parts = {"true": beating.true, "rebuilt": beating.rebuilt, "difference": beating.residual}
        traces = [histogram(name, 100 * values[row]) for name, values in parts.items()]
        tab = f"Beam {row // 2 + 1} {'xy'[row % 2]}"
        title = "β-beating rebuilt from the predicted errors"
        figures.append(Figure(title, "rms Δβ/β [%]", "Machines", traces, {"barmode": "overlay"}, tab=tab))
    return figures
