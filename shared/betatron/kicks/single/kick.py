"""The analysis of one kick, and what is kept of it."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from threadpoolctl import threadpool_limits

from betatron.arrays import Complexes, Floats, Indices, Mask, Singles
from betatron.errors import InputError
from betatron.harmonics import usable_turns
from betatron.harmonics.projection import phasors_of
from betatron.kicks.single.channels import ChannelFits, fit_channels
from betatron.kicks.single.motion import Profile, are_driven, driven_motion, free_motion
from betatron.kicks.single.record import Record
from betatron.kicks.single.search import ENOUGH_BPMS, Spectra
from betatron.kicks.single.waves import Waves
from betatron.kicks.summary import PLANES, FaultyBpm, Motion
from betatron.recordings.bpm_turns import BpmTurns

_SHOWN_POINTS = 1024
# BPMs before the kicker see a kick one turn later than the others, and some are a turn or two off.
_AFTER_THE_KICK = 3
_FEW_BPMS = f"With fewer than {ENOUGH_BPMS} BPMs, a line of interference can't be told from the beam's."
# An envelope is slower than the beat of the two tunes. What that leaves of a quick decay goes to the other
# plane's line: in tracking, this share of the oscillation over the cube of the beats in its decay time.
_LEAK, _NO_LEAK_BEATS = 7e-3, 2.0
_QUICK_DECAY = (
    "A kick decays within one beat of the two tunes, which looks like coupling. The coupling's error bars "
    "allow for that; smaller kicks, a lower chromaticity or a drive would measure it better."
)


class KickFacts(BaseModel):
    """`motions` has x and y, or None for a plane that is still. `turns` are the first and the last used."""

    file: str
    bunch: int
    time: float | None
    turns: tuple[int, int]
    motions: list[Motion | None]
    faults: list[FaultyBpm]
    warnings: list[str] = []


@dataclass(frozen=True)
class Kick:
    """One bunch in one acquisition, with a row for each good channel. Positions are in the file's unit.

    Attributes:
        phasors: (channels, 2): the amplitude and phase of the x mode and of the y mode, below a tune of 0.5.
            NaN for a mode that doesn't oscillate.
        errors: of their real and imaginary parts.
        spectra: (2, points), from a tune of 0 to 0.5: each plane's power over its mean.
        envelopes: (2, points), over the turns used: each mode's amplitude over its highest.
    """

    facts: KickFacts
    names: NDArray[np.str_]
    planes: Indices
    phasors: Complexes
    errors: Floats
    orbit: Floats
    orbit_errors: Floats
    spectra: Singles
    envelopes: Singles

    @property
    def label(self) -> str:
        return self.facts.file + (f", bunch {self.facts.bunch}" if self.facts.bunch else "")

    def save(self, path: Path) -> None:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays["facts"] = self.facts.model_dump_json()
        np.savez(path, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path, allow_pickle=False) as arrays:
            parts = dict(arrays)
        return cls(KickFacts.model_validate_json(str(parts.pop("facts"))), **parts)


# The products are small, so BLAS's threads only wait for each other: six times as long on a busy machine.
@threadpool_limits.wrap(1, "blas")
def analyse_kick(turns: BpmTurns) -> Kick:
    record = Record.of(turns)
    sampled = record.sampled_channels
    spectra = Spectra(record.values[sampled], record.planes[sampled])
    if not (peaks := spectra.main_lines()):
        raise InputError(f"{turns.file}: has no oscillation: no line stands out of the noise; was it kicked?")
    modes = sorted(peaks)
    tunes = np.array([peaks[mode].tune for mode in modes])
    phasors = np.column_stack([peaks[mode].amplitudes * (record.planes[sampled] == mode) for mode in modes])
    waves = Waves.fit(record.values[sampled], tunes, phasors, rounds=2)
    profiles = list(map(Profile.of, np.abs(waves.envelopes), waves.noise))
    drives = [one if driven else None for one, driven in zip(profiles, are_driven(profiles), strict=True)]
    span = _usable_span(record, sampled, drives)
    if span.stop - span.start < record.turns:
        phasors = phasors_of(waves.coefficients(record.values[sampled])[:, 1:])
        record = record.during(span)
        waves = Waves.fit(record.values[sampled], waves.mean_tunes, phasors, rounds=3)

    fits = fit_channels(record, waves, modes)
    good = ~np.isin(np.arange(len(record.names)), list(fits.left_out))
    seen = waves.seen(record.values, fits.orbit - record.centres, fits.phasors, _weights(record, fits, good))
    motions: list[Motion | None] = [None, None]
    phasors, errors = np.full((good.sum(), 2), np.nan, complex), np.full((good.sum(), 2), np.nan)
    envelopes, tunes = np.zeros((2, record.turns)), waves.mean_tunes
    for number, (mode, drive) in enumerate(zip(modes, drives, strict=True)):
        if not (own := record.planes[good] == mode).any():
            continue
        envelope = np.abs(waves.envelopes[number])
        top = slice(drive.top.start - span.start, drive.top.stop - span.start) if drive else slice(None)
        level = np.median(envelope[top]) if drive else 1.0
        phasors[:, mode] = level * fits.phasors[good, number]
        errors[:, mode] = level * fits.errors[good, number]
        amplitude, envelopes[mode] = float(np.median(np.abs(phasors[own, mode]))), envelope / level
        if drive:
            motions[mode] = driven_motion(seen[number, top], tunes[number], amplitude, tunes)
        else:
            # One plane may have been kicked later than the other.
            onset = int((envelope > 0.9).argmax()) if envelope[0] < 0.5 else 0
            motions[mode] = free_motion(
                seen[number, min(onset, record.turns // 2) :], tunes[number], amplitude
            )
    if not any(motions):
        raise InputError(f"{turns.file}: has no oscillation that a sound BPM shows")
    warnings = [_FEW_BPMS] if np.bincount(record.planes[good]).max() < ENOUGH_BPMS else []
    for mode, beats in _beats_in_decay(motions).items():
        if beats < _NO_LEAK_BEATS:
            own = record.planes[good] == mode
            leak = _LEAK / beats**3 * np.abs(phasors[own, mode])
            errors[own, 1 - mode] = np.hypot(errors[own, 1 - mode], leak)
        if beats < 1 and _QUICK_DECAY not in warnings:
            warnings.append(_QUICK_DECAY)

    facts = KickFacts(
        file=turns.file,
        bunch=turns.bunch,
        time=turns.time,
        turns=(record.first_turn, record.first_turn + record.turns - 1),
        motions=motions,
        faults=_faults(record, fits),
        warnings=warnings,
    )
    heights = spectra.heights / np.maximum(spectra.heights.mean(axis=1, keepdims=True), 1e-30)
    by_channel = np.array(record.names)[good], record.planes[good], phasors, errors
    return Kick(
        facts, *by_channel, fits.orbit[good], fits.orbit_errors[good], _shown(heights), _shown(envelopes)
    )


def _usable_span(record: Record, sampled: Indices, drives: list[Profile | None]) -> slice:
    """While every drive is on. For a free kick, from just after it to the loss of the beam."""
    if driven := [drive.span for drive in drives if drive]:
        return slice(min(span.start for span in driven), max(span.stop for span in driven))
    span = usable_turns(record.values[sampled[:: 1 + len(sampled) // 24]])
    return slice(span.start + (_AFTER_THE_KICK if span.start + record.first_turn else 1), span.stop)


def _beats_in_decay(motions: list[Motion | None]) -> dict[int, float]:
    """For each plane that decays, if both oscillate: its decay time in periods of the two tunes' beat."""
    x, y = motions
    if not (x and y):
        return {}
    decays = {mode: one.damping_turns for mode, one in enumerate((x, y))}
    return {mode: turns * abs(x.tune - y.tune) for mode, turns in decays.items() if turns}


def _weights(record: Record, fits: ChannelFits, good: Mask) -> Floats:
    """1 / noise². A channel that seems far quieter than the others must not take over."""
    return good / np.maximum(fits.noise, np.median(fits.noise[record.live]) / 3) ** 2


def _faults(record: Record, fits: ChannelFits) -> list[FaultyBpm]:
    return [
        FaultyBpm(name=record.names[row], plane=PLANES[record.planes[row]], reason=reason, repaired=repaired)
        for repaired, reasons in ((False, fits.left_out), (True, fits.repaired))
        for row, reason in sorted(reasons.items())
    ]


def _shown(curves: Floats) -> Singles:
    """The highest value in each of as many intervals as a screen shows."""
    edges = np.unique(np.linspace(0, curves.shape[1], _SHOWN_POINTS, endpoint=False).astype(int))
    return np.maximum.reduceat(curves, edges, axis=1).astype(np.float32)
