"""Each round of measurements has a correction of its own, for its optics and the machine as it was then."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from betatron.optics.correction.changes import Correction
from betatron.optics.fit.found_errors import Estimate
from betatron.optics.observations.measured_machine import MeasuredMachine


@dataclass(frozen=True)
class Round:
    """What a correction knows of a fit: one round's beams, with the optics that are to be corrected."""

    index: int
    problem: MeasuredMachine
    estimate: Estimate
    correction: Correction | None = None

    @classmethod
    def of(cls, problem: MeasuredMachine, estimate: Estimate, index: int) -> Self:
        beams, optics, sigma = (
            problem.indices_in(index),
            estimate.to_correct or estimate.optics,
            estimate.optics_sigma,
        )
        coupling = estimate.coupling and replace(
            estimate.coupling, beams=[one for one in estimate.coupling.beams if one.beam - 1 in beams]
        )
        own = replace(
            estimate,
            optics=[optics[beam] for beam in beams],
            optics_sigma=sigma and [sigma[beam] for beam in beams],
            coupling=coupling,
            to_correct=None,
        )
        return cls(index, problem.in_round(index), own)

    @property
    def folder(self) -> str:
        return f"correction{self.index + 1}" if self.index else "correction"


def corrected_rounds(
    problem: MeasuredMachine, estimate: Estimate, corrections: Sequence[Correction | None]
) -> list[Round]:
    return [
        replace(Round.of(problem, estimate, index), correction=one) for index, one in enumerate(corrections)
    ]


def with_all_optics(
    problem: MeasuredMachine, estimate: Estimate, rounds: Sequence[Round]
) -> Correction | None:
    """The first round's correction, with `optics` for every measurement, each after its own round's."""
    if not (first := rounds[0].correction):
        return None
    optics = list(estimate.optics)
    for one in rounds:
        for beam, after in zip(one.problem.beams, (one.correction or one.estimate).optics, strict=True):
            optics[beam.place - 1] = after
    return replace(first, optics=optics, rings=problem.rings)
