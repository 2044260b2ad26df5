"""Models that learn from simulated optics, and the study that trains and judges them all."""

from typing import Annotated, Any

from pydantic import Field

from betatron.jobs.kind import Input, Kind, Params, Stage
from betatron.jobs.kinds.optics_data import ERROR_MODELS, Models, Seed, SimulateOpticsParams
from betatron.optics.learning.manifest import FeatureSet, ModelManifest, RebuiltSummary, TargetSet
from betatron.optics.simulation.manifest import DEFAULT_ERROR_MODEL
from betatron.papers.magnet_regression.study import plan
from betatron.papers.magnet_regression.summaries import EvaluationSummary, StudySummary

DatasetInput = Annotated[str, Input(), Field(description="What `simulate optics` made.")]
TrainedModel = Annotated[str, Input(), Field(description="What `train ridge` or `train autoencoder` made.")]


class TrainRidgeParams(Params):
    """Train bagged ridge regressions on 80% of an optics dataset, and score them on the rest."""

    dataset: DatasetInput
    features: FeatureSet = Field("all", description="All: phases, dispersion and beta at the IPs.")
    targets: TargetSet = Field("magnets", description="Beta at the IPs and dispersion come from phases only.")
    alpha: float = Field(1e-3, gt=0, description="The weight of the ridge penalty.")
    estimators: int = Field(10, ge=1, le=30, description="One means a plain ridge on all training samples.")
    fraction: float = Field(0.8, gt=0, le=1, description="Of the training samples, drawn for each estimator.")
    seed: Seed = 0


class TrainAutoencoderParams(Params):
    """Train an autoencoder that takes the noise off phase advances, and fills in the missing ones."""

    dataset: DatasetInput
    width: int = Field(512, ge=1, le=4096, description="Units in each of the four hidden layers.")
    epochs: int = Field(4, ge=1, le=1000, description="Passes of Adam over the samples.")
    seed: Seed = 0


class EvaluateOpticsParams(Params):
    """Score a trained optics model on another dataset, such as one from MAD-X with orbit bumps."""

    method: TrainedModel
    dataset: DatasetInput


class RebuildParams(Params):
    """Rebuild beta at the IPs, dispersion or denoised phases from measured phases, with a trained model."""

    method: TrainedModel
    measurement: Annotated[list[str], Input()] = Field(
        min_length=1, max_length=2, description="An omc3 or GetLLM folder, per beam."
    )


class StudyMagnetsParams(Params):
    """Repeat the magnet-error paper on a lattice: simulate, train every model, and compare the figures."""

    model: Models
    samples: int = Field(80_000, ge=200, le=2_000_000, description="Machines for each error model.")
    errors: Annotated[list[str], ERROR_MODELS] = Field(
        [DEFAULT_ERROR_MODEL],
        min_length=1,
        max_length=4,
        description="Error models, a column of the table each. The first also gets the scans.",
    )
    seed: Seed = 0

    def simulation(self, number: int) -> SimulateOpticsParams:
        errors = self.errors[number]
        return SimulateOpticsParams(model=self.model, samples=self.samples, seed=self.seed, errors=errors)

    @property
    def runs(self) -> list[tuple[int, str, dict[str, Any]]]:
        return plan.runs(self.samples, len(self.errors))


def _study_stages(params: StudyMagnetsParams) -> list[Stage]:
    datasets, steps = len(params.errors), params.simulation(0).steps
    return [
        Stage("prepare", "madx", "betatron.simulation.optics:prepare_study", datasets),
        Stage("simulate", "madx", "betatron.simulation.optics:simulate_study", datasets * steps, True),
        Stage("describe", "madx", "betatron.simulation.optics:describe_study", datasets),
        Stage("train", "training", "betatron.training.optics:study_run", len(params.runs)),
        Stage("report", "evaluation", "betatron.evaluation.optics:report_study"),
    ]


TRAIN_RIDGE = Kind(
    "train.ridge",
    TrainRidgeParams,
    ModelManifest,
    lambda _: [Stage("train", "training", "betatron.training.optics:ridge")],
    example="--dataset machines --out ridge",
    product="model",
)

TRAIN_AUTOENCODER = Kind(
    "train.autoencoder",
    TrainAutoencoderParams,
    ModelManifest,
    lambda _: [Stage("train", "training", "betatron.training.optics:autoencoder")],
    example="--dataset machines --out autoencoder",
    product="model",
)

EVALUATE_OPTICS = Kind(
    "evaluate.optics",
    EvaluateOpticsParams,
    EvaluationSummary,
    lambda _: [Stage("evaluate", "evaluation", "betatron.evaluation.optics:evaluate")],
    example="--method ridge --dataset machines --out ridge-scores",
)

REBUILD = Kind(
    "rebuild",
    RebuildParams,
    RebuiltSummary,
    lambda _: [Stage("rebuild", "inference", "betatron.inference.rebuild:rebuild")],
    example="--method autoencoder --measurement example/b1 --measurement example/b2 --out denoised",
)

STUDY_MAGNETS = Kind(
    "study.magnets",
    StudyMagnetsParams,
    StudySummary,
    _study_stages,
    example="--model collider --samples 4000 --out magnet-study",
)
