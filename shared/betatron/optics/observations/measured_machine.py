"""What a magnet job is given, checked and placed on its rings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from betatron.arrays import Floats
from betatron.optics.lattice.circuits import Circuits
from betatron.optics.lattice.lhc import beam_number
from betatron.optics.lattice.magnets import Magnets
from betatron.optics.lattice.ring import Ring
from betatron.optics.linear.strengths import Strengths
from betatron.optics.linear.twiss import Optics, nominal_optics
from betatron.optics.observations.measurement import Measurement
from betatron.optics.observations.readings import Readings


@dataclass(frozen=True)
class MeasuredBeam:
    """A measurement with its ring.

    Attributes:
        place: 1 or 2, in the order of the measurements. Results are numbered by it.
        setting: k1l at every node without errors, in 1/m: the nominal one, with any declared correction
            and the `momentum_offset`.
        model: the name under which the ring was given.
        momentum_offset: Δp/p, as far as the measurement's files tell.
    """

    place: int
    ring: Ring
    measurement: Measurement
    readings: Readings
    setting: Floats
    model: str = "the model"
    momentum_offset: float = 0.0

    @property
    def nominal(self) -> Optics:
        return nominal_optics(self.ring, self.is_coupled)

    @cached_property
    def is_coupled(self) -> bool:
        """Whether skew gradients are fitted too."""
        return self.ring.is_coupled or any(kind.shows_coupling for kind, _ in self.readings.by_kind())

    @property
    def stacked_setting(self) -> Floats:
        return Strengths(self.setting, self.ring.k1sl if self.is_coupled else None).stacked

    @property
    def name(self) -> str:
        """For people: the machine's own number, which need not be the `place`, if its BPMs have one."""
        return f"Beam {beam_number(self.ring) or self.place}"

    @property
    def folder(self) -> str:
        return f"beam{self.place}"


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
