from betatron.jobs.kind import Step
from betatron.jobs.kinds.magnets import MagnetsParams
from betatron.optics.magnet_errors import find_magnet_errors


def fit(params: MagnetsParams, step: Step) -> None:
    options = params.model_dump(exclude={"model", "measurement"})
    find_magnet_errors(params.model, params.measurement, **options).write_into(step.out)
