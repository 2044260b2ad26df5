"""The stages of `train refined` that need no TensorFlow."""

from pathlib import Path

import numpy as np

from betatron.jobs.kind import WORK, Step
from betatron.jobs.kinds.tune_paper import RefinedParams
from betatron.papers.tune_networks.datasets import digest
from betatron.papers.tune_networks.recordings import unlabelled_windows
from betatron.papers.tune_networks.simgan.files import RefiningFiles
from betatron.papers.tune_networks.simgan.refiners import kept_refiners
from betatron.tune.learning.manifests import SpectraManifest, TrainingSource

REAL_WINDOWS = 20_000


def real_windows(params: RefinedParams, step: Step) -> None:
    paths = [Path(recording) for recording in params.recording]
    shares = unlabelled_windows(paths, params, REAL_WINDOWS, np.random.default_rng(step.seed))
    sources = [
        TrainingSource(role="recording", name=path.name, digest=digest(share))
        for path, share in zip(paths, shares, strict=True)
    ]
    RefiningFiles(step.out, step.earlier, WORK).save_real(np.concatenate(shares), sources)


def dataset(params: RefinedParams, step: Step) -> None:
    files, folder = RefiningFiles(step.out, step.earlier, WORK), step.out / params.dataset_folder
    refined = files.refined(kept_refiners(files.refinements(params.refiners)))
    refined.save(folder, 0)
    settings = params.model_dump(mode="json", exclude={"recording"})
    SpectraManifest(samples=len(refined), shards=1, scale="db", settings=settings).write(folder)
