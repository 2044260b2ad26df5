from betatron.jobs.kind import Step
from betatron.jobs.kinds.tune import TuneParams
from betatron.tune.estimate import estimate_tune


def estimate(params: TuneParams, step: Step) -> None:
    estimate_tune(progress=step.progress, **params.model_dump()).write_into(step.out)
