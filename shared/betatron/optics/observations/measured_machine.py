"""What a magnet job is given, checked and placed on its rings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from betatron.arrays import Floats, Mask
from betatron.optics.lattice.circuits import Circuits
from betatron.optics.lattice.lhc import beam_number
from betatron.optics.lattice.magnets import Magnets
from betatron.optics.lattice.ring import Ring
from betatron.optics.linear.strengths import Strengths
from betatron.optics.linear.twiss import Optics, nominal_optics
from betatron.optics.observations.kinds.tune import Tune
from betatron.optics.observations.measurement import Measurement
from betatron.optics.observations.readings import Readings


@dataclass(frozen=True)
class MeasuredBeam:
    """A measurement with its ring.

    Attributes:
        place: from 1, in the order of the measurements. Results are numbered by it.
        setting: k1l at every node without errors, in 1/m: the nominal one, with any declared correction
            and the `momentum_offset`.
        model: the name under which the ring was given.
        momentum_offset: Δp/p, as far as the measurement's files tell.
        earlier: the measurements of the same beam that were given before it.
        is_in_series: whether any beam of the job was measured more than once.
    """

    place: int
    ring: Ring
    measurement: Measurement
    readings: Readings
    setting: Floats
    model: str = "the model"
    momentum_offset: float = 0.0
    earlier: "tuple[MeasuredBeam, ...]" = field(default=(), repr=False)
    is_in_series: bool = False

    @property
    def first(self) -> int:
        """The `place` of the beam's first measurement."""
        return (self.earlier[0] if self.earlier else self).place

    @property
    def round(self) -> int:
        """From 0. Both beams' measurements of one round are taken to be of one state of the machine."""
        return len(self.earlier)

    @property
    def course(self) -> int:
        """The `place` of the first measurement whose model lists the same elements in the same order."""
        return self.place if self._rows_in_first is None else self.first

    @cached_property
    def places(self) -> Floats:
        """Where each node lies among the elements of the `course`'s model."""
        return self.ring.rows.astype(float) if self._rows_in_first is None else self._rows_in_first

    @cached_property
    def _rows_in_first(self) -> Floats | None:
        if not self.earlier:
            return None
        elements = self.earlier[0].ring.element_names
        rows = elements.get_indexer(pd.Index(self.ring.names))
        known = np.flatnonzero(rows >= 0)
        if (np.diff(rows[known]) < 0).any():
            return None
        return np.interp(
            np.arange(len(rows)), np.r_[-1, known, len(rows)], np.r_[-1, rows[known], len(elements)]
        )

    @property
    def nominal(self) -> Optics:
        return nominal_optics(self.ring, self.is_coupled)

    @cached_property
    def is_coupled(self) -> bool:
        """Whether skew gradients are fitted too."""
        return self.ring.is_coupled or any(kind.shows_coupling for kind, _ in self.readings.by_kind())

    @property
    def is_set_aside(self) -> Mask:
        """The readings in a region that the model doesn't describe. A tune belongs to no place."""
        return ~self.ring.is_modelled[self.readings.node] & ~self.readings.where(
            lambda kind: isinstance(kind, Tune)
        )

    @property
    def stacked_setting(self) -> Floats:
        return Strengths(self.setting, self.ring.k1sl if self.is_coupled else None).stacked

    @property
    def name(self) -> str:
        """For people: the machine's own number, which need not be the `place`, if its BPMs have one."""
        number = beam_number(self.ring)
        if self.is_in_series:
            return f"Beam {number}, measurement {self.place}" if number else f"Measurement {self.place}"
        return f"Beam {number or self.place}"

    @property
    def folder(self) -> str:
        return f"{'measurement' if self.is_in_series else 'beam'}{self.place}"


@dataclass(frozen=True)
class MeasuredMachine:
    """`circuits` are all that are known, whether or not they correct. `inputs` names what else was given.

    With `orbit_is_unknown`, the fit allows for an orbit in the sextupoles.
    """

    beams: list[MeasuredBeam]
    magnets: Magnets
    circuits: Circuits
    inputs: Mapping[str, list[str]] = field(default_factory=dict)
    orbit_is_unknown: bool = False

    @property
    def rings(self) -> list[Ring]:
        return [beam.ring for beam in self.beams]

    @property
    def rounds(self) -> int:
        """How often the most measured beam was measured."""
        return 1 + max(beam.round for beam in self.beams)

    def modelled_only_at(self, nodes: Sequence[Mask]) -> Self:
        """With each beam's ring describing the machine at these nodes alone."""
        beams = [
            replace(beam, ring=replace(beam.ring, is_modelled=mask))
            for beam, mask in zip(self.beams, nodes, strict=True)
        ]
        return replace(self, beams=beams)

    def indices_in(self, round: int) -> list[int]:
        return [index for index, beam in enumerate(self.beams) if beam.round == round]

    def in_round(self, round: int) -> Self:
        """With only that round's measurements, which keep their `place`."""
        if self.rounds == 1:
            return self
        indices = self.indices_in(round)
        beams = [self.beams[index] for index in indices]
        magnets = replace(self.magnets, columns=[self.magnets.columns[index] for index in indices])
        return replace(self, beams=beams, magnets=magnets, circuits=self.circuits.of_beams(indices))
