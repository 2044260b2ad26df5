"""The corrections' part of the summary, the warnings and the report."""

from collections.abc import Iterator

import numpy as np

from betatron.arrays import rms
from betatron.optics.correction.beating import beta_beating, helps, likeliest_suspects
from betatron.optics.correction.changes import Correction
from betatron.optics.correction.correctors import default_correctors
from betatron.optics.fit.found_errors import Estimate
from betatron.optics.lattice import lhc
from betatron.optics.observations.measured_machine import MeasuredMachine
from betatron.optics.observations.observable import PLANES
from betatron.optics.output.correction_summary import CorrectionSummary
from betatron.reports import Table

_LISTED = 20
# Smaller ones than these aren't worth a warning: a tune shift, and a rise of one plane's rms beating.
_TUNE_SHIFT, _RISE = 1e-3, 2e-3


def compare_corrections(estimate: Estimate, correction: Correction | None) -> list[CorrectionSummary]:
    if correction is None:
        return []
    named = {"main": correction, "local": correction.local, "unrestricted": correction.unrestricted}
    return [
        CorrectionSummary(
            name=name,
            circuits=len(one.circuits),
            beta_beating=rms(
                np.hypot(beta_beating(one.rings, one.optics), estimate.unseen_beating(one.rings))
            ),
            tune_shift=_tune_shift(estimate, one),
        )
        for name, one in named.items()
        if one
    ]


def correction_warnings(
    problem: MeasuredMachine, estimate: Estimate, correction: Correction | None
) -> Iterator[str]:
    """What to know before using the correction's files."""
    if correction is None:
        if not default_correctors(problem, estimate.optics):
            yield "There is no correction, because no magnet is known to be fit for it: give `circuits`."
        return
    circuits, rings = correction.circuits, problem.rings
    if not circuits:
        yield "Only the coupling is corrected, as no magnet is known to be fit for beta: give `circuits`."
        return
    if not helps(correction, estimate):
        yield (
            "The correction does next to nothing: its circuits can't lower the beating within their limits. "
            "Unless `hold_tunes` is off, two for each beam go to holding the tunes."
        )
    if circuits.are_magnets:
        yield "The correction changes each quadrupole by itself. If some share a supply, give `circuits`."
    elif len(rings) == 1 and lhc.beam_number(rings[0]):
        for name in list(filter(lhc.is_shared, circuits.names))[:1]:
            yield f"The correction uses {name}, which also acts on the beam that wasn't measured."
    if foreign := correction.foreign_names:
        yield f"The correction is only a table, because MAD-X doesn't take names like {foreign[0][:60]}."
    free = circuits.confined_to([~lhc.reserved(ring) for ring in rings])
    if reserved := [name for name in circuits.names if name not in free.column_of]:
        yield f"The correction uses {', '.join(reserved)}, which the LHC's operation rules out here."
    if (shift := _tune_shift(estimate, correction)) > _TUNE_SHIFT:
        yield f"The correction moves a tune by {shift:.4f}."
    before, after = (beta_beating(rings, optics) for optics in (estimate.optics, correction.optics))
    for beam, plane in np.argwhere(after > before + _RISE):
        where = f"{problem.beams[beam].name} {PLANES[plane]}"
        rise = f"from {before[beam, plane]:.1%} to {after[beam, plane]:.1%}"
        yield f"{where}: the correction lowers the beating overall, but raises it here {rise}."


def correction_tables(
    estimate: Estimate, correction: Correction | None, compared: list[CorrectionSummary]
) -> list[Table]:
    if correction is None or not correction.circuits:
        return []
    caption = f"At their limit: {', '.join(correction.at_limit)}." if correction.at_limit else ""
    tables = [_changes("Largest corrections", correction, _LISTED, caption)]
    if local := correction.local:
        faults = ", ".join(one.name for one in likeliest_suspects(estimate))
        caption = (
            f"It undoes {faults}. Use correction/local.tfs in place of the main correction, not with it."
        )
        tables.append(_changes("Local correction", local, len(local.circuits), caption))
    if len(compared) > 1:
        rows = [[one.name, one.circuits, 100 * one.beta_beating, one.tune_shift] for one in compared]
        titles = ["Correction", "Circuits", "β-beating left [%]", "Largest tune shift"]
        tables.append(Table("Corrections compared", titles, rows))
    return tables


def _changes(title: str, correction: Correction, count: int, caption: str) -> Table:
    names, changes, used = correction.circuits.names, correction.changes, correction.used
    rows = [[names[one], changes[one], used[one]] for one in np.argsort(-used, kind="stable")[:count]]
    titles = ["Magnet", "Δk1l [1/m]"] if correction.circuits.are_magnets else ["Circuit", "Change [1/m²]"]
    return Table(title, [*titles, "Fraction of its limit"], rows, caption)


def _tune_shift(estimate: Estimate, correction: Correction) -> float:
    beams = zip(estimate.optics, correction.optics, strict=True)
    return float(max(np.abs(after.tunes - before.tunes).max() for before, after in beams))
