"""The result of `find_magnet_errors`, as tables and files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from betatron.arrays import Indices
from betatron.errors import InputError
from betatron.files.out_folder import filling
from betatron.files.tfs import write_table
from betatron.manifest import write_summary
from betatron.optics.correction.beating import correct
from betatron.optics.correction.changes import Correction
from betatron.optics.correction.circuit_files import GivenTable, read_circuits
from betatron.optics.correction.correctors import default_correctors
from betatron.optics.correction.coupling import (
    correct_coupling,
    default_skew_correctors,
    with_coupling_corrected,
)
from betatron.optics.fit.found_errors import Estimate
from betatron.optics.lattice import lhc
from betatron.optics.lattice.circuits import Circuits
from betatron.optics.lattice.madx.error_files import write_error_files
from betatron.optics.lattice.ring import Ring
from betatron.optics.lattice.skew_circuits import upright_and_skew
from betatron.optics.linear.columns import coupling_columns
from betatron.optics.linear.resonances import closest_approach
from betatron.optics.linear.twiss import Optics
from betatron.optics.observations.measured_machine import MeasuredBeam, MeasuredMachine
from betatron.optics.options import MagnetOptions
from betatron.optics.output.findings import summarise
from betatron.optics.output.report import magnets_report
from betatron.optics.output.rounds import Round, corrected_rounds, with_all_optics
from betatron.optics.output.summary import MagnetsSummary
from betatron.reports import Report


@dataclass(frozen=True, repr=False)
class MagnetsResult:
    """The errors that were found, and the `correction` that the summary, the report and the files show."""

    problem: MeasuredMachine
    estimate: Estimate
    correction: Correction | None = None
    inputs: tuple[Path, ...] = ()  # The files that were read, which `write` never replaces.
    later_corrections: tuple[Correction | None, ...] = ()

    def __repr__(self) -> str:
        return f"<MagnetsResult: {len(self.table)} magnets, {self.summary.beta_beating:.1%} beta-beating>"

    @cached_property
    def rings(self) -> list[Ring]:
        """The fitted machine, for each measurement."""
        fitted = zip(self.problem.rings, self.estimate.optics, strict=True)
        return [ring.with_strengths(optics.strengths) for ring, optics in fitted]

    @property
    def ring(self) -> Ring:
        """The fitted machine of the first measurement."""
        return self.rings[0]

    def correct(
        self,
        circuits: Circuits | GivenTable | None = None,
        max_change: float | None = None,
        *,
        circuit_lists: str | Sequence[str] = (),
        region: str | Sequence[str] = (),
        max_circuits: int | None = None,
        hold_tunes: bool = True,
        round: int = 1,
    ) -> Correction | None:
        """Compute a correction of the fitted machine, with the command's options of these names.

        It is None if there is nothing to correct with. Where a beam was measured several times, it is for the
        beams' first measurements, or with `round` their second ones, and so on.

        >>> result.correct(region="IR5", max_circuits=6).table  # doctest: +SKIP
        """
        lists = {"circuit_lists": circuit_lists, "region": region}
        options = MagnetOptions[str].checked(
            {name: [given] if isinstance(given, str) else given for name, given in lists.items()}
            | {"max_circuits": max_circuits, "hold_tunes": hold_tunes}
            | ({} if max_change is None else {"max_change": max_change})
        )
        if round not in range(1, self.problem.rounds + 1):
            raise InputError(f"there is no round {round}: no beam was measured so often")
        own = Round.of(self.problem, self.estimate, round - 1)
        problem, rings = own.problem, own.problem.rings
        if isinstance(circuits, Circuits) and len(circuits.effects) > len(rings):
            if not (circuits := circuits.of_beams(self.problem.indices_in(own.index))):
                return None
        elif not isinstance(circuits, Circuits):
            sources, known = (
                [] if circuits is None else [circuits],
                problem.circuits | lhc.skew_circuits(rings),
            )
            circuits = (
                read_circuits(sources, known, rings, options.circuit_lists)
                if sources or options.circuit_lists
                else known.only([])
            )
        upright, skew = upright_and_skew(circuits, rings)
        # What a circuit does where the model is wrong is unknown, even in sign.
        modelled = [ring.is_modelled for ring in rings]
        machine, coupling = own.estimate.optics, None
        if own.estimate.coupling and any(one.measured for one in own.estimate.coupling.beams):
            skew = (skew or default_skew_correctors(rings)).confined_to(modelled)
            coupling = correct_coupling(rings, [machine], skew, options.max_change)
        elif skew:
            raise InputError(f"circuits: {skew.names[0]} is a skew circuit, and no coupling was measured")
        # The tunes then stay where the coupling's correction leaves them, so either can go in by itself.
        estimate = replace(own.estimate, optics=coupling.optics if coupling else machine)
        if not (upright := (upright or default_correctors(problem, estimate.optics)).confined_to(modelled)):
            none = np.zeros(0)
            return coupling and Correction(upright, none, none, coupling.optics, rings, coupling=coupling)
        how = options.max_change, options.region, options.max_circuits, options.hold_tunes
        correction = correct(problem, estimate, upright, *how)
        return (
            with_coupling_corrected(correction, machine, coupling, options.max_change)
            if coupling
            else correction
        )

    def with_correction(self, correction: Correction | None, *later: Correction | None) -> "MagnetsResult":
        """The same fit, reported and written with this correction, and these of `later` rounds."""
        return replace(self, correction=correction, later_corrections=later)

    @property
    def corrections(self) -> list[Correction | None]:
        """That of each round."""
        return [self.correction, *self.later_corrections]

    @cached_property
    def _rounds(self) -> list[Round]:
        return corrected_rounds(self.problem, self.estimate, self.corrections)

    @cached_property
    def table(self) -> pd.DataFrame:
        """NAME, FAMILY, the relative gradient ERROR, its SIGMA, its rms before the measurement, PRIOR, the
        fraction of that variance which the measurement RESOLVED, and the RANK among the suspects.

        With coupling, the same for the ROLL in rad.
        """
        magnets = self.problem.magnets
        labels = {"NAME": magnets.names, "FAMILY": [family.name for family in magnets.families]}
        rolls = dict(self.estimate.coupling.rolls.items()) if self.estimate.coupling else {}
        return pd.DataFrame(labels | dict(self.estimate.errors.items()) | rolls)

    def twiss(self, beam: int = 1) -> pd.DataFrame:
        """The fitted optics of a measurement, from 1, with error bars, at each BPM, magnet and IP."""
        if beam not in range(1, len(self.problem.beams) + 1):
            raise InputError(f"there is no beam {beam}: they count from 1, in the order of the measurements")
        return pd.DataFrame(self._fitted_columns(self.problem.beams[beam - 1]))

    @cached_property
    def summary(self) -> MagnetsSummary:
        return summarise(self.problem, self.estimate, self._rounds)

    def report(self) -> Report:
        correction = with_all_optics(self.problem, self.estimate, self._rounds)
        return magnets_report(self.problem, self.estimate, correction, self.summary)

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()

    def write(self, folder: str | Path) -> None:
        """Write the tables, the summary and the report, in place of any earlier result's."""
        with filling(Path(folder), "magnets", self.inputs) as empty:
            self.write_into(empty)

    def write_into(self, folder: Path) -> None:
        """The same, into an empty folder."""
        write_table(folder / "magnets.tfs", self.table)
        if self.estimate.combinations is not None:
            write_table(folder / "combinations.tfs", self.estimate.combinations)
        if self.estimate.coupling:
            write_table(folder / "roll_combinations.tfs", self.estimate.coupling.combinations)
        corrected: dict[int, Optics] = {}
        for one in self._rounds:
            if one.correction:
                one.correction.write(folder / one.folder, one.problem)
                corrected |= dict(
                    zip((beam.place for beam in one.problem.beams), one.correction.optics, strict=True)
                )
        for beam in self.problem.beams:
            self._write_beam(folder / beam.folder, beam, corrected.get(beam.place))
        write_summary(folder, self.summary)
        self.report().write(folder)

    def _write_beam(self, folder: Path, beam: MeasuredBeam, after: Optics | None) -> None:
        ring, optics = beam.ring, self.estimate.optics[beam.place - 1]
        folder.mkdir(exist_ok=True)
        write_error_files(folder, ring, optics.strengths, beam.name)

        def write_optics(name: str, columns: dict[str, Any], nodes: Indices, of: Optics) -> None:
            rows = {title: values[nodes] for title, values in columns.items()}
            coupling = {"CMINUS": abs(closest_approach(of, ring.s))} if of.is_coupled else {}
            write_table(folder / name, rows, Q1=of.tunes[0], Q2=of.tunes[1], BEAM=beam.name, **coupling)

        fitted = self._fitted_columns(beam)
        write_optics("twiss.tfs", fitted, ring.bpms, optics)
        write_optics("twiss_elements.tfs", fitted, np.union1d(ring.magnets, ring.ips), optics)
        if after:
            write_optics("twiss_corrected.tfs", _columns(ring, after), ring.bpms, after)

    def _fitted_columns(self, beam: MeasuredBeam) -> dict[str, Any]:
        optics = self.estimate.optics[beam.place - 1]
        columns = _columns(beam.ring, optics)
        if self.estimate.optics_sigma:
            x, y, dispersion = self.estimate.optics_sigma[beam.place - 1]
            columns |= {"ERRBETX": x * optics.beta[0], "ERRBETY": y * optics.beta[1], "ERRDX": dispersion}
        return columns


def _columns(ring: Ring, optics: Optics) -> dict[str, Any]:
    values = [ring.names, ring.s, *optics.beta, *optics.phase, optics.dispersion[0]]
    columns = dict(zip(("NAME", "S", "BETX", "BETY", "MUX", "MUY", "DX"), values, strict=True))
    return columns | {"DY": optics.dispersion[2]} | coupling_columns(optics) if optics.is_coupled else columns
