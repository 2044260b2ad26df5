"""Training a tune network on labelled spectra."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from betatron.errors import InputError
from betatron.files.names import short_name, short_names
from betatron.networks.training import Losses, export, fit, initialise, keras
from betatron.papers.tune_networks.architectures import tune_network
from betatron.papers.tune_networks.datasets import Labelled, digest, read_dataset
from betatron.papers.tune_networks.options import TrainingOptions
from betatron.papers.tune_networks.recordings import read_recording
from betatron.progress import OnProgress
from betatron.reports import Figure, Report, Table, line
from betatron.tune.baselines import baseline_tunes
from betatron.tune.learning.manifests import NetworkManifest, TrainingSource
from betatron.tune.learning.model import TuneModel
from betatron.tune.learning.windows import BIN_WIDTH, operating_windows, to_bins, to_fraction
from betatron.tune.options import LevelScale

VALIDATION_SAMPLES = 1000
# Errors beyond one bin count linearly, so the few ambiguous spectra don't drown the gradient of the rest.
HUBER_DELTA = 0.01
FARTHEST_FROM_WMA = 5.0  # Bins rms. A sound model stays within about two.


@dataclass(frozen=True)
class TrainedNetwork:
    model: TuneModel
    losses: Losses

    def report(self, more: Sequence[Figure | Table] = ()) -> Report:
        manifest, losses = self.model.manifest, self.losses
        curves = {"training": losses.training} | losses.validation
        figure = Figure(
            "Loss",
            "Batches",
            "Mean squared error [window²]",
            [line(name, np.array(losses.batches), np.array(values)) for name, values in curves.items()],
            {"yaxis": {"type": "log", "exponentformat": "power"}},
            "The paper's Figure 10. An estimator's curve takes its tunes on a recording as the labels.",
        )
        facts = {
            "Architecture": f"{manifest.architecture}, {manifest.parameters:,} parameters",
            "Training": "{batches:,} batches, {recipe} recipe, seed {seed}".format_map(manifest.settings),
            "Input": f"100 bins, {'dB' if manifest.scale == 'db' else 'linear'}",
            "Error on held-out training data": f"{manifest.scores['validation_rms']:.2f} bins rms",
        }
        if "wma30_rms" in manifest.scores:
            facts["From WMA30 on the recording"] = f"{manifest.scores['wma30_rms']:.2f} bins rms"
        if ensemble := manifest.ensemble:
            facts["Refiners"] = f"{ensemble.kept} kept, {len(ensemble.dropped)} dropped"
        astray = manifest.scores.get("wma30_rms", 0) > FARTHEST_FROM_WMA
        warning = "On the recording this model is far from WMA30. Don't use it on such data."
        sources = short_names([source.name for source in manifest.lineage])
        return Report(f"{manifest.label} trained on {sources}", facts, [figure, *more], [warning] * astray)


@threadpool_limits.wrap(1, "blas")  # Or its idle threads spin between validations.
def train_network(
    dataset: Path,
    options: TrainingOptions,
    recording: Path | None = None,
    progress: OnProgress = lambda *_: None,
) -> TrainedNetwork:
    """Train on all but a held-out part of a dataset. A `recording` only adds validation curves."""
    described, data = read_dataset(dataset)
    scale = described.scale
    source = TrainingSource(
        role="dataset", name=short_name(dataset), digest=digest(data.windows), settings=described.settings
    )
    rng = np.random.default_rng(options.seed)
    order, held_out = rng.permutation(len(data)), min(VALIDATION_SAMPLES, len(data) // 10)
    validation = {"validation": data[order[:held_out]]}
    if recording:
        validation |= _labelled_by_baselines(recording, scale, options)
    model = tune_network(options.architecture)
    initialise(model, rng)
    size, optimizer, loss = _recipe(options)
    losses = fit(
        model,
        optimizer,
        _as_arrays(data[order[held_out:]]),
        {name: _as_arrays(part) for name, part in validation.items()},
        batches=options.batches,
        batch_size=size,
        seed=options.seed,
        loss=loss,
        progress=progress,
    )
    network = export(model)
    manifest = NetworkManifest(
        label=options.title or options.architecture.replace("ml", "ML#"),
        architecture=options.architecture,
        parameters=network.parameters,
        scale=scale,
        scores={
            f"{name.lower()}_rms": float(to_bins(np.sqrt(curve[-1])))
            for name, curve in losses.validation.items()
        },
        lineage=[source],
        settings=options.model_dump(mode="json", exclude={"dataset", "recording"}),
    )
    return TrainedNetwork(TuneModel(manifest, network), losses)


def _recipe(options: TrainingOptions) -> tuple[int, keras.Optimizer, Callable]:
    """The batch size, the optimiser and the loss."""
    if options.recipe == "paper":
        return 32, keras.optimizers.SGD(0.01), keras.losses.mean_squared_error
    warmup = options.batches // 20
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, options.batches - warmup, warmup_target=3e-3, warmup_steps=warmup
    )
    return 128, keras.optimizers.Adam(rate, epsilon=1e-9), partial(keras.losses.huber, delta=HUBER_DELTA)


def _as_arrays(data: Labelled) -> tuple[np.ndarray, np.ndarray]:
    return data.windows, to_fraction(data.peaks)[:, None]


def _labelled_by_baselines(
    recording: Path, scale: LevelScale, options: TrainingOptions
) -> dict[str, Labelled]:
    spectra = read_recording(recording, options)
    windows, first_tunes = operating_windows(spectra, options.window, scale)
    live = np.flatnonzero(np.isfinite(windows[:, 0]))
    if not len(live):
        raise InputError(f"{recording}: no frame has data")
    rows, inside = live[:: -(-len(live) // VALIDATION_SAMPLES)], spectra.within(options.window)
    return {
        method.upper(): Labelled(windows, (baseline_tunes(method, inside) - first_tunes) / BIN_WIDTH)[rows]
        for method in ("bq", "gp70", "wma30")
    }
