from pathlib import Path
from typing import Any

from betatron.files.names import short_name
from betatron.jobs.kind import Step
from betatron.jobs.kinds.optics_models import StudyMagnetsParams, TrainAutoencoderParams, TrainRidgeParams
from betatron.optics.simulation.dataset import Dataset
from betatron.optics.simulation.features import BETAS
from betatron.papers.magnet_regression.beating import training_report
from betatron.papers.magnet_regression.evaluation import Trained
from betatron.papers.magnet_regression.study import plan
from betatron.papers.magnet_regression.training import RidgeSettings, train_ridge


def ridge(params: TrainRidgeParams, step: Step) -> None:
    settings = RidgeSettings(**params.model_dump(exclude={"dataset"}))
    _write(train_ridge(Dataset(Path(params.dataset)), settings, step.progress), params.dataset, step.out)


def autoencoder(params: TrainAutoencoderParams, step: Step) -> None:
    trained = _autoencoder(Dataset(Path(params.dataset)), step, **params.model_dump(exclude={"dataset"}))
    _write(trained, params.dataset, step.out)


def study_run(params: StudyMagnetsParams, step: Step) -> None:
    number, run, settings = params.runs[step.index]
    dataset = Dataset(step.earlier(plan.dataset_path(number)) / plan.dataset_path(number))
    if run == plan.AUTOENCODER:
        trained = _autoencoder(dataset, step, seed=params.seed)
    elif run == "beta" and not dataset.features["KIND"].isin(BETAS).any():
        return
    else:
        trained = train_ridge(dataset, RidgeSettings(**settings, seed=params.seed), step.progress)
    trained.model.save(step.out / plan.model_path(number, run))


def _autoencoder(dataset: Dataset, step: Step, **settings: Any) -> Trained:
    # TensorFlow takes seconds to import, and the ridge doesn't need it.
    from betatron.papers.magnet_regression.autoencoder_training import train_autoencoder

    return train_autoencoder(dataset, progress=step.progress, **settings)


def _write(trained: Trained, dataset: str, folder: Path) -> None:
    trained.model.save(folder)
    training_report(trained, short_name(dataset)).write(folder)
