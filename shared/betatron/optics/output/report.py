"""The report of a magnet job."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from betatron.optics.correction.changes import Correction
from betatron.optics.fit.findings.verdicts import BetaStar
from betatron.optics.fit.found_errors import Estimate
from betatron.optics.observations.measured_machine import MeasuredBeam, MeasuredMachine
from betatron.optics.observations.observable import PLANES, on_ring
from betatron.optics.output.correction_findings import correction_tables
from betatron.optics.output.coupling_findings import coupling_facts, coupling_sections
from betatron.optics.output.summary import BeamFolder, MagnetsSummary
from betatron.reports import Figure, Report, Table, Trace, band, line, points

_LISTED, _FAMILIES_SHOWN = 20, 12


def magnets_report(
    problem: MeasuredMachine, estimate: Estimate, correction: Correction | None, summary: MagnetsSummary
) -> Report:
    planes = [(beam, plane) for beam in problem.beams for plane in range(2)]
    sections: list[Figure | Table] = [_beating(*plane, estimate, correction) for plane in planes]
    sections += [_phase(*plane, estimate) for plane in planes]
    sections += [_dispersion(beam, estimate) for beam in problem.beams]
    sections += by_family(problem, estimate.errors, "ERROR", "Gradient errors", "Relative error [10⁻⁴]")
    sections += [table for table in _tables(estimate, correction, summary) if table.rows]
    sections += coupling_sections(problem, estimate, correction)
    before = np.sqrt(np.mean([plane.residual_before**2 for plane in summary.planes]))
    facts = {
        "β-beating": _percent(summary.beta_beating),
        "Phase residual, nominal": f"{1e3 * before:.1f}·10⁻³",
        "Phase residual, held out": f"{1e3 * summary.residual_held_out:.1f}·10⁻³",
    }
    if summary.beta_beating_corrected is not None:
        facts["After correction"] = _percent(summary.beta_beating_corrected)
    if summary.beta_sigma is not None:
        facts["Unseen by the fit"] = _percent(summary.beta_sigma)
    facts |= coupling_facts(summary)
    if estimate.method == "fit":
        facts["First suspect"] = summary.suspects[0].name if summary.suspects else "none"
        facts["Readings left out"] = str(sum(one.reason != "jump" for one in summary.rejected))
    sections = [inputs_table(summary.beams, summary.inputs), *sections]
    return Report(f"Magnet errors: {measurements_named(summary.beams)}", facts, sections, summary.warnings)


def measurements_named(beams: Sequence[BeamFolder]) -> str:
    """For a title: the first two, each with its date or else its digest."""
    named = [f"{one.measurement} ({one.date or one.digest})" for one in beams[:2]]
    return ", ".join(named) + (f" and {len(beams) - 2} more" if len(beams) > 2 else "")


def inputs_table(beams: Sequence[BeamFolder], inputs: Mapping[str, list[str]]) -> Table:
    def tunes(values: list[float]) -> str:
        return ", ".join(f"{one:.4f}" for one in values)

    def row(one: BeamFolder) -> list[str]:
        measured = f"{one.measurement} ({one.digest})", one.date or "not in its files", tunes(one.tunes)
        model = f"{one.model} ({one.model_digest})", tunes(one.model_tunes)
        return [one.name, *measured, *model, f"{one.folder}/"]

    others = "; ".join(f"{option}: {', '.join(names)}" for option, names in inputs.items())
    caption = f"The digests in brackets differ where the contents do. Also given: {others}."
    columns = ["Beam", "Measurement", "Date", "Fitted tunes", "Model", "Model's tunes", "Results in"]
    return Table("Inputs", columns, list(map(row, beams)), caption)


def stars_table(stars: Sequence[BetaStar], names: Mapping[int, str]) -> Table:
    def row(one: BetaStar) -> list[str | float | None]:
        beta = one.nominal, one.beta, one.sigma, one.low, one.high
        return [names[one.beam], one.name, one.plane, *beta, one.nominal_waist, one.waist, one.waist_sigma]

    of_beta, of_waist = (
        ["Nominal β*", "β*", "σ(β*)", "95% from", "to"],
        ["Nominal waist", "Waist", "σ(waist)"],
    )
    caption = "All in m. The waist counts from the IP towards larger s."
    return Table(
        "β* and the waist", ["Beam", "Point", "Plane", *of_beta, *of_waist], list(map(row, stars)), caption
    )


def _percent(fraction: float) -> str:
    return f"{fraction:.1%}" if fraction >= 0.01 else f"{fraction:.2%}"


def _beating(beam: MeasuredBeam, plane: int, estimate: Estimate, correction: Correction | None) -> Figure:
    ring, one, nominal, index = beam.ring, beam.measurement, beam.nominal.beta[plane], beam.place - 1
    fitted, shown = 100 * (estimate.optics[index].beta[plane] / nominal - 1), np.union1d(ring.bpms, ring.ips)
    traces: list[Trace] = [line("fitted", ring.s[shown], fitted[shown])]
    if estimate.optics_sigma:
        sigma = (100 + fitted) * estimate.optics_sigma[index][plane]
        traces.append(band("fitted", ring.s[shown], fitted[shown], sigma[shown]))
    for name, table in (("from phases", one.beta_from_phase[plane]), ("by k-modulation", one.beta[plane])):
        node, beta, error = on_ring(ring, table)
        measured, sigma = 100 * (beta / nominal[node] - 1), 100 * error / nominal[node]
        # Beta from three phases is wild where they are half a turn apart.
        usable = (sigma < 25) & (np.abs(measured - fitted[node]) < 100)
        node, measured, sigma = node[usable], measured[usable], sigma[usable]
        if len(node):
            names = ring.names[node].tolist()
            traces.append(points(f"measured {name}", ring.s[node], measured, sigma, names))
            left = measured - fitted[node]
            traces.append(points(f"residual {name}", ring.s[node], left, labels=names, visible="legendonly"))
    if correction:
        after = 100 * (correction.optics[index].beta[plane] / nominal - 1)
        traces.append(line("after correction", ring.s[shown], after[shown]))
    return Figure("β-beating", "s [m]", "Δβ/β [%]", traces, tab=f"{beam.name} {PLANES[plane]}")


def _phase(beam: MeasuredBeam, plane: int, estimate: Estimate) -> Figure:
    ring, read = beam.ring, beam.readings
    rows = read.arrivals(plane)
    measured, left = (
        1e3 * read.advance_residual(plane, read.residual(optics))
        for optics in (beam.nominal, estimate.as_measured(beam.place))
    )
    s, names = ring.s[read.node[rows]], ring.names[read.node[rows]].tolist()
    fitted = (measured - left + 500) % 1000 - 500
    traces = [
        points("measured", s, measured, 1e3 * read.link_error[rows], names),
        line("fitted", s, fitted),
        points("residual", s, left, labels=names),
    ]
    reach = 1.3 * max(np.abs(fitted).max(), np.quantile(np.abs(measured), 0.9))
    return Figure(
        "Phase beating",
        "s [m]",
        "Advance from the previous BPM − nominal [10⁻³ × 2π]",
        traces,
        layout={"yaxis": {"range": [-reach, reach]}},
        tab=f"{beam.name} {PLANES[plane]}",
    )


def _dispersion(beam: MeasuredBeam, estimate: Estimate) -> Figure:
    ring, nominal = beam.ring, beam.nominal.normalised_dispersion
    fitted = 1e3 * (estimate.optics[beam.place - 1].normalised_dispersion - nominal)
    traces = [line("fitted", ring.s[ring.bpms], fitted[ring.bpms])]
    node, value, error = on_ring(ring, beam.measurement.dispersion)
    if len(node):
        measured = 1e3 * (value - nominal[node])
        traces.append(points("measured", ring.s[node], measured, 1e3 * error, ring.names[node].tolist()))
    return Figure("Normalised dispersion", "s [m]", "Δ(D/√β) [10⁻³ √m]", traces, tab=beam.name)


def by_family(
    problem: MeasuredMachine, found: pd.DataFrame, column: str, title: str, y_title: str
) -> list[Figure]:
    """A figure of each family's `column`, with its SIGMA."""
    magnets, s = problem.magnets, np.zeros(len(found))
    for ring, columns in reversed(list(zip(problem.rings, magnets.columns, strict=True))):
        s[columns] = ring.s[ring.magnets]
    names, families = np.array(magnets.names), np.array([family.name for family in magnets.families], object)
    # A prior file may make each magnet a family.
    largest = {family for family, _ in Counter(families).most_common(_FAMILIES_SHOWN)}
    families[[family not in largest for family in families]] = "others"
    error, sigma, resolved = (found[name].to_numpy() for name in (column, "SIGMA", "RESOLVED"))
    figures = []
    for family in sorted(set(families)):
        rows = families == family
        trace = points(family, s[rows], 1e4 * error[rows], 1e4 * sigma[rows], names[rows].tolist())
        caption = f"The measurement removed {resolved[rows].mean():.0%} of these magnets' prior variance."
        figures.append(Figure(title, "s [m]", y_title, [trace], caption=caption, tab=family))
    return figures


def _tables(estimate: Estimate, correction: Correction | None, summary: MagnetsSummary) -> list[Table]:
    suspects = [
        [one.fault, one.name, one.probability, 1e4 * one.error, 1e4 * one.sigma] for one in summary.suspects
    ]
    beam = {one.beam: one.name for one in summary.beams}
    rejected = [[beam[one.beam], one.name, one.quantity, one.reason, one.miss] for one in summary.rejected]
    errors = ["Error [10⁻⁴]", "± [10⁻⁴]"]
    tables = [
        Table("Suspect magnets", ["Fault", "Magnet", "Probability", *errors], suspects),
        stars_table(summary.beta_star, beam),
        Table("Rejected readings", ["Beam", "BPM", "Quantity", "Reason", "Miss"], rejected),
    ]
    if estimate.combinations is not None:
        best = estimate.combinations.to_numpy()[:_LISTED]
        rows = [
            [name, count, 1e4 * error, 1e4 * sigma, known] for name, _, count, error, sigma, _, known in best
        ]
        tables.append(Table("Best-measured combinations", ["Name", "Magnets", *errors, "Resolved"], rows))
    return tables + correction_tables(estimate, correction, summary.corrections)
