"""The result of `find_magnet_errors`, as tables and files."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from betatron.errors import InputError
from betatron.optics.correction import Correction, correct
from betatron.optics.estimate import Estimate
from betatron.optics.fit.solve import Problem
from betatron.optics.madx.lattice import error_table
from betatron.optics.measurement import PLANES, Measurement, rms, robust_rms
from betatron.optics.report import magnets_report
from betatron.optics.summary import BetaStar, MagnetsSummary, PlaneSummary
from betatron.optics.tables import write_table
from betatron.optics.twiss import Optics
from betatron.reports import Report

# Errors this many times the prior's usually mean that the machine didn't run the model's settings.
_SURPRISING_SCALE = 5.0
_WIDE_GAP = 0.2
# Not every result has these, and an earlier one's correction must not pass for this one's.
_OPTIONAL_FILES = (
    "combinations.tfs",
    "beam1/twiss_corrected.tfs",
    *(f"beam2/{name}.tfs" for name in ("errors", "twiss", "twiss_elements", "twiss_corrected")),
    *(f"correction/changeparameters_iter{end}" for end in (".madx", "_correct.madx", ".tfs")),
)


@dataclass(frozen=True)
class MagnetsResult:
    """`correctors` is the wiring of the circuits to correct with."""

    problem: Problem
    measurements: list[Measurement]
    estimate: Estimate
    correctors: pd.DataFrame
    max_change: float

    @cached_property
    def correction(self) -> Correction | None:
        """None for a ring whose circuits aren't known."""
        if self.correctors.empty:
            return None
        return correct(self.problem.rings, self.estimate.optics, self.correctors, self.max_change)

    @cached_property
    def table(self) -> pd.DataFrame:
        """NAME, FAMILY, the relative gradient ERROR, its SIGMA, its rms before the measurement, PRIOR, the
        fraction of that variance which the measurement RESOLVED, and the RANK among the suspects."""
        magnets = self.problem.magnets
        labels = pd.DataFrame({"NAME": magnets.names, "FAMILY": [family.name for family in magnets.families]})
        return labels.join(self.estimate.errors)

    def twiss(self, beam: int = 1) -> pd.DataFrame:
        """The fitted optics of measurement 1 or 2, with error bars, at each BPM, magnet and IP."""
        if beam not in range(1, len(self.measurements) + 1):
            raise InputError(f"there is no beam {beam}: they count from 1, in the order of the measurements")
        optics, sigma = self.estimate.optics[beam - 1], self.estimate.optics_sigma
        table = self._optics_table(beam - 1, optics)
        if sigma:
            table["ERRBETX"], table["ERRBETY"] = sigma[beam - 1][:2] * optics.beta
            table["ERRDX"] = sigma[beam - 1][2]
        return table

    @cached_property
    def summary(self) -> MagnetsSummary:
        estimate, beams = self.estimate, range(len(self.measurements))
        planes = [self._plane_summary(beam, plane) for beam in beams for plane in range(2)]
        corrected = np.array([plane.beta_beating_corrected for plane in planes], float)
        return MagnetsSummary(
            method=estimate.method,
            magnets=len(self.table),
            iterations=estimate.iterations,
            error_scale=estimate.scale,
            residual_held_out=robust_rms(np.concatenate([one for beam in estimate.held_out for one in beam])),
            beta_beating=rms(np.array([plane.beta_beating for plane in planes])),
            beta_beating_corrected=rms(corrected) if self.correction else None,
            correctors=len(self.correction.table) if self.correction else 0,
            planes=planes,
            beta_star=[star for beam in beams for star in self._beta_stars(beam)],
            suspects=estimate.suspects,
            rejected=estimate.rejected,
            warnings=self._warnings(planes),
        )

    def report(self) -> Report:
        return magnets_report(self.problem, self.measurements, self.estimate, self.correction, self.summary)

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()

    def write(self, folder: str | Path) -> None:
        """Write the tables, the summary and the report, in place of any earlier result's."""
        """Write the tables, the summary and the report, in place of any earlier result's."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        for name in _OPTIONAL_FILES:
            (folder / name).unlink(missing_ok=True)
        for stale in [path for pattern in _OPTIONAL_FILES for path in folder.glob(pattern)]:
            stale.unlink()
        write_table(folder / "magnets.tfs", self.table)
        if self.estimate.combinations is not None:
            write_table(folder / "combinations.tfs", self.estimate.combinations)
        if self.correction:
            self.correction.write(folder / "correction")
        for beam, (ring, optics) in enumerate(zip(self.problem.rings, self.estimate.optics, strict=True)):
            own = folder / f"beam{beam + 1}"
            own.mkdir(exist_ok=True)
            change = pd.Series(ring.direction * (optics.k1l - ring.k1l), ring.names)
            errors = error_table(change[(change != 0) | (ring.k1l != 0)].to_dict())
            write_table(own / "errors.tfs", errors, NAME="EFIELD", TYPE="EFIELD")
            fitted, tunes = self.twiss(beam + 1), dict(zip(("Q1", "Q2"), optics.tunes, strict=True))
            write_table(own / "twiss.tfs", fitted.iloc[ring.bpms], **tunes)
            write_table(own / "twiss_elements.tfs", fitted.iloc[np.union1d(ring.magnets, ring.ips)], **tunes)
            if self.correction:
                after = self.correction.optics[beam]
                table = self._optics_table(beam, after).iloc[ring.bpms]
                write_table(own / "twiss_corrected.tfs", table, Q1=after.tunes[0], Q2=after.tunes[1])
        (folder / "summary.json").write_text(self.summary.model_dump_json(indent=2))
        self.report().write(folder)

    def _optics_table(self, beam: int, optics: Optics) -> pd.DataFrame:
        ring = self.problem.rings[beam]
        columns = [ring.names, ring.s, *optics.beta, *optics.phase, optics.dispersion[0]]
        return pd.DataFrame(
            dict(zip(("NAME", "S", "BETX", "BETY", "MUX", "MUY", "DX"), columns, strict=True))
        )

    def _plane_summary(self, beam: int, plane: int) -> PlaneSummary:
        read, nominal = self.problem.readings[beam], self.problem.nominal[beam]
        fitted, sigma, bpms = (
            self.estimate.optics[beam],
            self.estimate.optics_sigma,
            self.problem.rings[beam].bpms,
        )

        def beating(optics: Optics) -> float:
            return rms((optics.beta / nominal.beta - 1)[plane, bpms])

        return PlaneSummary(
            beam=beam + 1,
            plane=PLANES[plane],
            pairs=len(read.arrivals(plane)),
            residual_before=robust_rms(read.advance_residual(plane, read.residual(nominal))),
            residual_after=robust_rms(read.advance_residual(plane, read.residual(fitted))),
            residual_held_out=robust_rms(self.estimate.held_out[beam][plane]),
            beta_beating=beating(fitted),
            beta_sigma=rms(sigma[beam][plane, bpms]) if sigma else None,
            beta_beating_corrected=beating(self.correction.optics[beam]) if self.correction else None,
        )

    def _beta_stars(self, beam: int) -> list[BetaStar]:
        ring, beta, sigma = (
            self.problem.rings[beam],
            self.estimate.optics[beam].beta,
            self.estimate.optics_sigma,
        )
        return [
            BetaStar(
                beam=beam + 1,
                name=str(ring.names[node]),
                plane=PLANES[plane],
                nominal=self.problem.nominal[beam].beta[plane, node],
                beta=beta[plane, node],
                sigma=sigma[beam][plane, node] * beta[plane, node] if sigma else None,
            )
            for node in ring.ips
            for plane in range(2)
        ]

    def _warnings(self, planes: list[PlaneSummary]) -> list[str]:
        found = self.estimate.warnings + [
            f"Beam {one.beam} {one.plane}: held-out BPMs are predicted no better than by the model."
            for one in planes
            if one.residual_held_out > one.residual_before
        ]
        found += [
            f"Beam {one.beam}: {one.quantity} is {one.miss:+.4f} from what the phases say, and was left out."
            for one in self.estimate.rejected
            if one.quantity.startswith("tune")
        ]
        for one in planes:
            ring, read = self.problem.rings[one.beam - 1], self.problem.readings[one.beam - 1]
            s = ring.s[read.node[read.quantity == PLANES.index(one.plane)]]
            if (gap := np.diff(s, append=s[0] + ring.s[-1]).max() / ring.s[-1]) > _WIDE_GAP:
                found.append(
                    f"Beam {one.beam} {one.plane}: {gap:.0%} of the ring has no BPM; is a file cut off?"
                )
        if (scale := self.estimate.scale or 0) > _SURPRISING_SCALE:
            found.append(
                f"The errors are {scale:.0f} times the prior's: were the machine's settings the model's?"
            )
        if not self.correction:
            found.append(
                "There is no correction, because this ring's circuits aren't known: give `circuits`."
            )
        return found
