"""What a set of kicks measures of a ring."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from betatron.arrays import Complexes, Floats, wrap
from betatron.errors import InputError
from betatron.kicks.combined.averaging import ModeLines, average_mode, with_other_momenta
from betatron.kicks.combined.coupling import DrivingTerms
from betatron.kicks.combined.model import BpmModel
from betatron.kicks.combined.momentum import Orbits
from betatron.kicks.combined.placing import FEWEST_BPMS, WRONG_PHASE, PlacedKick, place_kick
from betatron.kicks.combined.wiring import wave_through
from betatron.kicks.options import NO_EXCITER
from betatron.kicks.single.kick import Kick
from betatron.kicks.summary import PLANES, FaultyBpm
from betatron.kicks.tunes import MeanTune

# The BPMs whose phases give the exciter's own, and how well they do, in 2π.
_BESIDE_THE_EXCITER, _BEATING_ERROR = 8, 0.003
_ERRATIC = 0.3  # The share of the kicks from which a BPM's wrong phase rules it out of all.


@dataclass(frozen=True)
class MeasuredPlane:
    """One plane's oscillation on momentum. `natural` is the model's tune where a drive hides the beam's."""

    model: BpmModel
    lines: ModeLines
    tune: MeanTune
    exciter: str | None

    @property
    def natural(self) -> float:
        return self.tune.natural or self.model.tunes[self.lines.mode] % 1

    @cached_property
    def model_motion(self) -> Complexes:
        """√β·exp(2πi·μ) of the free model."""
        return np.sqrt(self.model.beta[self.lines.mode]) * np.exp(
            2j * np.pi * self.model.phase[self.lines.mode]
        )

    @cached_property
    def driven_model(self) -> Complexes:
        """What the model would show under this drive. The free model, if there is no exciter."""
        if not self.exciter:
            return self.model_motion
        nominal = self.model.tunes[self.lines.mode]
        return self.model_motion * self.model.driven_over_free(
            self.lines.mode, self.exciter, self.tune.line, nominal
        )

    @cached_property
    def free(self) -> Complexes | None:
        """The main line as a free kick would show it. None if the place of the drive isn't known."""
        if not self.exciter:
            return None if self.tune.driven else self.lines.main
        mode, seen, exciter = (
            self.lines.mode,
            np.flatnonzero(self.lines.measured),
            self.model.twiss.loc[self.exciter],
        )
        near = seen[np.argsort(np.abs(self.model.s[seen] - exciter["S"]))[:_BESIDE_THE_EXCITER]]
        weights = 1 / (_BEATING_ERROR**2 * (1 + np.arange(len(near)) ** 2 / 4) + self.phase_errors[near] ** 2)
        offsets, beating = (
            self.model.phase[mode, near] - exciter[f"MU{'XY'[mode]}"],
            np.zeros(len(self.model.s)),
        )
        # The drive's wave runs with the machine's phase, not the model's.
        for _ in range(3):
            wave = self.model.driven_over_free(mode, self.exciter, self.tune.line, self.natural, beating)
            free = self.lines.main / wave
            beating = np.nan_to_num(np.angle(free / self.model_motion)) / (2 * np.pi)
            beating -= beating[near[0]] + wave_through(
                wrap(beating[near] - beating[near[0]]), weights, offsets
            )
        return free

    @property
    def phase_errors(self) -> Floats:
        """Of the main line, from the noise, in 2π."""
        return self.lines.relative_errors / (2 * np.pi)

    @property
    def free_errors(self) -> Floats:
        """Of `free`'s phases. They add what the exciter's own phase leaves uncertain of the drive's wave."""
        size = np.sin(np.pi * (self.tune.line - self.natural)) / np.sin(
            np.pi * (self.tune.line + self.natural)
        )
        return np.hypot(self.phase_errors, np.sqrt(2) * size * _BEATING_ERROR)


