"""The model's optics at the BPMs that the kicks have, free and driven."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from betatron.arrays import Complexes, Floats, wrap
from betatron.errors import InputError


@dataclass(frozen=True)
class BpmModel:
    """The BPMs in the ring's order. Arrays have a row for each plane; phases and `tunes` are whole, in 2π."""

    twiss: pd.DataFrame
    names: pd.Index
    s: Floats
    beta: Floats
    phase: Floats
    dispersion: Floats
    tunes: Floats

    @classmethod
    def of(cls, twiss: pd.DataFrame, bpms: Collection[str]) -> Self:
        """`twiss` has every element, by its name, and ends at the ring's end."""
        rows = twiss[twiss.index.isin(list(bpms))]

        def both(stem: str) -> Floats:
            return rows.reindex(columns=[f"{stem}X", f"{stem}Y"], fill_value=0.0).to_numpy(float).T

        tunes = twiss[["MUX", "MUY"]].iloc[-1].to_numpy(float)
        return cls(twiss, rows.index, rows["S"].to_numpy(float), both("BET"), both("MU"), both("D"), tunes)

    def exciters(self, given: Sequence[str]) -> list[str | None]:
        """For x and y: those given, of which one serves both."""
        names = [name.upper() for name in given]
        if unknown := [name for name in names if name not in self.twiss.index]:
            raise InputError(f"the exciter {unknown[0][:60]} is no element of the model")
        return [names[0], names[-1]] if names else [None, None]

    def driven_over_free(
        self, plane: int, exciter: str, drive: float, natural: float, beating: Floats | float = 0.0
    ) -> Complexes:
        """At each BPM, the driven motion over the free one, both as √β·exp(2πi·μ).

        With θ the phase since the exciter less half a turn's, and λ = sin π(Qd − Q) / sin π(Qd + Q), that is
        (1 − λ·exp(−2iθ)) / √(1 − λ²). The phase also steps by Qd − Q at the exciter. `beating` is what the
        machine adds to the model's phase, counted from the exciter.
        """
        since = self.phase[plane] - self.twiss.at[exciter, f"MU{'XY'[plane]}"]
        is_before = self.twiss.index.get_indexer(self.names) < self.twiss.index.get_loc(exciter)
        tune = self.tunes[plane] + wrap(natural - self.tunes)[plane]
        step = wrap(np.array(drive - natural))
        size = np.sin(np.pi * step) / np.sin(np.pi * (2 * tune + step))
        wave = 1 - size * np.exp(-4j * np.pi * (since + beating + tune * (is_before - 0.5)))
        return wave * np.exp(-2j * np.pi * step * is_before) / np.sqrt(abs(1 - size**2))
