"""What the report of a refined model shows about its refiners."""

import numpy as np

from betatron.papers.tune_networks.options import RefiningOptions
from betatron.papers.tune_networks.simgan.refiners import MAX_SHIFT, MOST_LOST, Refinement, probe_spectra
from betatron.reports import Figure, Table, line, points
from betatron.tune.learning.manifests import RefinerEnsemble
from betatron.tune.learning.windows import BINS

SHOWN = 4
LOSSES = ("Realism (Eq. 5)", "Regularisation (Eq. 6)", "Discriminator (Eq. 4)")


def refiner_sections(
    refinements: list[Refinement],
    start_losses: list[np.ndarray],
    real: np.ndarray,
    ensemble: RefinerEnsemble,
    options: RefiningOptions,
) -> list[Figure | Table]:
    kept = [number for number, each in enumerate(refinements) if not each.fault]
    shown = np.sort(np.random.default_rng(0).permutation(kept)[:SHOWN])
    bins = np.arange(BINS)
    sections: list[Figure | Table] = [
        Figure(
            "Refined spectra",
            "Bin",
            "Level",
            [line("simulated", bins, simulated, line={"width": 3})]
            + [line(f"refiner {number}", bins, refinements[number].probes[probe]) for number in shown],
            caption="The paper's Figure 13: one simulated spectrum through refiners chosen at random.",
            tab=f"Spectrum {probe + 1}",
        )
        for probe, simulated in enumerate(probe_spectra(options)[:SHOWN])
    ]
    recorded = [line(f"window {n + 1}", bins, row.astype(np.float32)) for n, row in enumerate(real[:2])]
    sections.append(Figure("Refined spectra", "Bin", "Level", recorded, tab="From the recordings"))
    curves = {f"start {number}": losses for number, losses in enumerate(start_losses[:8])}
    curves = curves or {f"refiner {number}": refinements[number].losses for number in shown}
    for column, name in enumerate(LOSSES, start=1):
        traces = [line(label, losses[:, 0], losses[:, column]) for label, losses in curves.items()]
        sections.append(Figure("SimGAN losses", "Steps", "Loss", traces, tab=name))
    return [*sections, _screening(refinements), _table(refinements, ensemble)]


def _screening(refinements: list[Refinement]) -> Figure:
    traces = []
    for fault in (None, "moved the peak", "collapsed"):
        if group := {n: each for n, each in enumerate(refinements) if each.fault == fault}:
            shift, lost = np.transpose([(each.shift, each.lost) for each in group.values()])
            traces.append(points(fault or "kept", shift, lost, labels=[f"refiner {n}" for n in group]))
    caption = f"A refiner may move the peaks by {MAX_SHIFT:g} bin, and lose {MOST_LOST:.0%} of them."
    return Figure("Screening", "Mean shift [bins]", "Share of peaks lost", traces, caption=caption)


def _table(refinements: list[Refinement], ensemble: RefinerEnsemble) -> Table:
    rows = [
        [number, each.fault or "kept", each.weight, each.shift, each.lost, *each.losses[-1, 1:]]
        for number, each in enumerate(refinements)
    ]
    rows.sort(key=lambda row: row[1] == "kept")
    columns = ["Refiner", "Verdict", "λ", "Shift [bins]", "Lost", *LOSSES]
    return Table("Refiners", columns, rows, f"{ensemble.kept} of {len(rows)} were kept.")
