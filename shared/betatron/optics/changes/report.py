"""The report of a job that compares measurements."""

from betatron.optics.changes.differences import BeamChange, Differences
from betatron.optics.changes.summary import ChangesSummary
from betatron.optics.observations.measured_machine import MeasuredMachine
from betatron.optics.observations.observable import PLANES
from betatron.optics.output.report import by_family, inputs_table, measurements_named, stars_table
from betatron.reports import Figure, Report, Table, band, line


def changes_report(problem: MeasuredMachine, found: Differences, summary: ChangesSummary) -> Report:
    names = {one.beam: one.name for one in summary.beams}
    facts = {
        "Verdict": "changed" if summary.changed else "no change seen",
        "Change of β, rms": f"{summary.beta_change:.2%}",
        "Its error bars, rms": f"{summary.beta_sigma:.2%}",
        "First suspect": summary.suspects[0].name if summary.suspects else "none",
    }
    suspects = [
        [one.fault, one.name, one.probability, 1e4 * one.error, 1e4 * one.sigma] for one in summary.suspects
    ]
    planes = [
        [
            names[one.before],
            names[one.after],
            one.plane,
            one.tune,
            one.tune_sigma,
            100 * one.beta,
            100 * one.beta_sigma,
        ]
        for one in summary.planes
    ]
    coupling = [[names[one.beam], one.c_minus, one.c_minus_sigma] for one in summary.coupling]
    tables = [
        Table("Magnets that changed", ["Change", "Magnet", "Probability", "By [10⁻⁴]", "± [10⁻⁴]"], suspects),
        Table("Tunes and beta", ["Before", "After", "Plane", "ΔQ", "±", "rms Δβ/β [%]", "± [%]"], planes),
        Table("Coupling", ["Measurement", "|C⁻|", "±"], coupling),
        stars_table(summary.beta_star, names),
    ]
    sections: list[Figure | Table] = [
        inputs_table(summary.beams, summary.inputs),
        *(_beta(beam, letter) for beam in found.beams for letter in PLANES),
        *by_family(problem, found.magnets, "CHANGE", "Changes of gradient", "Relative change [10⁻⁴]"),
        *(table for table in tables if table.rows),
    ]
    count = len(found.beams)
    before, after = map(measurements_named, (summary.beams[:count], summary.beams[count:]))
    return Report(f"Changes from {before} to {after}", facts, sections, summary.warnings)


def _beta(beam: BeamChange, plane: str) -> Figure:
    s, (change, sigma) = (
        beam.table["S"],
        (100 * beam.table[stem + plane.upper()] for stem in ("DBET", "ERRDBET")),
    )
    traces = [line("after − before", s, change), band("after − before", s, change, sigma)]
    return Figure("Change of β", "s [m]", "Δβ/β [%]", traces, tab=f"{beam.after.name} {plane}")
