"""One kick in the model's terms: its side of the half-integer, its direction, and its start of the turn."""

from dataclasses import dataclass, replace

import numpy as np

from betatron.arrays import Complexes, Floats, wrap
from betatron.errors import InputError
from betatron.kicks.combined.model import BpmModel
from betatron.kicks.combined.wiring import Wiring, find_wiring
from betatron.kicks.single.channels import SIGNIFICANT
from betatron.kicks.single.kick import Kick, KickFacts
from betatron.kicks.summary import PLANES, FaultyBpm, Motion

FEWEST_BPMS = 5
WRONG_PHASE = "wrong phase"
# A pair of neighbours follows the model if its advance is about this near, in 2π. Of random ones, 20% do.
_NEAR, _LEAST_FOLLOWING = 0.08, 0.4
_SIDE = 10  # BPMs on each side of a gap, which tell whether the count of turns changes there.
# A drive lies at least this far from the natural tune, or the beam would be lost.
_LEAST_DRIVE_OFFSET = 0.003


@dataclass(frozen=True)
class PlacedKick:
    """Arrays by plane and by the model's BPMs, NaN where there is no good reading.

    A BPM reads Re[phasor·exp(2πi·Q·n)] on turn n, where a turn starts with the model, and Q lies on the
    model's side of 0.5. `phasors` and `errors` have the mode as their last axis.
    """

    facts: KickFacts
    label: str
    phasors: Complexes
    errors: Floats
    orbit: Floats
    orbit_errors: Floats


def place_kick(kick: Kick, model: BpmModel, driven: bool | None) -> PlacedKick:
    """`driven` is what the user says, if anything."""
    columns = model.names.get_indexer(kick.names.tolist())
    known, shape = columns >= 0, (2, len(model.names))
    phasors, errors = np.full((*shape, 2), np.nan, complex), np.full((*shape, 2), np.nan)
    orbit, orbit_errors = np.full((2, *shape), np.nan)
    for placed, own in zip(
        (phasors, errors, orbit, orbit_errors),
        (kick.phasors, kick.errors, kick.orbit, kick.orbit_errors),
        strict=True,
    ):
        placed[kick.planes[known], columns[known]] = own[known]

    motions = _on_the_model(kick.facts.motions, model.tunes % 1, driven)
    tunes = np.array([motion.tune if motion else np.nan for motion in motions])
    departures, noise = np.full((2, *shape), np.nan)
    for plane in np.flatnonzero(np.isfinite(tunes)).tolist():
        main = phasors[plane, :, plane]
        noise[plane] = errors[plane, :, plane] / np.abs(main)
        measured = np.where(noise[plane] * SIGNIFICANT < 1, np.angle(main) / (2 * np.pi), np.nan)
        sign = _direction(measured, model.phase[plane], f"{kick.label}: its {PLANES[plane]} oscillation")
        departures[plane] = sign * measured - model.phase[plane]
        phasors[..., plane] = phasors[..., plane].real + sign * 1j * phasors[..., plane].imag

    early = np.arange(shape[1]) >= _start_of_acquisition(departures, tunes, model.tunes)
    wiring = find_wiring(departures + early * tunes[:, None], noise / (2 * np.pi), model.phase, tunes)
    delays = early - wiring.turns
    phasors *= wiring.signs[..., None] * np.exp(2j * np.pi * delays[..., None] * tunes)
    # A faulty BPM beside the start can mislead its search. That changes no repair, only who is blamed.
    later = np.r_[0, np.cumsum((np.isfinite(departures) * (np.abs(delays) - np.abs(delays - 1))).sum(axis=0))]
    wiring = replace(
        wiring, turns=np.isfinite(departures) * ((np.arange(shape[1]) >= later.argmin()) - delays)
    )
    orbit *= wiring.signs
    phasors[wiring.unexplained], orbit[wiring.unexplained] = np.nan, np.nan
    faults = kick.facts.faults + _faults(wiring, model) + [
        FaultyBpm(name=name, plane=PLANES[plane], reason="not in the model", repaired=False)
        for name, plane in zip(kick.names[~known].tolist(), kick.planes[~known], strict=True)
    ]  # fmt: skip
    facts = kick.facts.model_copy(update={"motions": motions, "faults": faults})
    return PlacedKick(facts, kick.label, phasors, errors, orbit, orbit_errors)


