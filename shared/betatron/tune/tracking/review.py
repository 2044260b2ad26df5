"""Deciding what to follow. The loop over frames stops for a review now and then, and at any surprise."""

from math import log

import numpy as np

from betatron.tune.tracking import line, resonance
from betatron.tune.tracking.evidence import Evidence, Frame
from betatron.tune.tracking.kernels import follow as loop
from betatron.tune.tracking.kernels.comb import FRAME, WITH_LINES
from betatron.tune.tracking.kernels.follow import LINE, NOTHING, RESONANCE
from betatron.tune.tracking.lock import Lock
from betatron.tune.tracking.spectrum.band import running_mean
from betatron.tune.tracking.spectrum.lines import NARROW, find_lines
from betatron.tune.tracking.spectrum.search import search

REVIEW_SHARE = 0.7  # Of the lock's age: the time to the next review.
LONGEST_LOCKED, LONGEST_IDLE, LONGEST_DOUBT = 512, 96, 6  # Frames between reviews.
FARTHEST_MOVE = 3.0  # Half-widths that the tune may move between reviews.
FALSE_SURPRISE = 1e-3  # The chance that a frame of noise raises the alarm.


def review(lock: Lock, frame: Frame) -> None:
    """Keep, move or drop the lock, and set all that the loop needs until the next review."""
    values, evidence, has_hint = lock.values, Evidence(lock, frame), False
    lock.restarted = False
    if values["following"]:
        lock.memory.idle_since = float(values["frames"])
    if frame.spacing and not lock.memory.has_comb:
        _allow_for_the_comb(lock, evidence)
    lock.memory.has_jumped &= bool(values["in_a_row"] == 1)
    if values["surprised"] and values["following"] == RESONANCE:
        resonance.look_for_a_jump(lock, evidence)
    if values["surprised"] and values["following"] == LINE and values["frames"] > 1:
        line.look_for_a_jump(lock, evidence)
    has_ended = values["following"] == LINE and not lock.restarted and line.is_gone(lock, evidence)
    if has_ended or (values["following"] and values["presence"] <= 0):
        values["following"] = NOTHING
        evidence.forget_recent()
    if values["following"] == RESONANCE and not lock.restarted:
        resonance.refit(lock, evidence)
        if values["following"] == RESONANCE and values["frames"] > 1:
            resonance.look_for_a_rival(lock, evidence)
    if values["following"] != RESONANCE and not lock.restarted:
        has_hint = _look_for_a_resonance(lock, evidence)
        if values["following"] != RESONANCE:
            line.choose(lock, evidence)

    expected = resonance.prepare(lock, evidence) if values["following"] == RESONANCE else 0.0
    if values["following"] == LINE:
        line.prepare(lock, evidence, has_hint)
    if values["frames"] >= resonance.FIXED_AFTER:
        lock.memory.fixed = [
            at for at in lock.memory.fixed if any(abs(one.position - at) < 1.5 for one in evidence.lines)
        ]
    # A harmonic changes as a resonance passes it, which must not be taken for a line under it.
    is_broad = values["following"] == RESONANCE and values["width"] > NARROW / 2
    if is_broad and values["own_row"] != FRAME and frame.spacing:
        evidence.forget_lines_under_the_comb()
    values["own_row"] = FRAME if is_broad else WITH_LINES
    _schedule(lock, evidence, expected)


def _allow_for_the_comb(lock: Lock, evidence: Evidence) -> None:
    """The means hold the harmonics from before it was seen, and a young, narrow lock may be on one."""
    values, lock.memory.has_comb = lock.values, True
    if values["frames"] > 1:
        is_broad = values["following"] == RESONANCE and values["width"] > NARROW
        if not is_broad and values["age"] <= loop.RECENT_FRAMES:
            values["following"] = NOTHING
        evidence.forget_recent()


def _look_for_a_resonance(lock: Lock, evidence: Evidence) -> bool:
    """Lock on to one, or say whether there is a hint of one."""
    values = lock.values
    is_sudden = values["surprised"] and values["frames"] > 1 and not values["following"]
    if values["following"] and values["doubted"]:  # The recent mean may hold it before and after a jump.
        return False
    if values["following"] and lock.memory.line_has_moved and values["age"] < resonance.FIXED_AFTER:
        return False  # It is no interference, and its jump has left skirts like a resonance's.
    if is_sudden and (found := resonance.find(evidence, evidence.now, evidence.lines_now).best):
        evidence.forget_recent()
        resonance.begin(lock, evidence, found)
        return False
    found, has_hint = resonance.find(evidence, evidence.recent, evidence.lines)
    if (found or has_hint) and values["following"] == LINE and line.is_moving(lock, evidence):
        # A line that moves leaves a trail like a resonance, but not in the aligned mean.
        aligned = evidence.aligned
        lines = find_lines(aligned.power, evidence.count, lock.band)
        again = search(aligned, lines, lock.band, lambda _: True).best
        trail = abs(values["rate"]) * evidence.n_recent + loop.LINE_REACH
        if not again or abs(again.shape.middle - values["anchor"]) < trail:
            return False
    if found:
        resonance.begin(lock, evidence, found)
    return has_hint


def _schedule(lock: Lock, evidence: Evidence, expected: np.ndarray | float) -> None:
    """Set the time of the next review, and the power that calls for one before then."""
    values, band, power = lock.values, lock.band, evidence.with_lines
    idle_since = lock.memory.idle_since = min(lock.memory.idle_since, float(values["frames"]))
    age, longest = (
        (values["age"], LONGEST_LOCKED)
        if values["following"]
        else (values["frames"] - idle_since, LONGEST_IDLE)
    )
    is_in_doubt = not values["trusted"] or values["shape_variance"] > (values["width"] / 3) ** 2
    if values["following"] and (lock.memory.rival_wins or is_in_doubt):
        longest = max(LONGEST_DOUBT, int(age / 4))
    if values["following"] == LINE and values["refused"]:
        age /= 4
    if values["following"]:  # The masks and the ground were set for the present tune.
        longest = min(
            longest,
            max(int(FARTHEST_MOVE * values["width"] / (abs(values["rate"]) + 1e-9)), loop.RECENT_FRAMES),
        )
    wait = min(max(int(REVIEW_SHARE * min(age, 8 * values["frames"])), 1), longest)
    values["review_at"] = values["frames"] + wait
    level = np.maximum(np.maximum(power, running_mean(power[band.mirrored], 3)), expected)
    # The mean of a few frames is low by chance in some bins.
    alarm = level * log(band.size / FALSE_SURPRISE) * (1 + 3 / evidence.n_recent)
    if values["following"]:  # A change of the tune is seen otherwise.
        alarm[band.around(lock.tune, abs(values["rate"]) * wait + 2 * values["width"] + 1)] = np.inf
    lock.bins[loop.ALARM] = np.where(band.inside, alarm, np.inf)
