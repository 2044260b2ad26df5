"""The coupling's part of a magnet job's summary, warnings and report."""

from collections.abc import Iterator, Sequence

import numpy as np

from betatron.optics.correction.changes import Correction
from betatron.optics.fit.findings.coupling import f1001_rms
from betatron.optics.fit.findings.verdicts import BeamCoupling
from betatron.optics.fit.found_errors import Estimate
from betatron.optics.linear.resonances import DIFFERENCE, SUM, closest_approach, driving_term
from betatron.optics.linear.twiss import Optics
from betatron.optics.observations.measured_machine import MeasuredBeam, MeasuredMachine
from betatron.optics.output.rounds import Round
from betatron.optics.output.summary import MagnetsSummary
from betatron.reports import Figure, Table, line, points

_LISTED = 20


def coupling_of_beams(estimate: Estimate, rounds: Sequence[Round]) -> list[BeamCoupling]:
    """The real machine keeps the error of the fitted C⁻, so that adds to what is left, in both directions."""
    found = {one.beam: one for one in estimate.coupling.beams} if estimate.coupling else {}
    for beam, after in _corrected(rounds):
        if one := found.get(beam.place):
            left = float(np.hypot(abs(closest_approach(after, beam.ring.s)), 2**0.5 * one.c_minus_sigma))
            figures = {"c_minus_corrected": left, "f1001_corrected": f1001_rms(beam.ring, after)}
            found[beam.place] = one.model_copy(update=figures)
    return list(found.values())


def _corrected(rounds: Sequence[Round]) -> Iterator[tuple[MeasuredBeam, Optics]]:
    for one in rounds:
        if one.correction and one.correction.coupling:
            yield from zip(one.problem.beams, one.correction.optics, strict=True)


def coupling_cautions(estimate: Estimate, correction: Correction | None) -> Iterator[str]:
    if correction and correction.coupling and (names := correction.coupling.at_limit):
        yield f"The coupling's correction has {', '.join(names[:6])} at the limit; see `max_change`."
    if (
        correction
        and not correction.coupling
        and estimate.coupling
        and any(one.measured for one in estimate.coupling.beams)
    ):
        yield "The coupling isn't corrected, since the model shows no skew quadrupoles."


def coupling_facts(summary: MagnetsSummary) -> dict[str, str]:
    names, facts = {one.beam: one.name for one in summary.beams}, {}
    for one in summary.coupling:
        after = "" if one.c_minus_corrected is None else f", corrected {one.c_minus_corrected:.4f}"
        facts[f"|C⁻|, {names[one.beam].lower()}"] = f"{one.c_minus:.4f} ± {one.c_minus_sigma:.4f}{after}"
    return facts


def coupling_sections(
    problem: MeasuredMachine, estimate: Estimate, correction: Correction | None
) -> list[Figure | Table]:
    if not (found := estimate.coupling):
        return []
    beams = [beam for beam in problem.beams if beam.is_coupled]
    sections: list[Figure | Table] = [
        _term(beam, name, estimate, correction) for beam in beams for name in (DIFFERENCE, SUM)
    ]
    s, magnets = np.zeros(len(found.rolls)), problem.magnets
    for ring, columns in reversed(list(zip(problem.rings, magnets.columns, strict=True))):
        s[columns] = ring.s[ring.magnets]
    rolls = points("roll", s, 1e3 * found.rolls["ROLL"], 1e3 * found.rolls["ROLL_SIGMA"], magnets.names)
    caption = f"The measurement removed {found.rolls['ROLL_RESOLVED'].mean():.0%} of their prior variance."
    sections.append(Figure("Rolls", "s [m]", "Roll [mrad]", [rolls], caption=caption))
    sizes = ["Roll [mrad]", "± [mrad]"]
    suspects = [
        [one.fault, one.name, one.probability, 1e3 * one.error, 1e3 * one.sigma] for one in found.suspects
    ]
    best = found.combinations[:_LISTED]
    combined = [
        [one.NAME, one.MAGNETS, 1e3 * one.ROLL, 1e3 * one.SIGMA, one.RESOLVED] for one in best.itertuples()
    ]
    tables = [
        Table("Rolled magnets", ["Fault", "Magnet", "Probability", *sizes], suspects),
        Table("Best-measured mean rolls", ["Name", "Magnets", *sizes, "Resolved"], combined),
    ]
    if correction and (skew := correction.coupling):
        largest = np.argsort(-skew.used, kind="stable")[:_LISTED]
        rows = [[skew.circuits.names[one], skew.changes[one], skew.used[one]] for one in largest]
        tables.append(Table("Coupling correction", ["Circuit", "Change", "Fraction of its limit"], rows))
    return sections + [table for table in tables if table.rows]


def _term(beam: MeasuredBeam, name: str, estimate: Estimate, correction: Correction | None) -> Figure:
    ring, index = beam.ring, beam.place - 1
    s, traces = ring.s[ring.bpms], []
    if (table := beam.measurement.others.get(name)) is not None:
        table = table[(nodes := ring.nodes_named(table["NAME"])) >= 0]
        size = np.hypot(table["REAL"], table["IMAG"])
        traces.append(points("in the files", ring.s[nodes[nodes >= 0]], size, labels=table["NAME"].tolist()))
    traces.append(line("fitted", s, np.abs(driving_term(estimate.optics[index], name, ring.bpms))))
    if correction and correction.coupling:
        traces.append(
            line("after correction", s, np.abs(driving_term(correction.optics[index], name, ring.bpms)))
        )
    return Figure("Coupling", "s [m]", f"|{name}|", traces, tab=f"{beam.name} {name}")
