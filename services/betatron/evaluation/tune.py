from pathlib import Path

from betatron.jobs.kind import Step
from betatron.jobs.kinds.tune_paper import ComparisonParams
from betatron.manifest import write_summary
from betatron.papers.tune_networks.compare import compare_on_recordings, compare_on_simulator
from betatron.papers.tune_networks.comparison_report import comparison_report
from betatron.tune.learning.model import TuneModel


def compare(params: ComparisonParams, step: Step) -> None:
    models = [TuneModel.load(folder) for folder in params.model]
    if params.recording:
        recordings, truths = ([Path(file) for file in files] for files in (params.recording, params.truth))
        comparison = compare_on_recordings(models, recordings, truths, params)
    else:
        comparison = compare_on_simulator(models, params)
    write_summary(step.out, comparison.summary)
    comparison_report(comparison, params).write(step.out)
