"""The report of a magnet job."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from betatron.optics.correction import Correction
from betatron.optics.estimate import Estimate
from betatron.optics.fit.readings import on_ring
from betatron.optics.fit.solve import Problem
from betatron.optics.measurement import PLANES, Measurement
from betatron.optics.summary import MagnetsSummary
from betatron.reports import Figure, Report, Table, Trace, band, line, points

_LISTED = 20


def magnets_report(
    problem: Problem,
    measurements: Sequence[Measurement],
    estimate: Estimate,
    correction: Correction | None,
    summary: MagnetsSummary,
) -> Report:
    beams = list(enumerate(measurements))
    planes = [(beam, one, plane) for beam, one in beams for plane in range(2)]
    sections: list[Figure | Table] = [_beating(problem, estimate, correction, *plane) for plane in planes]
    sections += [_phase(problem, estimate, beam, plane) for beam, _, plane in planes]
    sections += [_dispersion(problem, estimate, beam, one) for beam, one in beams]
    sections += _errors_by_family(problem, estimate)
    sections += [table for table in _tables(estimate, correction, summary) if table.rows]
    before = np.sqrt(np.mean([plane.residual_before**2 for plane in summary.planes]))
    facts = {
        "Fitted β-beating": f"{summary.beta_beating:.1%}",
        "Phase residual, nominal": f"{1e3 * before:.1f}·10⁻³",
        "Phase residual, held out": f"{1e3 * summary.residual_held_out:.1f}·10⁻³",
    }
    if summary.beta_beating_corrected is not None:
        facts["After correction"] = f"{summary.beta_beating_corrected:.1%}"
    if estimate.method == "fit":
        facts["First suspect"] = summary.suspects[0].name if summary.suspects else "none"
        facts["Readings left out"] = str(sum(one.reason != "jump" for one in summary.rejected))
    return Report("Magnet errors", facts, sections, warnings=summary.warnings)


def _beating(
    problem: Problem,
    estimate: Estimate,
    correction: Correction | None,
    beam: int,
    one: Measurement,
    plane: int,
) -> Figure:
    ring, nominal = problem.rings[beam], problem.nominal[beam].beta[plane]
    fitted, shown = 100 * (estimate.optics[beam].beta[plane] / nominal - 1), np.union1d(ring.bpms, ring.ips)
    traces: list[Trace] = [line("fitted", ring.s[shown], fitted[shown])]
    if estimate.optics_sigma:
        sigma = (100 + fitted) * estimate.optics_sigma[beam][plane]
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
        after = 100 * (correction.optics[beam].beta[plane] / nominal - 1)
        traces.append(line("after correction", ring.s[shown], after[shown]))
    return Figure("β-beating", "s [m]", "Δβ/β [%]", traces, tab=f"Beam {beam + 1} {PLANES[plane]}")


def _phase(problem: Problem, estimate: Estimate, beam: int, plane: int) -> Figure:
    ring, read = problem.rings[beam], problem.readings[beam]
    rows = read.arrivals(plane)
    measured, left = (
        1e3 * read.advance_residual(plane, read.residual(optics))
        for optics in (problem.nominal[beam], estimate.optics[beam])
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
        tab=f"Beam {beam + 1} {PLANES[plane]}",
    )


def _dispersion(problem: Problem, estimate: Estimate, beam: int, one: Measurement) -> Figure:
    ring, nominal = problem.rings[beam], problem.nominal[beam].normalised_dispersion
    fitted = 1e3 * (estimate.optics[beam].normalised_dispersion - nominal)
    traces = [line("fitted", ring.s[ring.bpms], fitted[ring.bpms])]
    node, value, error = on_ring(ring, one.dispersion)
    if len(node):
        measured = 1e3 * (value - nominal[node])
        traces.append(points("measured", ring.s[node], measured, 1e3 * error, ring.names[node].tolist()))
    return Figure("Normalised dispersion", "s [m]", "Δ(D/√β) [10⁻³ √m]", traces, tab=f"Beam {beam + 1}")


def _errors_by_family(problem: Problem, estimate: Estimate) -> list[Figure]:
    magnets, s = problem.magnets, np.zeros(len(estimate.errors))
    for ring, columns in reversed(list(zip(problem.rings, magnets.columns, strict=True))):
        s[columns] = ring.s[ring.magnets]
    families = pd.Series([family.name for family in magnets.families])
    # A prior file may make each magnet a family.
    families = families.where(families.isin(families.value_counts().index[:12]), "others")
    figures = []
    for family, rows in estimate.errors.assign(S=s, NAME=magnets.names).groupby(families):
        position, error, sigma = rows[["S", "ERROR", "SIGMA"]].to_numpy(float).T
        trace = points(str(family), position, 1e4 * error, 1e4 * sigma, rows["NAME"].tolist())
        caption = f"The measurement removed {rows['RESOLVED'].mean():.0%} of these magnets' prior variance."
        figures.append(
            Figure(
                "Gradient errors", "s [m]", "Relative error [10⁻⁴]", [trace], caption=caption, tab=str(family)
            )
        )
    return figures


def _tables(estimate: Estimate, correction: Correction | None, summary: MagnetsSummary) -> list[Table]:
    suspects = [
        [one.fault, one.name, one.probability, 1e4 * one.error, 1e4 * one.sigma] for one in summary.suspects
    ]
    stars = [[one.beam, one.name, one.plane, one.nominal, one.beta, one.sigma] for one in summary.beta_star]
    rejected = [[one.beam, one.name, one.quantity, one.reason, one.miss] for one in summary.rejected]
    errors = ["Error [10⁻⁴]", "± [10⁻⁴]"]
    tables = [
        Table("Suspect magnets", ["Fault", "Magnet", "Probability", *errors], suspects),
        Table("β*", ["Beam", "Point", "Plane", "Nominal [m]", "Fitted [m]", "± [m]"], stars),
        Table("Rejected readings", ["Beam", "BPM", "Quantity", "Reason", "Miss"], rejected),
    ]
    if estimate.combinations is not None:
        best = estimate.combinations.head(_LISTED).itertuples()
        rows = [[one.NAME, one.MAGNETS, 1e4 * one.ERROR, 1e4 * one.SIGMA, one.RESOLVED] for one in best]
        tables.append(Table("Best-measured combinations", ["Name", "Magnets", *errors, "Resolved"], rows))
    if correction:
        used = correction.table.assign(USED=(correction.table["DELTA"] / correction.table["LIMIT"]).abs())
        rows = used.nlargest(_LISTED, "USED")[["NAME", "DELTA", "USED"]].to_numpy().tolist()
        tables.append(
            Table("Largest corrections", ["Circuit", "Change [1/m²]", "Fraction of its limit"], rows)
        )
    return tables
