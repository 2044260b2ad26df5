from betatron.jobs.kind import Step
from betatron.jobs.kinds.magnets import ChangesParams, MagnetsParams
from betatron.optics.changes.compare import find_changes
from betatron.optics.magnet_errors import find_magnet_errors


def fit(params: MagnetsParams, step: Step) -> None:
    options = params.model_dump(exclude={"model", "measurement"})
    find_magnet_errors(params.model, params.measurement, **options).write_into(step.out)


def compare(params: ChangesParams, step: Step) -> None:
    options = params.model_dump(exclude={"model", "before", "after"})
    find_changes(params.model, params.before, params.after, **options).write_into(step.out)
