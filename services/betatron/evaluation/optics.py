from functools import partial
from pathlib import Path

from betatron.files.names import short_name
from betatron.jobs.kind import Step
from betatron.jobs.kinds.optics_models import EvaluateOpticsParams, StudyMagnetsParams
from betatron.manifest import write_summary
from betatron.optics.learning.model import load_model
from betatron.optics.simulation.dataset import Dataset
from betatron.papers.magnet_regression.evaluation import apply_to, unseen_rows
from betatron.papers.magnet_regression.report import evaluation_report
from betatron.papers.magnet_regression.study.plan import dataset_path, model_path
from betatron.papers.magnet_regression.summaries import EvaluationSummary


def evaluate(params: EvaluateOpticsParams, step: Step) -> None:
    model, dataset = load_model(params.method), Dataset(Path(params.dataset))
    tested = apply_to(model, dataset, unseen_rows(model, dataset))
    summary = EvaluationSummary(samples=len(tested.true), scores=tested.scores())
    write_summary(step.out, summary)
    subject = f"{short_name(params.method)} tested on {short_name(params.dataset)}"
    evaluation_report(tested, summary.scores, subject).write(step.out)


def report_study(params: StudyMagnetsParams, step: Step) -> None:
    # The study simulates machines, and `evaluate` is spared the import of the compiler.
    from betatron.papers.magnet_regression.study.figures import StudyFigures
    from betatron.papers.magnet_regression.study.results import write_study

    job = step.earlier("")

    def folder(number: int, run: str) -> Path:
        return job / model_path(number, run)

    outcomes = [
        StudyFigures(Path(errors).stem, Dataset(job / dataset_path(number)), partial(folder, number))
        for number, errors in enumerate(params.errors)
    ]
    write_study(outcomes, params.model, step.out)
