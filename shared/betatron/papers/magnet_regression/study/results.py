"""From a study's datasets and trained models to its table and its report."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from betatron.arrays import rms
from betatron.files.names import short_names
from betatron.manifest import write_summary
from betatron.papers.magnet_regression.beating import beating_figures
from betatron.papers.magnet_regression.report import error_figures, feature_figures, histogram, score_table
from betatron.papers.magnet_regression.scores import ALL, ARCS, TRIPLETS
from betatron.papers.magnet_regression.study import plan
from betatron.papers.magnet_regression.study.equivalence import (
    Equivalence,
    sextupole_equivalence,
    triplet_shifts,
)
from betatron.papers.magnet_regression.study.figures import StudyFigures
from betatron.papers.magnet_regression.summaries import PaperFigure, StudySummary
from betatron.reports import Figure, Report, Table, line

# From the paper's text; the unstable draws are from its first author's job files.
PAPER = {
    "Unstable draws, %": 2,
    "Bias, triplet magnet, %": 16,
    "Bias, Q1+Q3, %": 8,
    "Bias, Q2A+Q2B, %": 2,
    "Bias, arc quadrupole, %": 30,
    "Bias, triplet magnet, without noise, %": 12,
    "Bias, arc quadrupole, without noise, %": 1,
    "β-beating rebuilt to, mean rms, %": 1,
    "β-beating rebuilt to, without noise, mean rms, %": 0.5,
    "Phase error after the autoencoder, 10⁻³ × 2π": 0.8,
    "β at the IPs rebuilt to, %": 1,
    "Dispersion rebuilt to, % of its value": 7,
}


def write_study(outcomes: Sequence[StudyFigures], models: Sequence[str | Path], out: Path) -> StudySummary:
    """Write `summary.json`, `table.md` and the report."""
    first, columns = outcomes[0], [outcome.row_values() for outcome in outcomes]
    ring = first.validation.engine.ensemble.rings[0]
    equivalence, shifts = (
        sextupole_equivalence(ring, models),
        triplet_shifts(ring, first.dataset.manifest.seed),
    )
    columns[0] |= first.with_missing_phases()
    figures = [*error_figures(first.tested("ridge")), *beating_figures(first.beating), *_scans(first)]
    for run in ("beta", "dispersion", plan.AUTOENCODER):
        figures += feature_figures(first.tested(run)) if first.folder(run).exists() else []
    if equivalence:
        left = rms(equivalence.from_offset - equivalence.from_gradient) / rms(equivalence.from_offset)
        columns[0]["A sextupole offset's β-beating that a quadrupole can't match, %"] = 100 * left
        figures.append(_equivalence_figure(equivalence))
    if shifts:
        names = "gradient errors", "gradient errors and 6 mm shifts"
        traces = [histogram(name, 100 * sizes) for name, sizes in zip(names, shifts, strict=True)]
        figures.append(
            Figure("β-beating from the triplets", "rms [%]", "Machines", traces, {"barmode": "overlay"})
        )
        for name, sizes in zip(names, shifts, strict=True):
            columns[0][f"β-beating from the triplets' {name}, mean rms, %"] = 100 * np.mean(sizes)

    rows = [
        PaperFigure(quantity=name, paper=PAPER.get(name), ours=[column.get(name) for column in columns])
        for name in columns[0]
    ]
    summary = StudySummary(
        samples=len(first.dataset), error_models=[one.name for one in outcomes], table=rows
    )
    heading = ["Quantity", "Paper (LHC)", *summary.error_models]
    cells = [[row.quantity, row.paper, *row.ours] for row in rows]
    scores = [score_table(one.manifest("ridge").scores, "Bagged ridge", one.name) for one in outcomes]
    table = Table("The paper beside ours", heading, cells, "Simulated machines.")
    facts = {"Samples": f"{summary.samples:,}", "Features": f"{first.dataset.manifest.features:,}"}
    title = f"Magnet errors of {short_names(models)} by supervised learning"
    Report(title, facts, [table, *scores, *figures]).write(out)
    write_summary(out, summary)
    (out / "table.md").write_text(_markdown(heading, rows), "utf-8")
    return summary


def _scans(outcome: StudyFigures) -> list[Figure]:
    sizes = [plan.size_run(fraction) for fraction in plan.SIZE_FRACTIONS]
    measured = outcome.dataset.manifest.error_model.measured
    scans: dict[str, tuple[str, list[str], list[float]]] = {
        "Learning curve": (
            "Training samples",
            sizes,
            [outcome.manifest(run).training_samples for run in sizes],
        ),
        "Phase noise, with phases only": (
            "Noise at the reference β [2π]",
            [plan.phase_noise_run(factor) for factor in plan.PHASE_NOISE_FACTORS],
            [measured.phase_noise * factor for factor in plan.PHASE_NOISE_FACTORS],
        ),
        "Dispersion noise": (
            "Scale of the noise [√m]",
            [plan.dispersion_noise_run(factor) for factor in plan.DISPERSION_NOISE_FACTORS],
            [measured.dispersion_noise * factor for factor in plan.DISPERSION_NOISE_FACTORS],
        ),
    }
    figures = []
    for title, (axis, runs, values) in scans.items():
        for field, label, groups in (("r2", "R²", (ALL, TRIPLETS, ARCS)), ("mae", "MAE [1/m]", (ALL,))):
            scores = {group: [outcome.score(run, group) for run in runs] for group in groups}
            traces = [
                line(group, values, [getattr(score, field) for score in found], mode="lines+markers")
                for group, found in scores.items()
                if all(found)
            ]
            figures.append(Figure(title, axis, label, traces, tab=label))
    return figures


def _equivalence_figure(found: Equivalence) -> Figure:
    horizontal = slice(int(np.argmin(np.diff(found.s))) + 1)
    curves = {
        f"{found.sextupole} moved by 1 mm": found.from_offset,
        f"{found.quadrupole} off by {1e4 * found.error:.1f} × 10⁻⁴": found.from_gradient,
    }
    traces = [line(name, found.s[horizontal], 100 * values[horizontal]) for name, values in curves.items()]
    return Figure("A sextupole's offset as a quadrupole's error", "s [m]", "Δβx/βx [%]", traces)


def _markdown(heading: list[str], rows: Sequence[PaperFigure]) -> str:
    def text(value: float | None) -> str:
        return "" if value is None else f"{value:.2g}" if abs(value) < 10 else f"{value:.0f}"

    lines = [heading, ["---", *["---:"] * (len(heading) - 1)]]
    lines += [[row.quantity, *map(text, (row.paper, *row.ours))] for row in rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
