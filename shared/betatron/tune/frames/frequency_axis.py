"""Putting logged spectra on the bins of a frame, by the frequencies that their file gives."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from betatron.errors import InputError
from betatron.recordings.channel import Axis
from betatron.recordings.headings import hertz_in
from betatron.tune.options import LHC_REVOLUTION_FREQUENCY, MAX_TURNS

FEWEST_BINS = 16
ROUNDING = 0.3  # Of a bin, by which frequencies that are written with few digits may be uneven.
ON_GRID = 0.02  # Of a bin. Frequencies this close to a frame's bins are those bins.
SAME_RING = 2e-4  # Revolution frequencies this close are one, rounded: 11245 and 11245.55 Hz.
LOWEST_IN_HERTZ = 100  # An axis without a unit that ends below this could be in kHz or in MHz.


@dataclass(frozen=True)
class FrequencyAxis:
    """Where each number of a logged spectrum belongs.

    Attributes:
        turns: in the frame whose bins are as wide as the file's.
        columns, bins: the file's numbers from 0 to 0.5 in tune, and the bin of each, which may be fractional.
        frev: in Hz, if it is known or the axis implies it.
    """

    turns: int
    columns: np.ndarray
    bins: np.ndarray
    frev: float | None

    @classmethod
    def of(cls, axis: Axis, whole_turns: int, frev: float | None) -> Self | None:
        """None if the axis only numbers the columns. `whole_turns` is the frame's, if nothing is cropped."""
        order = np.argsort(axis.values)
        values, numbers = axis.values[order], np.arange(len(order))
        if not np.isfinite(values).all():
            raise InputError("some of its frequencies are missing")
        step, first = np.polyfit(numbers, values, 1)
        if not np.abs(first + step * numbers - values).max() < ROUNDING * step:
            raise InputError("its frequencies aren't evenly spaced, each once; save the bins of an FFT")
        unit = hertz_in(axis.name)
        if not unit and (np.diff(values) == 1).all():
            if values[0] in (0, 1):
                return None
            if not axis.is_frequency:
                raise InputError(f"its bins begin at number {values[0]:g}; label them in Hz or in tune")
        is_in_tune = not unit and values[-1] <= 1
        if not (unit or is_in_tune) and values[-1] < LOWEST_IN_HERTZ:
            raise InputError(f"its frequencies, up to {values[-1]:g}, have no unit; head them Hz, kHz or MHz")
        if is_in_tune:
            exact_turns = 1 / step
        else:
            hertz = step * (unit or 1)
            is_two_sided = values[0] < 0
            frev = frev or _implied_frev(
                hertz, first / step, len(values), len(values) if is_two_sided else whole_turns
            )
            exact_turns = (frev or LHC_REVOLUTION_FREQUENCY) / hertz
        exact_turns = _power_of_two_near(exact_turns) or exact_turns
        turns = round(exact_turns)
        bins = (first / step + numbers) * (turns / exact_turns)
        bins = np.rint(bins) if np.abs(bins - np.rint(bins)).max() < ON_GRID else bins
        inside = (bins >= 0) & (bins <= turns / 2)
        if inside.sum() < FEWEST_BINS or turns > MAX_TURNS:
            raise InputError(
                f"{inside.sum()} of its frequencies lie between 0 and 0.5 in tune, "
                f"{1 / exact_turns:.3g} apart; check their unit and --frev"
            )
        return cls(turns, order[inside], bins[inside], frev)

    @property
    def tune_range(self) -> tuple[float, float]:
        return float(self.bins[0] / self.turns), float(self.bins[-1] / self.turns)

    def spread(self, spectra: np.ndarray) -> np.ndarray:
        """The spectra on every bin from 0 to 0.5. Beyond the file's, they keep the level of its ends."""
        grid, whole = np.arange(self.turns // 2 + 1), []
        for row in spectra[:, self.columns]:
            below, above = (np.sort(end)[len(end) // 2] for end in (row[:FEWEST_BINS], row[-FEWEST_BINS:]))
            whole.append(np.interp(grid, self.bins, row, below, above))
        return np.array(whole)


def _implied_frev(step: float, first_bin: float, bins: int, whole_turns: int) -> float | None:
    """From bins `step` Hz wide: a whole FFT spans the revolution frequency. None if they fit the LHC's."""
    is_whole = first_bin < 1 + ROUNDING and _power_of_two_near(whole_turns) == whole_turns
    if is_whole and not _power_of_two_near(LHC_REVOLUTION_FREQUENCY / step):
        return step * whole_turns
    top = (first_bin + bins - 1) * step
    if top > LHC_REVOLUTION_FREQUENCY / 2 + step and abs(top - LHC_REVOLUTION_FREQUENCY) > 2 * step:
        raise InputError(f"its frequencies reach {top:.0f} Hz, beyond the LHC's; give the ring's --frev")
    return None


def _power_of_two_near(turns: float) -> int | None:
    nearest = 2 ** max(round(np.log2(turns)), 0)
    return nearest if abs(turns / nearest - 1) < SAME_RING else None