def _on_the_model(motions: list[Motion | None], tunes: Floats, driven: bool | None) -> list[Motion | None]:
    """A steady oscillation right on the model's tunes is free: one tracked particle, or a very cold beam."""
    placed = [motion and motion.model_copy() for motion in motions]
    pairs = [(motion, tune) for motion, tune in zip(placed, tunes, strict=True) if motion]
    for motion, tune in pairs:
        if tune > 0.5:
            motion.tune, motion.natural_tune = (
                1 - motion.tune,
                motion.natural_tune and 1 - motion.natural_tune,
            )
    is_beside = any(one.natural_tune or abs(one.tune - tune) > _LEAST_DRIVE_OFFSET for one, tune in pairs)
    for motion, _ in pairs:
        motion.driven = motion.driven and is_beside if driven is None else driven
        if not motion.driven:
            motion.natural_tune = motion.natural_sigma = None
    return placed


def _direction(measured: Floats, model: Floats, what: str) -> int:
    """−1 if the phases fall along the model: the tune is above 0.5, or the beam runs against s."""
    seen = np.isfinite(measured)
    if seen.sum() < FEWEST_BPMS:
        raise InputError(f"{what} shows in only {seen.sum()} of the model's BPMs; {FEWEST_BPMS} are needed")
    misses = [wrap(np.diff(sign * measured[seen] - model[seen])) for sign in (1, -1)]
    shares = [np.exp(-((miss / _NEAR) ** 2) / 2).mean() for miss in misses]
    if max(shares) < _LEAST_FOLLOWING:
        raise InputError(f"{what} doesn't advance from BPM to BPM as in the model; is it of other optics?")
    return 1 if shares[0] >= shares[1] else -1


def _start_of_acquisition(departures: Floats, tunes: Floats, model_tunes: Floats) -> int:
    """The BPM that is read first. From it on, the phases lie one tune lower: they are of the turn before.

    The ring is closed, so there is exactly one such step. At BPM 0 it changes nothing but a common factor.
    """
    gains = np.zeros(departures.shape[1])
    for departure, tune, whole in zip(departures, tunes, model_tunes, strict=True):
        if not len(seen := np.flatnonzero(np.isfinite(departure))):
            continue
        side, count = min(_SIDE, len(seen) // 2), len(seen)
        laps = np.exp(2j * np.pi * (departure[seen] - whole * np.arange(-1, 2)[:, None])).ravel()
        sums = np.r_[0, np.cumsum(laps)]
        gaps = count + np.searchsorted(seen, np.arange(len(gains)))
        before, after = sums[gaps] - sums[gaps - side], sums[gaps + side] - sums[gaps]
        gains += np.abs(before + after * np.exp(2j * np.pi * tune)) - np.abs(before + after)
    return int(gains.argmax())


def _faults(wiring: Wiring, model: BpmModel) -> list[FaultyBpm]:
    found = []
    for plane, bpm in np.argwhere(wiring.unexplained | (wiring.signs < 0) | (wiring.turns != 0)).tolist():
        turns, left_out = wiring.turns[plane, bpm], wiring.unexplained[plane, bpm]
        reasons = [WRONG_PHASE] * int(left_out) + ["reversed"] * int(wiring.signs[plane, bpm] < 0)
        reasons += [
            f"{abs(turns)} turn{'s' * int(abs(turns) > 1)} {'ahead' if turns > 0 else 'behind'}"
        ] * bool(turns)
        name, reason = model.names[bpm], " and ".join(reasons)
        found.append(FaultyBpm(name=name, plane=PLANES[plane], reason=reason, repaired=not left_out))
    return found
