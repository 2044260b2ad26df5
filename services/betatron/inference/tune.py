from betatron.jobs.kind import Step
from betatron.jobs.kinds.tune import TuneParams
from betatron.tune.estimate import estimate_tune


def estimate(params: TuneParams, step: Step) -> None:
    options = params.model_dump(exclude={"file", "more_files"})
    estimate_tune([params.file, *params.more_files], progress=step.progress, **options).write_into(step.out)
