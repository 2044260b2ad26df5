"""The driving terms f1001 and f1010, as omc3 and GetLLM derive them from pairs of BPMs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from betatron.arrays import Complexes, Floats, Indices
from betatron.files.tfs import TfsFile
from betatron.optics.lattice.ring import Ring
from betatron.optics.linear.motion import Drive
from betatron.optics.linear.resonances import DIFFERENCE, SUM, driving_term, linearised_driving_term
from betatron.optics.linear.twiss import Optics
from betatron.optics.observations.folder import MeasurementFolder, error_bars, rows_where
from betatron.optics.observations.kinds.phase import phase_table
from betatron.optics.observations.observable import Noise, Observable, on_ring
from betatron.optics.observations.readings import Readings

if TYPE_CHECKING:
    from betatron.optics.observations.measurement import Measurement


# GetLLM's plain file is the driven motion's whenever a free one exists.
_GETLLM_FILES = ("getcouple_free.out", "getcouple.out")
# The noise that the error bars leave out, before the data say otherwise: absolute, and relative to the term.
_UNSTATED_RMS, _RELATIVE_RMS = 1e-3, 0.03
# Beyond this, the analysis has taken one plane's line for the other's.
_LARGEST = 1.0


@dataclass(frozen=True)
class _DrivingTerm(Observable):
    """`plane` is 0 for the real part and 1 for the imaginary one.

    GetLLM's terms are those of the free motion. omc3's are the driven motion's times a factor, so under a
    drive they are fitted as that. `drive` is then the horizontal one.
    """

    vertical_drive: Drive | None = None

    from_turns, shows_coupling = True, True
    getllm_error: ClassVar[str]

    @property
    def label(self) -> str:
        return f"{self.title} {('real', 'imaginary')[self.plane]}"

    @classmethod
    def read(cls, folder: MeasurementFolder) -> dict[str, Any]:
        """A table of NAME, REAL, IMAG, ERRREAL and ERRIMAG. DRIVEN marks omc3's, and SCALED its factor."""
        for name in filter(folder.__contains__, (f"{cls.title}.tfs", *_GETLLM_FILES)):
            if len(table := folder.table(name, ["NAME"], may_be_empty=True)):
                terms = cls._terms(table)
                if name == _GETLLM_FILES[-1] and "_free" in phase_table(folder, "x").path.name.lower():
                    folder.left_out[name] = f"it is the driven motion's, and {_GETLLM_FILES[0]} gives none"
                elif terms.empty:
                    columns = (
                        "REAL and IMAG"
                        if name.endswith(".tfs")
                        else "{0}R and {0}I".format(cls.title.upper())
                    )
                    folder.left_out[f"{cls.title} in {name}"] = f"no row has {columns} of a size from 0 to 1"
                else:
                    return {cls.title: terms}
                break
        return {}

    @classmethod
    def _terms(cls, table: TfsFile) -> pd.DataFrame:
        real, imag = (
            table.numbers("REAL", f"{cls.title.upper()}R"),
            table.numbers("IMAG", f"{cls.title.upper()}I"),
        )
        errors = {part: error_bars(table, part, cls.getllm_error) for part in ("ERRREAL", "ERRIMAG")}
        columns = {"NAME": table.names("NAME"), "REAL": real, "IMAG": imag} | errors
        # Zeros stand for BPMs that the analysis had nothing for.
        rows = rows_where(columns, (np.hypot(real, imag) > 0) & (np.hypot(real, imag) < _LARGEST))
        is_omc3s = "COMPENSATION" in table.headers
        return rows.assign(
            DRIVEN=is_omc3s, SCALED=is_omc3s and "model" in table.headers["COMPENSATION"].lower()
        )

    def place(self, ring: Ring, measurement: Measurement) -> Readings | None:
        # The lines that these were derived from are the same data.
        if (table := measurement.others.get(self.title)) is None or "lines" in measurement.others:
            return None
        kind, factor, (x, y) = self, 1.0, (measurement.drive(ring, plane) for plane in range(2))
        if x and y and x.node == y.node and table["DRIVEN"].all():
            kind = replace(self, drive=x, vertical_drive=y)
            if table["SCALED"].all():
                factor = self._omc3s_factor(measurement.tunes, (x.tune, y.tune))
        part = ("REAL", "IMAG")[self.plane]
        node, value, error = on_ring(ring, table.rename(columns={part: "VALUE", f"ERR{part}": "ERROR"}))
        node, first = np.unique(node, return_index=True)
        return Readings.of(kind, node, value[first] / factor, error[first].clip(max=_LARGEST) / factor)

    def predict(self, optics: Optics, nodes: Indices) -> Floats:
        return self._part(driving_term(optics, self.title, nodes, (self.drive, self.vertical_drive)))

    def derivatives(self, optics: Optics, nodes: Indices) -> Floats:
        term = linearised_driving_term(optics, self.title, nodes, (self.drive, self.vertical_drive))
        return self._part(term.change)

    def _omc3s_factor(self, natural: tuple[float, float], driven: tuple[float, float]) -> float:
        """√|sin 2π(Qx ∓ Qy,d) · sin 2π(Qx,d ∓ Qy)| / |sin 2π(Qx ∓ Qy)|, with − for f1001."""
        sign = -1 if self.title == DIFFERENCE else 1
        tunes = np.array([[natural[0], driven[1]], [driven[0], natural[1]], natural])
        first, second, free = np.abs(np.sin(2 * np.pi * tunes @ [1, sign]))
        return float(np.sqrt(first * second) / free)

    def noise(self, readings: Readings, nominal: Optics) -> Noise:
        """The slope at a BPM comes from the next one, so noise grows as 1/sin of the advance between them."""
        advance = np.diff(nominal.phase[:, readings.node], append=nominal.phase[:, -1:] + 0.1)
        poor = (1 / (np.sin(2 * np.pi * advance) ** 2 + 0.01)).mean(axis=0)
        floor = np.full(len(readings), _UNSTATED_RMS**2)
        return Noise(
            [readings.error**2, floor, floor * poor / np.median(poor), (_RELATIVE_RMS * readings.value) ** 2]
        )

    def _part(self, values: Complexes) -> Floats:
        return values.imag if self.plane else values.real


class DifferenceCoupling(_DrivingTerm):
    title, getllm_error = DIFFERENCE, "FWSTD1"


class SumCoupling(_DrivingTerm):
    title, getllm_error = SUM, "FWSTD2"
