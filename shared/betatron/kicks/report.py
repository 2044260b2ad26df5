"""The report of a job of kicks."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import numpy as np
import pandas as pd

from betatron.files.names import short_names
from betatron.kicks.single.kick import Kick
from betatron.kicks.summary import PLANES, KicksSummary
from betatron.reports import Figure, Report, Table, line, points

_DRAWN, _LISTED = 12, 500  # Kicks in a figure, and rows in a table. The files have them all.


def kicks_report(
    kicks: Sequence[Kick],
    tunes: pd.DataFrame,
    tables: Mapping[str, pd.DataFrame],
    summary: KicksSummary,
    model: str,
) -> Report:
    drawn = np.unique(np.linspace(0, len(kicks) - 1, _DRAWN).round().astype(int))
    planes = [PLANES.index(one.plane) for one in summary.planes]
    sections: list[Figure | Table] = []
    sections += [_spectra([kicks[n] for n in drawn], plane, tunes[f"Q{plane + 1}"]) for plane in planes]
    sections += [_envelopes([kicks[n] for n in drawn], plane) for plane in planes]
    sections += _along_the_ring(tables)
    sections += [table for table in _tables(tunes, summary) if table.rows]
    facts = {"Kicks": str(summary.kicks)}
    if times := [kick.facts.time for kick in kicks if kick.facts.time]:
        facts["First kick"] = f"{datetime.fromtimestamp(min(times), UTC):%Y-%m-%d %H:%M:%S} UTC"
    for one in summary.planes:
        facts[f"{'Drive' if one.driven else 'Tune'} {one.plane}"] = f"{one.tune:.6f} ± {one.sigma:.1e}"
        if one.driven and one.natural_tune:
            facts[f"Natural tune {one.plane}"] = f"{one.natural_tune:.5f}"
    if summary.coupling is not None:
        facts["|C⁻|"] = f"{summary.coupling:.4f}"
    for title, repaired in (("BPMs left out", False), ("BPMs repaired", True)):
        facts[title] = str(len({one.name for one in summary.faulty_bpms if one.repaired == repaired}))
    files = short_names(list(dict.fromkeys(kick.facts.file for kick in kicks)))
    return Report(
        f"Kicks: {files}" + (f" on {model}" if model else ""), facts, sections, warnings=summary.warnings
    )


def _spectra(kicks: Sequence[Kick], plane: int, tunes: "pd.Series[float]") -> Figure:
    first, last = (1, 0.5) if tunes.max() > 0.5 else (0, 0.5)
    traces = [
        line(kick.label, np.linspace(first, last, len(heights)), 10 * np.log10(heights.clip(min=1e-15)))
        for kick in kicks
        for heights in [kick.spectra[plane]]
    ]
    return Figure("Spectra", "Tune", "Power over its mean [dB]", traces, tab=PLANES[plane])


def _envelopes(kicks: Sequence[Kick], plane: int) -> Figure:
    traces = [
        line(kick.label, np.linspace(*kick.facts.turns, kick.envelopes.shape[1]), kick.envelopes[plane])
        for kick in kicks
        if kick.facts.motions[plane]
    ]
    layout = {"yaxis": {"rangemode": "tozero"}}
    return Figure("Oscillation", "Turn", "Relative amplitude", traces, layout, tab=PLANES[plane])


def _along_the_ring(tables: Mapping[str, pd.DataFrame]) -> list[Figure]:
    advance = "Advance to the next BPM − model's [10⁻³ × 2π]"
    phases = {one: f"phase_{one}" if f"phase_{one}" in tables else f"phase_driven_{one}" for one in PLANES}
    wanted: list[tuple[str, str, str, str, float, str]] = []
    wanted += [
        ("Phase beating", advance, phases[one], f"DELTAPHASE{one.upper()}", 1e3, one) for one in PLANES
    ]
    wanted += [
        (f"β-beating from {source}s", "Δβ/β [%]", f"beta_{source}_{one}", f"DELTABET{one.upper()}", 100, one)
        for source in ("phase", "amplitude")
        for one in PLANES
    ]
    wanted += [("Coupling", "Modulus", name, "AMP", 1, name) for name in ("f1001", "f1010")]
    wanted += [("Closed orbit", "[mm]", f"orbit_{one}", one.upper(), 1e3, one) for one in PLANES]
    wanted += [
        ("Dispersion", "D − model's [m]", f"dispersion_{one}", f"DELTAD{one.upper()}", 1, one)
        for one in PLANES
    ]
    figures = []
    for title, axis, name, column, scale, tab in wanted:
        if (table := tables.get(name)) is not None:
            trace = points(
                name, table["S"], scale * table[column], scale * table[f"ERR{column}"], table["NAME"]
            )
            figures.append(Figure(title, "s [m]", axis, [trace], tab=tab))
    return figures


def _tables(tunes: pd.DataFrame, summary: KicksSummary) -> list[Table]:
    def digits(tune: float) -> str | None:
        return f"{tune:.6f}" if np.isfinite(tune) else None

    kicks = [
        [row["FILE"], row["BUNCH"], f"{row['FIRST_TURN']}–{row['LAST_TURN']}"]
        + [
            cell
            for n, letter in ((1, "X"), (2, "Y"))
            for cell in (digits(row[f"Q{n}"]), row[f"ERRQ{n}"], digits(row[f"NATQ{n}"]), row[f"AMP{letter}"])
        ]
        for row in tunes[:_LISTED].to_dict("records")
    ]
    titles = [title for one in PLANES for title in (f"Q{one}", "±", f"Natural Q{one}", f"{one} [mm]")]
    slopes = [
        [f"Q{one.plane}", one.against, one.value, one.sigma]
        for one in summary.chromaticity + summary.detuning
    ]
    tables = [
        Table("Tunes of each kick", ["File", "Bunch", "Turns", *titles], kicks),
        Table("Chromaticity and detuning", ["Tune", "Against", "Slope", "±"], slopes, "Actions are in m."),
    ]
    for title, repaired in (("BPMs left out", False), ("BPMs repaired", True)):
        rows = [
            [one.name, one.plane, one.reason, one.kicks]
            for one in summary.faulty_bpms
            if one.repaired == repaired
        ]
        tables.append(Table(title, ["BPM", "Plane", "Reason", "Kicks"], rows[:_LISTED]))
    return tables
