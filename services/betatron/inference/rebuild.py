from betatron.files.names import short_name, short_names
from betatron.files.tfs import write_table
from betatron.jobs.kind import Step
from betatron.jobs.kinds.optics_models import RebuildParams
from betatron.manifest import write_summary
from betatron.optics.learning.rebuild import rebuild_optics, rebuilt_report
from betatron.optics.observations.measurement import Measurement


def rebuild(params: RebuildParams, step: Step) -> None:
    table, summary = rebuild_optics(
        params.method, [Measurement.load(folder) for folder in params.measurement]
    )
    write_table(step.out / "rebuilt.tfs", table)
    write_summary(step.out, summary)
    title = f"Optics of {short_names(params.measurement)} rebuilt by {short_name(params.method)}"
    rebuilt_report(table, title).write(step.out)
