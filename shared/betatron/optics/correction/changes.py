"""A correction: the changes of circuits, what they do to the fitted machine, and their files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from betatron.arrays import Floats
from betatron.errors import InputError
from betatron.files.tfs import write_table
from betatron.optics.correction.circuit_files import changes_as_script
from betatron.optics.lattice.circuits import Circuits
from betatron.optics.lattice.madx.scripts import is_element_name
from betatron.optics.lattice.ring import Ring
from betatron.optics.linear.strengths import Strengths
from betatron.optics.linear.twiss import Optics
from betatron.optics.observations.measured_machine import MeasuredMachine


@dataclass(frozen=True, repr=False)
class Correction:
    """The `changes` to add to the `circuits` in the machine, their `limits`, and the `optics` after them.

    Attributes:
        local: an alternative that undoes only the suspects' errors, with a few circuits near them.
        coupling: the skew circuits' changes. They go with these, and `optics` is after both.
        is_skew: whether these are the skew circuits' changes.
        unrestricted: the correction with all circuits, if this one was held to a region or to a few.
    """

    circuits: Circuits
    changes: Floats
    limits: Floats
    optics: list[Optics]
    rings: Sequence[Ring]
    local: "Correction | None" = None
    unrestricted: "Correction | None" = None
    coupling: "Correction | None" = None
    is_skew: bool = False

    def __repr__(self) -> str:
        return f"<Correction of {len(self.circuits)} circuits>"

    def apply(self, machine: Ring) -> Ring:
        """A ring with the same elements as one of the fitted beams, with these changes and the coupling's."""
        machine = self.coupling.apply(machine) if self.coupling else machine
        for ring, effects in zip(self.rings, self.circuits.effects, strict=True):
            if ring.element_names.equals(machine.element_names):
                change = np.zeros(len(ring.elements))
                change[ring.rows] = effects @ self.changes
                return machine.with_strengths(
                    Strengths(machine.k1l, machine.k1sl if self.is_skew else None).plus(
                        self._stacked(change[machine.rows])
                    )
                )
        raise InputError("the correction is for a ring with other elements")

    @property
    def table(self) -> pd.DataFrame:
        """Each circuit's NAME, the DELTA to add to it in the machine, and its LIMIT."""
        return pd.DataFrame({"NAME": self.circuits.names, "DELTA": self.changes, "LIMIT": self.limits})

    @property
    def used(self) -> Floats:
        """Each change's size, as a fraction of its limit."""
        return np.abs(self.changes) / np.where(self.limits, self.limits, np.inf)

    @property
    def at_limit(self) -> list[str]:
        """The circuits that the correction would change further, if it might."""
        return [self.circuits.names[one] for one in np.flatnonzero(self.used > 0.99)]

    @property
    def foreign_names(self) -> list[str]:
        """The magnets whose names MAD-X doesn't take, such as Xsuite's QF:0."""
        nodes = (np.unique(effects.nonzero()[0]) for effects in self.circuits.effects)
        names = (
            name for ring, own in zip(self.rings, nodes, strict=True) for name in ring.names[own].tolist()
        )
        return [name for name in names if not is_element_name(name)] if self.circuits.are_magnets else []

    def write(self, folder: Path, problem: MeasuredMachine) -> None:
        """As omc3 does: the knob, the same as a script, and its negative, which is for the model."""
        if self.circuits:
            self.write_as(folder, "changeparameters_iter", "correct", problem)
            self._write_script(folder / "changeparameters_iter.madx", -1, "match the model to", problem)
        if self.coupling:
            self.coupling.write_as(folder, "coupling", "correct the coupling of", problem)
            self.coupling._write_script(folder / "coupling.madx", -1, "match the model to", problem)
        if self.local:
            self.local.write_as(folder, "local", "undo only the suspects in", problem)

    def write_as(self, folder: Path, stem: str, purpose: str, problem: MeasuredMachine) -> None:
        """`stem`.tfs and `stem`_correct.madx, which both hold what to add to the machine."""
        folder.mkdir(exist_ok=True)
        hint = "Add DELTA to the machine"
        write_table(folder / f"{stem}.tfs", self.table, HINT=hint, MEASURED=_beams(problem))
        self._write_script(folder / f"{stem}_correct.madx", 1, purpose, problem)

    def _stacked(self, change: Floats) -> Floats:
        return np.r_[0 * change, change] if self.is_skew else change

    def _write_script(self, path: Path, sign: int, purpose: str, problem: MeasuredMachine) -> None:
        # A part of the changes would be another correction, and wouldn't hold the tunes.
        if not self.foreign_names:
            lines = [f"! Changes that {purpose} the machine, as measured on {_beams(problem)}."]
            lines += changes_as_script(self.circuits, sign * self.changes, self.rings, self.is_skew)
            path.write_text("\n".join(lines) + "\n")


def _beams(problem: MeasuredMachine) -> str:
    return " and ".join(beam.name.lower() for beam in problem.beams)
