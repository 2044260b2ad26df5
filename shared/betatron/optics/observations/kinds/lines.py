"""The lines of raw kicks: each oscillation's amplitude in its own plane, and what couples into the other."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from betatron.arrays import Complexes, Floats, Indices
from betatron.errors import InputError
from betatron.optics.lattice.ring import Ring
from betatron.optics.linear.twiss import Optics, nominal_optics
from betatron.optics.observations.folder import MeasurementFolder, error_bars, rows_where
from betatron.optics.observations.observable import PLANES, Noise, Observable
from betatron.optics.observations.readings import Readings

if TYPE_CHECKING:
    from betatron.optics.observations.measurement import Measurement


LINES_FILE = "lines.tfs"
# Before the data say otherwise: the rms of the BPMs' gains about 1, and of their rolls in rad.
_GAIN_RMS, _ROLL_RMS = 0.03, 1e-3


class Amplitude(Observable):
    """The logarithm of the main line's amplitude, which is √β times the kick's size and the BPM's gain.

    The size is a common factor. Each gain is unknown too, and so counts as noise.
    """

    title, from_turns, follows_drive, scale_rms = "amplitude", True, True, 0.3

    @classmethod
    def read(cls, folder: MeasurementFolder) -> dict[str, Any]:
        """A table of NAME, the BPM's PLANE, the oscillation's MODE, the complex LINE, and its ERROR."""
        if LINES_FILE not in folder:
            return {}
        table = folder.table(LINES_FILE, ["NAME", "PLANE", "MODE", "REAL", "IMAG", "ERROR"])
        line = table.numbers("REAL") + 1j * table.numbers("IMAG")
        columns = {name: table.names(name) for name in ("NAME", "PLANE", "MODE")}
        if not np.isin([columns["PLANE"], columns["MODE"]], ["X", "Y"]).all():
            raise InputError(f"{table.path}: PLANE and MODE must be X or Y")
        return {
            "lines": rows_where(
                columns | {"LINE": line, "ERROR": error_bars(table, "ERROR")}, np.abs(line) > 0
            )
        }

    def place(self, ring: Ring, measurement: Measurement) -> Readings | None:
        node, line, error = _lines(ring, measurement, self.plane, self.plane)
        if not len(node):
            return None
        value = np.log(np.abs(line))
        value -= np.median(value - self.predict(nominal_optics(ring), node))
        return Readings.of(self, node, value, error / np.abs(line))

    def predict(self, optics: Optics, nodes: Indices) -> Floats:
        return np.log(np.abs(optics.oscillation(self.plane, self.drive).at(2 * self.plane, nodes)))

    def derivatives(self, optics: Optics, nodes: Indices) -> Floats:
        return (
            optics.oscillation(self.plane, self.drive).linearised(2 * self.plane, nodes).relative_change.real
        )

    def scale_derivative(self, predicted: Floats) -> Floats:
        return np.ones(len(predicted))

    def noise(self, readings: Readings, nominal: Optics) -> Noise:
        return Noise([readings.error**2, np.full(len(readings), _GAIN_RMS**2)])


@dataclass(frozen=True)
class _CrossLine(Observable):
    """An oscillation's line in the other plane, over its main line. `plane` is the oscillation's own.

    Attributes:
        references: for each node, the nearest that has the main line. So a BPM needs only one plane. The
            derivatives leave out the errors between the two, whose effect on the ratio is of second order.
    """

    references: tuple[int, ...] = ()

    from_turns, follows_drive, shows_coupling = True, True, True
    part: ClassVar[str]

    def place(self, ring: Ring, measurement: Measurement) -> Readings | None:
        with_main, main, _ = _lines(ring, measurement, self.plane, self.plane)
        node, line, error = _lines(ring, measurement, 1 - self.plane, self.plane)
        if not (len(node) and len(with_main)):
            return None
        nearest = np.searchsorted((ring.s[with_main[1:]] + ring.s[with_main[:-1]]) / 2, ring.s)
        nearest[with_main] = np.arange(len(with_main))
        kind, divisor = replace(self, references=tuple(with_main[nearest].tolist())), main[nearest[node]]
        return Readings.of(kind, node, getattr(line / divisor, self.part), error / np.abs(divisor))

    def predict(self, optics: Optics, nodes: Indices) -> Floats:
        return getattr(self._ratio(optics.oscillation(self.plane, self.drive).at, nodes), self.part)

    def derivatives(self, optics: Optics, nodes: Indices) -> Floats:
        ratio = self._ratio(optics.oscillation(self.plane, self.drive).linearised, nodes)
        return getattr(ratio.change, self.part)

    def noise(self, readings: Readings, nominal: Optics) -> Noise:
        """A BPM's roll adds to the ratio, and its two gains multiply it."""
        return Noise(
            [readings.error**2, np.full(len(readings), _ROLL_RMS**2), (_GAIN_RMS * readings.value) ** 2]
        )

    def _ratio(self, motion: Any, nodes: Indices) -> Any:
        references = np.array(self.references)[nodes] if self.references else nodes
        return motion(2 - 2 * self.plane, nodes) / motion(2 * self.plane, references)


class CrossLineInPhase(_CrossLine):
    title, part = "coupling line in phase", "real"


class CrossLineInQuadrature(_CrossLine):
    title, part = "coupling line in quadrature", "imag"


def _lines(ring: Ring, measurement: Measurement, plane: int, mode: int) -> tuple[Indices, Complexes, Floats]:
    """The nodes, in order, where a BPM of this plane has this mode's line; the lines; and their errors."""
    if (table := measurement.others.get("lines")) is None:
        return np.empty(0, np.intp), np.empty(0, complex), np.empty(0)
    table = table[(table["PLANE"] == PLANES[plane].upper()) & (table["MODE"] == PLANES[mode].upper())]
    node, rows = np.unique(ring.nodes_named(table["NAME"]), return_index=True)
    return (
        node[node >= 0],
        table["LINE"].to_numpy()[rows[node >= 0]],
        table["ERROR"].to_numpy()[rows[node >= 0]],
    )
