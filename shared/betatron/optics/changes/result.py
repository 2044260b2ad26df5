"""The result of `find_changes`, as tables, files and a report."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from betatron.arrays import rms
from betatron.errors import InputError
from betatron.files.out_folder import filling
from betatron.files.tfs import write_table
from betatron.manifest import write_summary
from betatron.optics.changes.differences import Differences
from betatron.optics.changes.report import changes_report
from betatron.optics.changes.summary import ChangesSummary, PlaneChange
from betatron.optics.observations.observable import PLANES
from betatron.optics.output.findings import doubts
from betatron.optics.output.result import MagnetsResult
from betatron.reports import Report

# A plane's beating has changed if the rms of the change is this many times that of its error bars.
_BEYOND = 2.0


@dataclass(frozen=True, repr=False)
class ChangesResult:
    """`fit` is that of all the measurements together, with each one's optics."""

    fit: MagnetsResult
    differences: Differences

    def __repr__(self) -> str:
        summary = self.summary
        return f"<ChangesResult: beta by {summary.beta_change:.2%} rms, seen to {summary.beta_sigma:.2%}>"

    @cached_property
    def table(self) -> pd.DataFrame:
        """NAME, FAMILY, the CHANGE of the relative gradient error, and SIGMA to RANK as for the errors."""
        return self.fit.table[["NAME", "FAMILY"]].join(self.differences.magnets)

    def beta(self, beam: int = 1) -> pd.DataFrame:
        """The relative change of beta at each BPM, with error bars, of the first or second beam given."""
        if beam not in range(1, len(self.differences.beams) + 1):
            raise InputError(f"there is no beam {beam}: they count from 1, in the order of the measurements")
        return self.differences.beams[beam - 1].table

    @cached_property
    def summary(self) -> ChangesSummary:
        planes = [
            PlaneChange(
                before=beam.before.place,
                after=beam.after.place,
                plane=letter,
                tune=beam.tunes[0, plane],
                tune_sigma=beam.tunes[1, plane],
                beta=rms(beam.table[f"DBET{letter.upper()}"].to_numpy()),
                beta_sigma=rms(beam.table[f"ERRDBET{letter.upper()}"].to_numpy()),
            )
            for beam in self.differences.beams
            for plane, letter in enumerate(PLANES)
        ]
        suspects, both = self.differences.suspects, self.fit.summary
        return ChangesSummary(
            changed=bool(suspects) or any(one.beta > _BEYOND * one.beta_sigma for one in planes),
            beta_change=rms(np.array([one.beta for one in planes])),
            beta_sigma=rms(np.array([one.beta_sigma for one in planes])),
            suspects=suspects,
            planes=planes,
            beams=[
                one.model_copy(update={"folder": f"beam{beam.first}"})
                for one, beam in zip(both.beams, self.fit.problem.beams, strict=True)
            ],
            warnings=list(doubts(self.fit.problem, self.fit.estimate, both.planes)),
            **{name: getattr(both, name) for name in ("inputs", "beta_star", "coupling", "rejected")},
        )

    def report(self) -> Report:
        return changes_report(self.fit.problem, self.differences, self.summary)

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()

    def write(self, folder: str | Path) -> None:
        """Write the tables, the summary and the report, in place of any earlier result's."""
        with filling(Path(folder), "changes", self.fit.inputs) as empty:
            self.write_into(empty)

    def write_into(self, folder: Path) -> None:
        """The same, into an empty folder."""
        write_table(folder / "changes.tfs", self.table)
        write_table(folder / "combinations.tfs", self.differences.combinations)
        for beam in self.differences.beams:
            (own := folder / f"beam{beam.before.place}").mkdir()
            write_table(own / "beta_change.tfs", beam.table, BEFORE=beam.before.name, AFTER=beam.after.name)
        write_summary(folder, self.summary)
        self.report().write(folder)