@dataclass(frozen=True)
class MeasuredOptics:
    """`planes` has those that oscillate, by number. `metres` is the length of the files' unit."""

    model: BpmModel
    kicks: list[PlacedKick]
    orbits: Orbits
    planes: dict[int, MeasuredPlane]
    metres: float

    @classmethod
    def of(cls, kicks: Sequence[Kick], twiss: pd.DataFrame, exciter: Sequence[str], metres: float) -> Self:
        """`twiss` has every element of the model, by name. `exciter` is the option of that name."""
        model = BpmModel.of(twiss, {name for kick in kicks for name in kick.names.tolist()})
        is_free = [name.lower() for name in exciter] == [NO_EXCITER]
        exciters = model.exciters([] if is_free else exciter)
        placed = [place_kick(kick, model, not is_free if exciter else None) for kick in kicks]
        _drop_erratic(placed, model)
        orbits, planes = Orbits.of(placed, model, metres), {}
        for mode in (0, 1):
            central = [placed[n] for n in np.flatnonzero(orbits.on_momentum) if placed[n].facts.motions[mode]]
            if tune := MeanTune.of([kick.facts for kick in central], mode):
                lines = average_mode(central, mode)
                sides = [[n for n in side if placed[n].facts.motions[mode]] for side in orbits.sides()]
                if all(sides):
                    others = [average_mode([placed[n] for n in side], mode) for side in sides]
                    lines = with_other_momenta(
                        lines, others, np.array([orbits.momenta[n].mean() for n in sides])
                    )
                if lines.measured.sum() < FEWEST_BPMS:
                    raise InputError(f"the kicks share too few BPMs in {PLANES[mode]} to be averaged")
                planes[mode] = MeasuredPlane(model, lines, tune, exciters[mode] if tune.driven else None)
        return cls(model, placed, orbits, planes, metres)

    def driven_at(self, exciters: Mapping[int, str]) -> Self:
        """With these planes' exciters."""
        placed = {mode: replace(self.planes[mode], exciter=name) for mode, name in exciters.items()}
        return replace(self, planes=self.planes | placed)

    @cached_property
    def naturals(self) -> Floats:
        return np.array(
            [self.planes[n].natural if n in self.planes else self.model.tunes[n] % 1 for n in (0, 1)]
        )

    @cached_property
    def tunes(self) -> Floats:
        """Of the lines."""
        return np.array([self.planes[n].tune.line if n in self.planes else self.naturals[n] for n in (0, 1)])

    @cached_property
    def driving_terms(self) -> DrivingTerms | None:
        if len(self.planes) < 2:
            return None
        free = np.array([one.lines.main if one.free is None else one.free for one in self.planes.values()])
        return DrivingTerms.of(
            [self.planes[n].lines for n in (0, 1)], free, self.model, self.tunes, self.naturals
        )

    @cached_property
    def actions(self) -> Floats:
        """(kicks, planes): 2J = amplitude² / β in m, at the median BPM. Zero in a plane that is still."""
        mains = np.array([[kick.phasors[n, :, n] for n in (0, 1)] for kick in self.kicks])
        each = np.ma.masked_invalid(np.abs(self.metres * mains) ** 2 / self.model.beta)
        return np.ma.median(each, axis=2).filled(0)


def _drop_erratic(kicks: Sequence[PlacedKick], model: BpmModel) -> None:
    """A BPM whose phase is often wrong is right, or seems reversed, only by chance in the other kicks."""
    wrong = Counter(
        (one.name, one.plane) for kick in kicks for one in kick.facts.faults if one.reason == WRONG_PHASE
    )
    for (name, plane), count in wrong.items():
        if count < _ERRATIC * len(kicks):
            continue
        place = PLANES.index(plane), model.names.get_loc(name)
        for kick in kicks:
            if np.isfinite(kick.orbit[place]):
                kick.phasors[place], kick.orbit[place] = np.nan, np.nan
                kick.facts.faults = [
                    one for one in kick.facts.faults if (one.name, one.plane) != (name, plane)
                ]
                kick.facts.faults.append(
                    FaultyBpm(name=name, plane=plane, reason=WRONG_PHASE, repaired=False)
                )
