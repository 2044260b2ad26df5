from betatron.examples import CONTENTS, write_examples
from betatron.jobs.kind import Step
from betatron.jobs.kinds.example import ExampleParams, ExampleSummary


def simulate(params: ExampleParams, step: Step) -> None:
    write_examples(step.out, params.seed)
    ExampleSummary(contents=CONTENTS).write(step.out)
