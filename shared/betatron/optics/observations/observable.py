"""What every kind of reading has to say about itself. The kinds are in `kinds/`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from betatron.arrays import Floats, Indices
from betatron.optics.lattice.ring import Ring
from betatron.optics.linear.motion import Drive
from betatron.optics.linear.twiss import Optics
from betatron.optics.observations.folder import MeasurementFolder

if TYPE_CHECKING:
    from betatron.optics.observations.measurement import Measurement
    from betatron.optics.observations.readings import Readings

PLANES = ("x", "y")


@dataclass(frozen=True)
class Noise:
    """The variance of each reading of one kind: σ² = fixed + Σₖ sₖ·shapesₖ.

    The fit learns the factors sₖ from the data, starting at 1, since files' error bars are often wrong.

    Attributes:
        fixed: a variance that isn't learned. Readings that have one are never given less weight as outliers.
        always_kept: whether they are never left out, however far off they seem.
        slip_shapes: for a kind that `accumulates`, the same for the error that enters between two readings.
        trusted: whether the factors stay near 1. With few readings, one bad one would discredit them all.
    """

    shapes: list[Floats] = field(default_factory=list)
    fixed: float = 0.0
    slip_shapes: list[Floats] = field(default_factory=list)
    always_kept: bool = False
    trusted: bool = False

    @classmethod
    def stated_and_unstated(cls, errors: Floats, unstated_rms: float) -> Noise:
        """The files' error bars, and a floor that they leave out. It is wider where they give none."""
        return cls([errors**2, unstated_rms**2 * np.where(errors, 1, 10)])


@dataclass(frozen=True)
class Observable(ABC):
    """A quantity of the optics in one plane (0 for x, 1 for y), which can be read at any node of a ring.

    Attributes:
        drive: the exciter, if the quantity is one of driven motion.
        title: what reports call it.
        planes: those in which it exists.
        from_turns: whether it comes from a BPM's turn-by-turn data, so that hiding the BPM hides it.
        accumulates: whether it is a sum along the ring, so that one error shifts all later readings.
        scale_rms: if the analysis gives it only up to a factor common to all BPMs, that factor's rms about 1.
        follows_drive: whether, under a drive, it is a quantity of the driven motion.
        shows_coupling: whether it is of first order in the coupling, so that the fit has to be coupled.
    """

    plane: int = 0
    drive: Drive | None = None

    title: ClassVar[str]
    planes: ClassVar[tuple[int, ...]] = (0, 1)
    from_turns: ClassVar[bool] = False
    accumulates: ClassVar[bool] = False
    scale_rms: ClassVar[float] = 0.0
    follows_drive: ClassVar[bool] = False
    shows_coupling: ClassVar[bool] = False

    @classmethod
    def each_plane(cls) -> list[Self]:
        return [cls(plane) for plane in cls.planes]

    @property
    def label(self) -> str:
        return f"{self.title} {PLANES[self.plane]}" if len(self.planes) > 1 else self.title

    @classmethod
    def read(cls, folder: MeasurementFolder) -> dict[str, Any]:
        """This kind's part of a `Measurement`: by the name of a field, or else of an entry of `others`."""
        return {}

    def place(self, ring: Ring, measurement: Measurement) -> Readings | None:
        """What the measurement has of it, at the ring's nodes and in the units of `predict`."""
        return None

    @abstractmethod
    def predict(self, optics: Optics, nodes: Indices) -> Floats:
        """Its value at these nodes."""

    @abstractmethod
    def derivatives(self, optics: Optics, nodes: Indices) -> Floats:
        """(3, nodes, driving terms): `near`, `around` and the part at the exciter (see `linear.response`)."""

    def scale_derivative(self, predicted: Floats) -> Floats:
        """How the readings change with their common factor."""
        return predicted

    def noise(self, readings: Readings, nominal: Optics) -> Noise:
        """How to weigh these readings, which are all of this kind."""
        return Noise([readings.error**2])

    def name_at(self, ring: Ring, node: int) -> str:
        return str(ring.names[node])

    def fault(self, miss: float, optics: Optics) -> str:
        """The likely cause of a reading that is left out for being `miss` away from the fit."""
        return "faulty"


def on_ring(ring: Ring, table: pd.DataFrame) -> tuple[Indices, Floats, Floats]:
    """The node, VALUE and ERROR of the rows whose NAME the ring has."""
    known = (nodes := ring.nodes_named(table["NAME"])) >= 0
    return nodes[known], table["VALUE"].to_numpy(float)[known], table["ERROR"].to_numpy(float)[known]
