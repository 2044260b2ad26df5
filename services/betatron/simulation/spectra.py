from betatron.jobs.kind import Step
from betatron.jobs.kinds.tune_paper import BeamParams, SpectraParams
from betatron.tune.paper.datasets import draw_spectra, fill_name, scale_of, write_fill
from betatron.tune.paper.manifests import BeamManifest, SpectraManifest
from betatron.tune.paper.options import SHARD_SAMPLES
from betatron.tune.scenarios import WINDOW


def shard(params: SpectraParams, step: Step) -> None:
    count = min(SHARD_SAMPLES, params.samples - step.index * SHARD_SAMPLES)
    draw_spectra(params, count, step.seed).save(step.out, step.index)


def describe_spectra(params: SpectraParams, step: Step) -> None:
    SpectraManifest(
        samples=params.samples, shards=params.shards, scale=scale_of(params), settings=params.model_dump()
    ).write(step.out)


def fill(params: BeamParams, step: Step) -> None:
    write_fill(params, step.out / fill_name(step.index), step.seed)


def describe_fills(params: BeamParams, step: Step) -> None:
    names = [fill_name(number) for number in range(params.fills)]
    BeamManifest(recordings=names, window=WINDOW, settings=params.model_dump()).write(step.out)
