"""Fitting the tunes and envelopes of given lines to a few channels, by variable projection.

The amplitudes are linear, and are solved for at each step. Levenberg–Marquardt steps move the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from betatron.harmonics.line import Line
from betatron.harmonics.noise import Hum, Whitener
from betatron.harmonics.projection import RESOLUTION, basis_of, inverse, phasors_of, power, waves_of

MOST_STEPS = 20
CONVERGED = 0.003  # The least gain in χ² that is worth a step. It moves the parameters by 0.05 sigma.


@dataclass(frozen=True)
class Signals:
    """A few channels with equal noise and a mean of zero. `values` has a column for each of `turns`."""

    values: np.ndarray
    turns: np.ndarray
    length: int
    whitener: Whitener | None = None
    hum: Hum | None = None

    @property
    def is_complex(self) -> bool:
        return np.iscomplexobj(self.values)

    @property
    def count(self) -> int:
        """Of real numbers."""
        return self.values.size * (1 + self.is_complex)

    @property
    def free_share(self) -> float:
        """Of the noise's degrees of freedom, beside the hum."""
        return 1 - self.hum.share if self.hum else 1.0

    def as_seen(self, waves: np.ndarray) -> np.ndarray:
        return waves if self.is_complex else waves.real

    def spread_out(self, values: np.ndarray) -> np.ndarray:
        """With a column for every turn, and zeros at the missing ones."""
        if len(self.turns) == self.length:
            return values
        whole = np.zeros((*values.shape[:-1], self.length), values.dtype)
        whole[..., self.turns.astype(int)] = values
        return whole

    def whitened(self, values: np.ndarray) -> np.ndarray:
        """Through the filter, and with each mode of the hum brought down to the size of the noise."""
        values = self._filtered(values)
        if self.hum is None:
            return values
        _, modes, heights = self._hum_modes
        return values - values @ modes.conj().T * ((1 - 1 / np.sqrt(1 + heights)) / heights) @ modes

    def without_hum(self, residual: np.ndarray) -> np.ndarray:
        if self.hum is None:
            return residual
        waves, modes, heights = self._hum_modes
        return residual - self._filtered(residual) @ modes.conj().T / (1 + heights) @ waves

    @cached_property
    def white_values(self) -> np.ndarray:
        return self.whitened(self.values)

    def _filtered(self, values: np.ndarray) -> np.ndarray:
        if self.whitener is None:
            return values
        white = self.whitener(self.spread_out(values))
        return white if len(self.turns) == self.length else white[..., self.turns.astype(int)]

    @cached_property
    def _hum_modes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Sums of the hum's waves that are orthogonal once filtered: before, after, and their energies."""
        assert self.hum
        waves = self.hum.waves[:, self.turns.astype(int)]
        filtered = self._filtered(waves)
        heights, mixing = np.linalg.eigh(filtered @ filtered.conj().T)
        return mixing.conj().T @ waves, mixing.conj().T @ filtered, np.maximum(heights, 1e-9)


class Solution:
    """The best amplitudes for these lines, and what they leave of the signals.

    Attributes:
        innovations: what is left, after whitening.
        squares: the sum that the fit minimises.
    """

    def __init__(self, signals: Signals, lines: Sequence[Line]) -> None:
        self.signals, self.lines = signals, tuple(lines)
        self.waves = waves_of(lines, signals.turns)
        basis, values = basis_of(self.waves, signals.is_complex), signals.white_values
        self._basis = signals.whitened(basis)
        self._inverse = inverse(self._basis @ self._basis.conj().T)
        coefficients = self._coefficients(values)
        self.phasors = phasors_of(coefficients[:, 1:])
        self._fitted = coefficients, basis
        self.innovations = values - coefficients @ self._basis
        self.squares = float(power(self.innovations).sum() + RESOLUTION**2 * power(values).sum())

    def _coefficients(self, values: np.ndarray) -> np.ndarray:
        return values @ self._basis.conj().T @ self._inverse

    @cached_property
    def residual(self) -> np.ndarray:
        """What is left, before whitening."""
        if not (self.signals.whitener or self.signals.hum):
            return self.innovations
        return self.signals.without_hum(self.signals.values - np.matmul(*self._fitted))

    @property
    def variance(self) -> float:
        """Of the noise in one real number."""
        linear = len(self.signals.values) * len(self._basis) * (1 + self.signals.is_complex)
        unknowns = linear + sum(line.unknowns for line in self.lines)
        return self.squares / max(self.signals.count * self.signals.free_share - unknowns, 1)

    def gain_over(self, other: "Solution") -> float:
        """Twice the log of the likelihood ratio, which is χ²-distributed if the other is enough."""
        return self.squares / self.variance * float(np.log(other.squares / self.squares))

    def part(self, number: int) -> np.ndarray:
        """What one line adds to each channel, as a complex wave."""
        return self.phasors[:, number, None] * self.waves[number]

    def without(self, number: int) -> np.ndarray:
        """The residual, were that line left out."""
        return self.residual + self.signals.as_seen(self.part(number))

    def swapped(self, number: int, *lines: Line) -> "Solution":
        """With these lines in the place of one, or after the last."""
        return Solution(self.signals, [*self.lines[:number], *lines, *self.lines[number + 1 :]])

    def changes(self, number: int, logs: np.ndarray) -> np.ndarray:
        """How the innovations answer to each row of `logs` being added to the log of a line's wave.

        Each row of the result has all channels' turns, less what the amplitudes can mimic.
        """
        rows = self.signals.as_seen(logs[:, None] * self.part(number))
        flat = self.signals.whitened(np.ascontiguousarray(rows).reshape(-1, rows.shape[-1]))
        return (flat - self._coefficients(flat) @ self._basis).reshape(len(logs), -1)

    def beyond_parameters(self, changes: np.ndarray) -> np.ndarray:
        """`changes`, less what the lines' parameters can mimic too."""
        overlaps = (changes @ self.jacobian.conj().T).real
        return changes - overlaps @ inverse(self.curvature) @ self.jacobian

    def pull(self, changes: np.ndarray) -> np.ndarray:
        """The scalar product of each change with the innovations."""
        return (changes @ self.innovations.conj().ravel()).real

    @cached_property
    def jacobian(self) -> np.ndarray:
        turns = self.signals.turns
        return np.vstack([self.changes(k, line.log_derivatives(turns)) for k, line in enumerate(self.lines)])

    @cached_property
    def curvature(self) -> np.ndarray:
        return (self.jacobian @ self.jacobian.conj().T).real

    def places(self) -> list[slice]:
        """Of each line's parameters, among all."""
        ends = np.cumsum([0, *(len(line.parameters) for line in self.lines)]).tolist()
        return [slice(*pair) for pair in pairwise(ends)]


def refine(solution: Solution, enough: float = CONVERGED) -> Solution:
    """The nearest maximum of the likelihood, to within `enough` in χ²."""
    caution = 0.0
    for _ in range(MOST_STEPS if solution.lines else 0):
        curvature, gradient = solution.curvature, solution.pull(solution.jacobian)
        step = inverse(curvature + caution * np.diag(np.diag(curvature))) @ gradient
        if not step @ gradient > enough * solution.variance:
            break
        places = zip(solution.lines, solution.places(), strict=True)
        trial = Solution(solution.signals, [line.moved(step[place]) for line, place in places])
        if trial.squares < solution.squares:
            solution, caution = trial, caution / 10 * (caution > 1e-5)
        else:
            caution = max(10 * caution, 1e-3)
    return solution
