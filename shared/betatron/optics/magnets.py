"""From models and measurements to each magnet's error."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from betatron.errors import InputError
from betatron.optics.families import Magnets
from betatron.optics.fit import Fit, Pairs, fit_errors, match_pairs
from betatron.optics.madx.lattice import error_table
from betatron.optics.measurement import PLANES, Measurement, read_measurement, robust_rms
from betatron.optics.model import load_rings
from betatron.optics.ring import Ring
from betatron.optics.summary import MagnetsSummary, PlaneSummary
from betatron.optics.tables import write_table
from betatron.optics.twiss import nominal_optics
from betatron.reports import Figure, Report


@dataclass(frozen=True)
class MagnetsResult:
    rings: list[Ring]
    magnets: Magnets
    data: list[Pairs]
    fit: Fit

    @property
    def table(self) -> pd.DataFrame:
        """NAME, FAMILY, and the relative gradient ERROR with its SIGMA."""
        return pd.DataFrame(
            {
                "NAME": self.magnets.names,
                "FAMILY": [family.name for family in self.magnets.families],
                "ERROR": self.fit.errors,
                "SIGMA": np.sqrt(np.diag(self.fit.covariance)),
            }
        )

    @property
    def summary(self) -> MagnetsSummary:
        planes = []
        for pairs in self.data:
            ring, fitted = self.rings[pairs.beam], self.fit.optics[pairs.beam]
            nominal = nominal_optics(ring)
            beating = (fitted.beta / nominal.beta - 1)[pairs.plane, ring.bpms]
            planes.append(
                PlaneSummary(
                    beam=pairs.beam + 1,
                    plane=PLANES[pairs.plane],
                    pairs=len(pairs.sigma),
                    residual_before=robust_rms(pairs.residual(nominal)),
                    residual_after=robust_rms(pairs.residual(fitted)),
                    beta_beating=float(np.sqrt(np.mean(beating**2))),
                )
            )
        return MagnetsSummary(
            method="fit", magnets=len(self.magnets.names), iterations=self.fit.iterations, planes=planes
        )

    def report(self) -> Report:
        bars = [
            {"name": family, "mode": "markers", "x": rows.index.to_numpy(), "text": rows["NAME"].tolist()}
            | {"y": 1e4 * rows["ERROR"].to_numpy(), "error_y": {"array": 1e4 * rows["SIGMA"].to_numpy()}}
            for family, rows in self.table.groupby("FAMILY")
        ]
        figures = [Figure("Gradient errors", "Magnet, in ring order", "Relative error [1e-4]", bars)]
        for pairs in self.data:
            ring = self.rings[pairs.beam]
            models = {"nominal": nominal_optics(ring), "fitted": self.fit.optics[pairs.beam]}
            traces = [
                {"name": f"measured − {name}", "mode": "markers", "x": ring.s[pairs.start]}
                | {"y": pairs.residual(optics)}
                for name, optics in models.items()
            ]
            title = f"Beam {pairs.beam + 1}, {PLANES[pairs.plane]}"
            figures.append(Figure(title, "s [m]", "Phase advance [2π]", traces))
        facts = {
            f"Beam {plane.beam} {plane.plane}, phase residual [1e-3 × 2π]": (
                f"{1e3 * plane.residual_before:.1f} → {1e3 * plane.residual_after:.1f}"
            )
            for plane in self.summary.planes
        }
        return Report("Magnet errors", facts, [*figures])

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        write_table(folder / "magnets.tfs", self.table)
        for beam, (ring, optics) in enumerate(zip(self.rings, self.fit.optics, strict=True), start=1):
            beam_folder = folder / f"beam{beam}"
            beam_folder.mkdir(exist_ok=True)
            change = ring.direction * (optics.k1l - ring.k1l)[ring.magnets]
            errors = error_table(dict(zip(ring.names[ring.magnets].tolist(), change, strict=True)))
            write_table(beam_folder / "errors.tfs", errors, NAME="EFIELD", TYPE="EFIELD")
            values = [ring.names, ring.s, *optics.beta, *optics.phase, optics.dispersion[0]]
            columns = ["NAME", "S", "BETX", "BETY", "MUX", "MUY", "DX"]
            fitted = pd.DataFrame(dict(zip(columns, values, strict=True))).iloc[ring.bpms]
            write_table(beam_folder / "twiss.tfs", fitted, Q1=optics.tunes[0], Q2=optics.tunes[1])
        (folder / "summary.json").write_text(self.summary.model_dump_json(indent=2))
        self.report().write(folder)


def find_magnet_errors(models: Sequence[str | Path], measurements: Sequence[str | Path]) -> MagnetsResult:
    """Fit every quadrupole's gradient error to the measurements of one beam or both.

    Args:
        models: for each beam, a twiss table, an omc3 model folder or a lattice. One two-beam
            lattice serves both.
        measurements: for each beam, an omc3 or GetLLM folder.
    """
    if len(models) not in (1, len(measurements)):
        raise InputError("give one model for each measurement")
    measured = [read_measurement(folder) for folder in measurements]
    loaded = {model: load_rings(model) for model in models}
    rings = [_ring_of(one, loaded[models[beam % len(models)]]) for beam, one in enumerate(measured)]
    data = [pairs for beam, one in enumerate(measured) for pairs in match_pairs(beam, rings[beam], one)]
    magnets = Magnets.of(rings)
    return MagnetsResult(rings, magnets, data, fit_errors(rings, magnets, data))


def _ring_of(measurement: Measurement, rings: Sequence[Ring]) -> Ring:
    """The beam of a lattice that has the measurement's BPMs."""
    return max(rings, key=lambda ring: measurement.phases[0]["NAME"].isin(ring.names).sum())
