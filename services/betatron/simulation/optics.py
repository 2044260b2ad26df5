from pathlib import Path

from betatron.jobs.kind import Step
from betatron.jobs.kinds.optics_data import RegisterLatticeParams, SimulateOpticsParams
from betatron.jobs.kinds.optics_models import StudyMagnetsParams
from betatron.optics.lattice.registered import register_lattice
from betatron.optics.simulation.building import NOTES, PREPARED, Draft, prepare_dataset
from betatron.papers.magnet_regression.study.plan import dataset_path


def register(params: RegisterLatticeParams, step: Step) -> None:
    register_lattice(params.model, step.out, Path(params.files) if params.files else None)


def prepare(params: SimulateOpticsParams, step: Step, inside: str = "") -> None:
    prepare_dataset(
        params.model, params.errors, params.samples, params.seed, params.engine, step.out / inside
    )


def simulate(params: SimulateOpticsParams, step: Step, inside: str = "") -> None:
    draft, index = _draft(step, inside, PREPARED), step.index % params.steps
    # The check goes first: it is the longest step.
    if index < params.checks:
        draft.check(params.model, step.out / inside)
    else:
        draft.simulate(params.model, index - params.checks, step.out / inside, step.progress)


def describe(params: SimulateOpticsParams, step: Step, inside: str = "") -> None:
    (step.out / inside).mkdir(parents=True, exist_ok=True)
    _draft(step, inside, (NOTES,)).describe().write(step.out / inside)


def prepare_study(params: StudyMagnetsParams, step: Step) -> None:
    prepare(params.simulation(step.index), step, dataset_path(step.index))


def simulate_study(params: StudyMagnetsParams, step: Step) -> None:
    number = step.index // params.simulation(0).steps
    simulate(params.simulation(number), step, dataset_path(number))


def describe_study(params: StudyMagnetsParams, step: Step) -> None:
    describe(params.simulation(step.index), step, dataset_path(step.index))


def _draft(step: Step, inside: str, needed: tuple[str, ...]) -> Draft:
    *_, job = (step.earlier(Path(inside, path).as_posix()) for path in needed)
    return Draft(job / inside)
