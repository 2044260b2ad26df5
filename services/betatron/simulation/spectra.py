"""The stages of `simulate spectra` and `simulate beam`."""

import numpy as np

from betatron.jobs.kind import Step
from betatron.jobs.kinds.tune_paper import BeamParams, SpectraParams
from betatron.papers.tune_networks import second_order
from betatron.papers.tune_networks.datasets import Labelled
from betatron.papers.tune_networks.options import SHARD_SAMPLES
from betatron.tune.learning.manifests import BeamManifest, SpectraManifest
from betatron.tune.options import LHC_WINDOW

FILL_NAME = "fill{}.npy"


def shard(params: SpectraParams, step: Step) -> None:
    count = min(SHARD_SAMPLES, params.samples - step.index * SHARD_SAMPLES)
    rng = np.random.default_rng(step.seed)
    if params.simulator == "beam":
        from betatron.papers.tune_networks.fills import labelled_windows

        spectra = labelled_windows(count, rng, params.harmonics)
    else:
        drawn = second_order.simulate(
            count, rng, harmonics=params.harmonics, noise=params.noise, smooth_all=params.smooth_all
        )
        spectra = Labelled(drawn.levels, drawn.peaks)
    spectra.save(step.out, step.index)


def describe_spectra(params: SpectraParams, step: Step) -> None:
    SpectraManifest(
        samples=params.samples,
        shards=params.shards,
        scale="db" if params.simulator == "beam" else "linear",
        settings=params.model_dump(),
    ).write(step.out)


def fill(params: BeamParams, step: Step) -> None:
    from betatron.papers.tune_networks.fills import write_fill

    write_fill(params, step.out / FILL_NAME.format(step.index), step.seed)


def describe_fills(params: BeamParams, step: Step) -> None:
    names = [FILL_NAME.format(number) for number in range(params.fills)]
    BeamManifest(recordings=names, window=LHC_WINDOW, settings=params.model_dump()).write(step.out)
