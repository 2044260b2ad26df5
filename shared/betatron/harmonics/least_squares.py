"""Fitting the tunes and envelopes of given lines to a few channels, by variable projection.

The amplitudes are linear, and are solved for at each step. Levenberg–Marquardt steps move the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betatron.harmonics.line import Line
from betatron.harmonics.projection import RESOLUTION, basis_of, inverse, phasors_of, power, waves_of

MOST_STEPS = 30
CONVERGED = 0.01  # The gain in χ² that a step must promise: it moves the parameters by 0.1 sigma.


@dataclass(frozen=True)
class Signals:
    """A few channels with equal noise and a mean of zero. `values` has a column for each of `turns`."""

    values: np.ndarray
    turns: np.ndarray
    length: int

    @property
    def is_complex(self) -> bool:
        return np.iscomplexobj(self.values)

    @property
    def count(self) -> int:
        """Of real numbers."""
        return self.values.size * (1 + self.is_complex)

    def spread_out(self, values: np.ndarray) -> np.ndarray:
        """With a column for every turn, and zeros at the missing ones."""
        if len(self.turns) == self.length:
            return values
        whole = np.zeros((*values.shape[:-1], self.length), values.dtype)
        whole[..., self.turns.astype(int)] = values
        return whole


class Solution:
    """The best amplitudes for these lines, and what they leave of the signals."""

    def __init__(self, signals: Signals, lines: Sequence[Line]) -> None:
        self.signals, self.lines = signals, tuple(lines)
        self.waves = waves_of(lines, signals.turns)
        self._basis = basis_of(self.waves, signals.is_complex)
        self._inverse = inverse(self._basis @ self._basis.conj().T)
        coefficients = self._coefficients(signals.values)
        self.phasors = phasors_of(coefficients[:, 1:])
        self.residual = signals.values - coefficients @ self._basis
        self.squares = float(power(self.residual).sum() + RESOLUTION**2 * power(signals.values).sum())

    def _coefficients(self, values: np.ndarray) -> np.ndarray:
        return values @ self._basis.conj().T @ self._inverse

    @property
    def variance(self) -> float:
        """Of the noise in one real number."""
        linear = len(self.signals.values) * len(self._basis) * (1 + self.signals.is_complex)
        unknowns = linear + sum(len(line.parameters) for line in self.lines)
        return self.squares / max(self.signals.count - unknowns, 1)

    def gain_over(self, other: "Solution") -> float:
        """Twice the log of the likelihood ratio, which is χ²-distributed if the other is enough."""
        return self.squares / self.variance * float(np.log(other.squares / self.squares))

    def part(self, number: int) -> np.ndarray:
        """What one line adds to each channel, as a complex wave."""
        return self.phasors[:, number, None] * self.waves[number]

    def without(self, number: int) -> np.ndarray:
        """The residual, were that line left out."""
        part = self.part(number)
        return self.residual + (part if self.signals.is_complex else part.real)

    @cached_property
    def jacobian(self) -> np.ndarray:
        """Of shape (parameters, channels, turns), less what the amplitudes can mimic."""
        rows = np.concatenate(
            [
                line.log_derivatives(self.signals.turns)[:, None] * self.part(number)
                for number, line in enumerate(self.lines)
            ]
        )
        flat = (rows if self.signals.is_complex else rows.real).reshape(-1, rows.shape[-1])
        return (flat - self._coefficients(flat) @ self._basis).reshape(rows.shape)

    @cached_property
    def curvature(self) -> np.ndarray:
        rows = self.jacobian.reshape(len(self.jacobian), -1)
        return (rows @ rows.conj().T).real

    def places(self) -> list[slice]:
        """Of each line's parameters, among all."""
        ends = np.cumsum([0, *(len(line.parameters) for line in self.lines)]).tolist()
        return [slice(*pair) for pair in zip(ends, ends[1:], strict=False)]  # noqa: RUF007


def refine(solution: Solution, most_steps: int = MOST_STEPS) -> Solution:
    """The nearest maximum of the likelihood."""
    caution = 0.0
    for _ in range(most_steps if solution.lines else 0):
        curvature = solution.curvature
        gradient = (solution.jacobian.reshape(len(curvature), -1) @ solution.residual.conj().ravel()).real
        step = inverse(curvature + caution * np.diag(np.diag(curvature))) @ gradient
        if not step @ gradient > CONVERGED * solution.variance * (caution > 0) + 1e-4 * solution.variance:
            break
        moved = [
            line.moved(step[place]) for line, place in zip(solution.lines, solution.places(), strict=True)
        ]
        trial = Solution(solution.signals, moved)
        if trial.squares < solution.squares:
            solution, caution = trial, caution / 10 * (caution > 1e-4)
            if not caution and step @ gradient < CONVERGED * solution.variance:
                break
        else:
            caution = max(10 * caution, 0.01)
    return solution
