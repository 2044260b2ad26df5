"""The result of `analyse_kicks`, as tables and files."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from betatron.arrays import robust_rms
from betatron.files.out_folder import filling
from betatron.files.tfs import write_table
from betatron.kicks.combined import slopes
from betatron.kicks.combined.optics import MeasuredOptics
from betatron.kicks.combined.tables import measurement_tables
from betatron.kicks.options import KickOptions, Unit
from betatron.kicks.report import kicks_report
from betatron.kicks.single.kick import Kick, KickFacts
from betatron.kicks.sources import without_copies
from betatron.kicks.summary import PLANES, FaultyBpm, KicksSummary, PlaneTune
from betatron.kicks.tunes import MeanTune, tunes_table
from betatron.manifest import write_summary
from betatron.reports import Report

_METRES: dict[Unit, float] = {"m": 1.0, "mm": 1e-3, "um": 1e-6}
_SMALLEST_KICK = 2e-5  # In m. A thousand times this is more than any vacuum chamber has room for.


@dataclass(frozen=True, repr=False)
class KicksResult:
    """Each kick's analysis, and with a model, what they measure together."""

    kicks: list[Kick]
    unit: Unit
    optics: MeasuredOptics | None
    inputs: tuple[Path, ...] = ()  # The files that were read, which `write` never replaces.
    model: str = ""  # What the report calls it.

    @classmethod
    def of(cls, kicks: Sequence[Kick], twiss: pd.DataFrame | None, options: KickOptions) -> Self:
        """`twiss` has every element of the model, by name."""
        kicks = without_copies(kicks)
        largest = max(motion.amplitude for kick in kicks for motion in kick.facts.motions if motion)
        fitting = [unit for unit, metres in _METRES.items() if largest * metres >= _SMALLEST_KICK]
        unit = options.unit or (fitting[-1] if fitting else "m")
        optics = None if twiss is None else MeasuredOptics.of(kicks, twiss, options.exciter, _METRES[unit])
        return cls(kicks, unit, optics)

    def __repr__(self) -> str:
        tunes = ", ".join(f"{plane.plane} {plane.tune:.5f}" for plane in self.summary.planes)
        return f"<KicksResult: {len(self.kicks)} kicks, tunes {tunes}>"

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each kick: its tunes, amplitudes, damping and usable turns. It is `tunes.tfs`."""
        table = tunes_table(self._facts, 1e3 * _METRES[self.unit])
        if self.optics:
            table["DPP"], table[["ACTION2X", "ACTION2Y"]] = self.optics.orbits.momenta, self.optics.actions
        return table

    @cached_property
    def faulty_bpms(self) -> pd.DataFrame:
        """A row for each kick, BPM and plane: the REASON, and whether it was REPAIRED or else left out."""
        rows = [
            (kick.file, kick.bunch, fault.name, fault.plane, fault.reason, fault.repaired)
            for kick in self._facts
            for fault in kick.faults
        ]
        return pd.DataFrame(rows, columns=["FILE", "BUNCH", "NAME", "PLANE", "REASON", "REPAIRED"])

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """omc3's tables and `lines`, by the names of their files, with the headers in `attrs`."""
        return measurement_tables(self.optics) if self.optics else {}

    @cached_property
    def summary(self) -> KicksSummary:
        optics, terms = self.optics, self.optics.driving_terms if self.optics else None
        faults = Counter(
            (one.repaired, one.name, one.plane, one.reason) for kick in self._facts for one in kick.faults
        )
        return KicksSummary(
            kicks=len(self.kicks),
            unit=self.unit,
            planes=[found for plane in (0, 1) if (found := self._plane(plane))],
            coupling=terms.closest_approach(optics.model, optics.naturals) if optics and terms else None,
            chromaticity=slopes.chromaticity(optics) if optics else [],
            detuning=slopes.detuning(optics) if optics else [],
            faulty_bpms=[
                FaultyBpm(name=name, plane=plane, reason=reason, repaired=repaired, kicks=count)
                for (repaired, name, plane, reason), count in sorted(faults.items())
            ],
            warnings=self._warnings(),
        )

    def report(self) -> Report:
        return kicks_report(self.kicks, self.table, self.tables, self.summary, self.model)

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()

    def write(self, folder: str | Path) -> None:
        """Write the tables, the summary and the report, in place of any earlier result's."""
        with filling(Path(folder), "kicks", self.inputs) as empty:
            self.write_into(empty)

    def write_into(self, folder: Path) -> None:
        """The same, into an empty folder."""
        for name, table in ({"tunes": self.table, "faulty_bpms": self.faulty_bpms} | self.tables).items():
            write_table(folder / f"{name}.tfs", table, **{str(key): one for key, one in table.attrs.items()})
        write_summary(folder, self.summary)
        self.report().write(folder)

    @property
    def _facts(self) -> list[KickFacts]:
        return (
            [kick.facts for kick in self.optics.kicks] if self.optics else [kick.facts for kick in self.kicks]
        )

    def _plane(self, plane: int) -> PlaneTune | None:
        measured, letter = self.optics.planes.get(plane) if self.optics else None, PLANES[plane]
        if not (tune := measured.tune if measured else MeanTune.of(self._facts, plane)):
            return None
        found = PlaneTune(
            plane=letter,
            kicks=tune.kicks,
            tune=tune.line,
            sigma=tune.sigma,
            driven=tune.driven,
            natural_tune=tune.natural,
            bpms=len({name for kick in self.kicks for name in kick.names[kick.planes == plane].tolist()}),
        )
        if measured:
            phases = self.tables.get(f"phase_{letter}", self.tables.get(f"phase_driven_{letter}"))
            assert phases is not None
            found.bpms, found.exciter = len(phases) + 1, measured.exciter
            found.phase_beating = robust_rms(phases[f"DELTAPHASE{letter.upper()}"].to_numpy())
            found.phase_error = float(np.median(phases[f"ERRPHASE{letter.upper()}"]))
        return found

    def _warnings(self) -> list[str]:
        found = list(dict.fromkeys(warning for kick in self._facts for warning in kick.warnings))
        for plane, letter in enumerate(PLANES):
            if not any(kick.motions[plane] for kick in self._facts):
                found.append(f"No kick has an oscillation in {letter}, or none with a tune of its own.")
            elif self.optics and plane in self.optics.planes and self.optics.planes[plane].free is None:
                found.append(
                    f"The beam was driven in {letter}, and the model doesn't say where, so only its driven "
                    "phases are written. Name the `exciter` for the free ones, or give none if it was free."
                )
        return found
