"""Tables and figures of how well a trained model does on samples that it hasn't seen."""

from collections.abc import Sequence

import numpy as np

from betatron.optics.learning.manifest import Score
from betatron.papers.magnet_regression.evaluation import Trained
from betatron.papers.magnet_regression.scores import ALL, combined, magnet_groups
from betatron.reports import Figure, Report, Table, line, points

POINTS_SHOWN = 2000


def evaluation_report(tested: Trained, scores: Sequence[Score], subject: str) -> Report:
    """`subject` ends the title: it names the data, as in "trained on machines"."""
    manifest = tested.model.manifest
    facts = {
        "Training samples": f"{manifest.training_samples:,}",
        "Test samples": f"{len(tested.true):,}",
        "R²": f"{scores[0].r2:.3f}",
        "MAE": f"{scores[0].mae:.3g}",
    }
    figures = error_figures(tested) if manifest.predicts == "magnets" else feature_figures(tested)
    title = f"{manifest.method.capitalize()} model of {manifest.predicts}, {subject}"
    return Report(title, facts, [score_table(scores), *figures])


def score_table(scores: Sequence[Score], title: str = "Scores", tab: str = "") -> Table:
    columns = ["Group", "Values", "R²", "MAE", "Bias", "rms true", "rms predicted", "rms residual"]
    caption = f"Magnets' errors are relative, but for “{ALL}”. Bias is the slope of true − predicted on true."
    return Table(title, columns, [list(score.model_dump().values()) for score in scores], caption, tab=tab)


def error_figures(trained: Trained) -> list[Figure]:
    figures = []
    for group, columns in magnet_groups(trained.model.targets).items():
        rows = max(1, POINTS_SHOWN // len(columns))
        true, predicted = (
            1e4 * combined(v[:rows], columns).ravel() for v in (trained.true, trained.predicted)
        )
        ends = [true.min(), true.max()]
        traces = [points("test samples", true, predicted, marker={"size": 3}), line("exact", ends, ends)]
        figures.append(
            Figure("Predicted errors", f"True {group} [10⁻⁴]", "Predicted [10⁻⁴]", traces, tab=group)
        )
    return figures


def feature_figures(trained: Trained) -> list[Figure]:
    """Figures of the features of the first machine in the test set."""
    figures, targets = [], trained.model.targets
    title = f"Rebuilt {trained.model.manifest.predicts}"
    for (beam, kind), columns in targets.groupby(["BEAM", "KIND"], sort=False).indices.items():
        bpm, names = np.arange(len(columns)), targets["NAME"].iloc[columns].tolist()
        traces = [
            line("true", bpm, trained.true[0, columns]),
            points("rebuilt", bpm, trained.predicted[0, columns], labels=names),
        ]
        tab = f"Beam {beam + 1} {kind}"
        figures.append(Figure(title, f"BPM ({tab})", "Deviation from the nominal", traces, tab=tab))
    return figures


def histogram(name: str, values: np.ndarray) -> dict[str, object]:
    return {"type": "histogram", "name": name, "x": values[np.isfinite(values)], "opacity": 0.7, "nbinsx": 40}
