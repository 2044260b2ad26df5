from betatron.jobs.kind import WORK, Step
from betatron.jobs.kinds.kicks import KicksParams
from betatron.kicks.single.kick import Kick
from betatron.kicks.sources import analyse_each


def analyse(params: KicksParams, step: Step) -> None:
    (step.out / WORK).mkdir()
    for number, kicks in analyse_each(params.file, step.index, step.count):
        for bunch, kick in enumerate(kicks):
            kick.save(step.out / WORK / f"{number:06}-{bunch:05}.npz")


def combine(params: KicksParams, step: Step) -> None:
    from betatron.optics.kick_optics import combine_kicks  # The first stage needs no optics.

    kicks = [Kick.load(path) for path in sorted((step.earlier(WORK) / WORK).glob("*.npz"))]
    combine_kicks(kicks, params.model, params).write_into(step.out)
