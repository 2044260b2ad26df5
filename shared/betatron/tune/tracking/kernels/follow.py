"""The loop over frames: average the spectra, measure what is followed, and update the filters.

It decides nothing. It stops at a frame that needs a review, and goes on with what the review has set.
"""

from math import atan2, pi, sqrt
from typing import Any

import numpy as np

from betatron.tune.tracking.kernels.arithmetic import ONE, clip, entry, fast_log, highest, kernel
from betatron.tune.tracking.kernels.comb import FRAME, LINE_VARIANCE, MIDPOINT, WITH_LINES
from betatron.tune.tracking.kernels.filters import (
    MIDDLE,
    NODES,
    TUNE_VARIANCE,
    posterior,
    predict,
    summarise,
    update,
)
from betatron.tune.tracking.kernels.levels import FIRST, NEW, OVERLAPPING, PAD

NOTHING, LINE, RESONANCE = range(3)  # What is followed.

LOCK = np.dtype(
    [
        # What the reviews set.
        ("following", np.int64),
        ("own_row", np.int64),  # Of a frame's spectra, the one in which lines are looked for.
        ("review_at", float),  # The count of `frames` at which the next is due.
        ("trusted", float),  # Whether the answers may be given out.
        ("doubted", float),  # Whether this one frame's may not.
        ("refused", float),  # Whether it is followed only to see if it stays interference.
        ("width", float),  # At half power.
        ("shape_variance", float),  # What errors of the line shape add to the tune's.
        ("shape_offset", float),  # From the tune of the chosen shape to the mean of all that may be right.
        ("samples", float),  # How many independent exponential samples a bin of one spectrum is worth.
        ("reach", float),  # Bins on each side of the tune that are used.
        ("noise", float),  # The power of the floor under a line.
        ("wings", float),  # What a line's own width adds to that, as far as its position goes.
        ("least_scatter", float),
        ("frame_steps", float),  # A frame's length over the time between two that are learnt from.
        # What the frames update.
        ("frames", float),  # In the recent means.
        ("age", float),  # Frames since the lock.
        ("presence", float),  # The log odds that it is still there.
        ("absence", float),  # The log likelihood that it has gone, since the likeliest frame for that.
        ("was_seen", bool),  # In the last frame that was learnt from.
        ("surprised", float),  # Whether this frame's peak isn't where it should be, or there is a new one.
        ("tune", float),  # As predicted for this frame.
        ("rate", float),
        ("anchor", float),  # The tune's place in the aligned mean.
        ("scatter", float),  # The variance that the frames' own estimates show, over that which they state.
        ("in_a_row", float),
        ("last", float, (2, 2)),  # The last two of those estimates, each with its variance.
    ],
    align=True,
)

# The rows of `bins`. The first are running sums over the recent frames.
RECENT, RECENT_WEIGHT = 0, 1  # Of frames and midpoint frames, weighted.
OWN, OWN_LOG = 2, 3  # Of each frame's `own_row`: the power and its logarithm.
ALIGNED, ALIGNED_WEIGHT = 4, 5  # As `RECENT`, but since the lock, and moved along with the tune.
# The reviews set these.
USABLE = 6  # 1, or 0 around interference.
ALIGNABLE = 7  # The same for the aligned mean, which keeps the lines that may yet prove to be peaks.
GROUND = 8  # The expected power without the resonance.
ALARM = 9  # A power that calls for a review.
# Room to work in.
POWER, WEIGHT, LEVEL, COUNTED, INVERSE = range(10, 15)
ROWS = 15
VECTOR = 16  # Loops are padded to this many bins, as the last few would cost as much as all the others.

RECENT_FRAMES, ALIGNED_FRAMES, SCATTER_FRAMES = 24, 48, 96  # The memories of the running means.
PHASES = 4  # A template is tabulated at so many offsets in a bin.
NODES_PER_WIDTH = 2.5
MIDPOINT_WEIGHT = 0.8  # Relative to a frame's. It is under 1 because it overlaps both neighbours.
MIDPOINT_LAG = 0.22  # Frames. With its midpoint frame, a frame measures the tune this much earlier.
MOST_PRESENCE = 20.0
PRESENCE_DECAY = 0.2  # What it loses a frame, so that a peak too faint to be refuted is dropped too.
WORST_FRAME = -8.0  # The most that one frame takes from it.
REFUTED = -4.0  # A log likelihood ratio at which a frame no longer shows the peak.
ELSEWHERE = 8.0  # The log likelihood by which a frame must favour another tune to call for a review.
FAINTEST_LINE = 4.0  # Times the noise, which alone passes that in 2% of frames.
LINE_REACH = 2.0  # Bins that a line may lie from its prediction, beyond three sigma.
LINE_STEP = 0.5  # Bins between the nodes of a line's likelihood.
WILDEST_SCATTER = 12.0  # Times the usual. More is a jump, and counts as this much.


BRIEF = {
    **dict.fromkeys(("tune", "variance", "raw_tune", "raw_variance", "width"), float),
    **dict.fromkeys(("shape_offset", "shape_variance"), float),
    **dict.fromkeys(("following", "seen", "trusted", "restarted"), bool),
    "kind": np.int32,
}


def answer_type(n_modes: int) -> np.dtype:
    """What is found out about each frame. All that follows the `BRIEF` fields is for the smoother."""
    return np.dtype(
        [
            *BRIEF.items(),
            ("steps", float),  # The time since the last frame that was learnt from, in such frames.
            ("lead", float),  # How far the tune has moved since the moment that the belief is about.
            ("middle", float),
            ("step", float),  # 0 where the frame said nothing.
            ("curve", np.float32, NODES),
            ("belief", float, (n_modes, TUNE_VARIANCE + 1)),
        ],
        align=True,
    )


@entry
def follow(
    start: int,
    is_reviewed: bool,
    kinds: np.ndarray,
    spectra: np.ndarray,
    powers: np.ndarray,
    weights: np.ndarray,
    state: np.ndarray,
    bins: np.ndarray,
    template: np.ndarray,
    modes: np.ndarray,
    beliefs: np.ndarray,
    answers: np.ndarray,
) -> int:
    """Answer the frames from `start` on, and return the first that needs a review, or their number.

    With `is_reviewed`, it carries on with a frame that it stopped at.
    """
    lock, belief, size = state[0], beliefs[0], powers.shape[2]
    for frame in range(start, len(answers)):
        answer, kind, is_fresh = answers[frame], kinds[frame, FRAME], frame > start or not is_reviewed
        if kind == FIRST and is_fresh:
            lock.following, lock.frames, lock.review_at, lock.own_row = NOTHING, 0, 0, WITH_LINES
        if lock.following and is_fresh and kind != OVERLAPPING:
            for _ in range(int(answer.steps)):
                predict(beliefs, modes)
        tune, variance, rate = summarise(belief)
        answer.lead = answer.steps * rate if kind == OVERLAPPING else 0.0
        lock.tune, lock.rate = clip(tune + answer.lead, float(PAD), size - PAD - 1.0), rate
        # On a fast ramp, a midpoint frame has its peak somewhere else.
        is_fast = lock.following != NOTHING and abs(rate) > lock.width / 4
        has_midpoint = kinds[frame, MIDPOINT] == NEW and not is_fast
        if kind >= NEW:
            lock.frames += is_fresh
            lock.surprised = _average(powers[frame], weights[frame], has_midpoint, is_fresh, lock, bins)
            if is_fresh and (lock.surprised or lock.frames >= lock.review_at):
                return frame
        answer.following = lock.following != NOTHING
        if not answer.following:
            continue

        curve, answer.seen = answer.curve, lock.was_seen
        if kind >= OVERLAPPING:
            if lock.following == LINE:
                middle, step = _line_curve(powers[frame, WITH_LINES], lock, variance, curve), LINE_STEP
            else:
                middle = int(lock.tune * PHASES + 0.5) / PHASES
                step = int(clip(lock.width * PHASES / NODES_PER_WIDTH + 0.5, 1.0, np.inf)) / PHASES
                _resonance_curve(
                    powers[frame, FRAME], weights[frame, FRAME], middle, step, lock, bins, template, curve
                )
            raw, raw_variance, anywhere = posterior(curve, float(MIDDLE), 100.0 * MIDDLE * MIDDLE)
            here = posterior(curve, (lock.tune - middle) / step + MIDDLE, variance / (step * step))[2]
            is_missed = here < REFUTED or here < anywhere - ELSEWHERE
            if is_missed and is_fresh and kind >= NEW:
                lock.surprised = True
                return frame
            raw, raw_variance = middle + (raw - MIDDLE) * step, raw_variance * step * step
            is_there = curve[highest(curve, 0, NODES)] > 0
            # A kicked beam shows the tune of the moment when it is loudest.
            moved = rate * _loudest_moment(spectra[frame, FRAME], raw, lock.width) * lock.frame_steps
            if is_there:
                answer.raw_tune, answer.raw_variance = raw, raw_variance * lock.scatter + moved * moved
            answer.seen &= not is_missed
            if kind >= NEW:
                lock.in_a_row = lock.in_a_row + 1 if is_there else 0
                _measure_scatter(lock, raw - moved, raw_variance)
                if has_midpoint and lock.following == RESONANCE:
                    _resonance_curve(bins[POWER], bins[WEIGHT], middle, step, lock, bins, template, curve)
                    moved = -MIDPOINT_LAG * rate
                middle -= moved
                for node in range(NODES):
                    curve[node] /= lock.scatter
                answer.middle, answer.step = middle, step
                evidence = update(belief, curve, middle, step) * lock.scatter
                evidence = clip(evidence, WORST_FRAME, np.inf) - PRESENCE_DECAY
                lock.presence = clip(lock.presence + evidence, -np.inf, MOST_PRESENCE)
                lock.review_at *= lock.presence > 0
                lock.age += 1
                tune, variance, rate = summarise(belief)
                lock.absence = clip(lock.absence - evidence, 0.0, -WORST_FRAME)
                answer.seen = lock.was_seen = lock.absence < -REFUTED and not lock.doubted
                lock.doubted = False
                if answer.seen and variance < 2 * lock.width * lock.width:
                    _align(tune + moved, lock, bins)
        answer.tune, answer.variance = tune + answer.lead, variance
        answer.seen &= not lock.refused
        answer.trusted = lock.trusted and lock.presence > MOST_PRESENCE / 4
        answer.width, answer.shape_variance = lock.width, lock.shape_variance
        answer.shape_offset = lock.shape_offset
        for mode in range(len(belief)):
            for column in range(TUNE_VARIANCE + 1):
                answer.belief[mode, column] = belief[mode, column]
    return len(answers)


@kernel
def _average(
    powers: np.ndarray, weights: np.ndarray, has_midpoint: bool, is_fresh: bool, lock: Any, bins: np.ndarray
) -> bool:
    """Merge a frame with its midpoint frame, add it to the recent means, and say if it raises the alarm."""
    power, weight, earlier = bins[POWER], bins[WEIGHT], MIDPOINT if has_midpoint else FRAME
    share, n_alarms = np.float32(MIDPOINT_WEIGHT * has_midpoint), np.int32(0)
    # Rows are named first, or the compiler won't vectorise the loops.
    earlier_power, earlier_weight, later_power, later_weight = (
        powers[earlier],
        weights[earlier],
        powers[FRAME],
        weights[FRAME],
    )
    for at in range(len(power)):
        first, second = share * earlier_weight[at], later_weight[at] + np.float32(1e-9)
        power[at] = (first * earlier_power[at] + second * later_power[at]) / (first + second)
        weight[at] = first + later_weight[at]
    if not is_fresh:
        return False
    keep, own = np.float32(1 - 1 / RECENT_FRAMES if lock.frames > 1 else 0), powers[lock.own_row]
    sums, counts, own_sums, own_logs = bins[RECENT], bins[RECENT_WEIGHT], bins[OWN], bins[OWN_LOG]
    for at in range(len(power)):
        sums[at] = keep * sums[at] + weight[at] * power[at]
        counts[at] = keep * counts[at] + weight[at]
    for at in range(len(power)):
        own_sums[at] = keep * own_sums[at] + own[at]
        own_logs[at] = keep * own_logs[at] + fast_log(own[at])
    alarm = bins[ALARM]
    for at in range(len(power)):
        n_alarms += np.int32(own[at] > alarm[at])
    return bool(n_alarms > 0)


@kernel
def _line_curve(power: np.ndarray, lock: Any, variance: float, curve: np.ndarray) -> float:
    """Fill `curve` with the log likelihood ratio of a line around its measured position, and return that.

    For the magnitudes X of its highest bin and the two beside it, a sinusoid lies 2 (X₊ − X₋) /
    (X₋ + 2 X₀ + X₊) bins from the first. The variance of that is in inverse proportion to the line's power,
    whether noise causes it or the wandering phase of a free oscillation.
    """
    reach = clip(LINE_REACH + 3 * sqrt(variance), 0.0, PAD / 2)
    top = highest(power, int(lock.tune - reach + 0.5), int(lock.tune + reach + 1.5))
    for _ in range(3):  # It may have moved on, so that this is its flank.
        top = highest(power, top - 1, top + 2)
    below, middle, above = sqrt(power[top - 1]), sqrt(power[top]), sqrt(power[top + 1])
    contrast = power[top] / lock.noise
    is_there = contrast > FAINTEST_LINE and below < middle > above
    precision = is_there / (LINE_VARIANCE * (lock.noise + lock.wings) / power[top] + 1e-7)
    height = clip(contrast, 0.0, MOST_PRESENCE) if is_there else REFUTED - 1
    for node in range(NODES):
        curve[node] = height - ((node - MIDDLE) * LINE_STEP) ** 2 * precision / 2
    return top + 2 * (above - below) / (below + 2 * middle + above)


@kernel
def _resonance_curve(
    power: np.ndarray,
    weight: np.ndarray,
    middle: float,
    step: float,
    lock: Any,
    bins: np.ndarray,
    template: np.ndarray,
    curve: np.ndarray,
) -> None:
    """Fill `curve` with the log likelihood ratio of the resonance at each node, against none.

    With the frame's overall scale left free, the Whittle likelihood of centre c is

        ln Λ(c) = −n [W ln(Σ w_j r_j / e_j / Σ w_j r_j) + Σ w_j ln e_j].

    r_j is the power in bin j over the ground, and e_j = 1 + template(j − c) / ground_j. w are the weights, W
    is their sum, and n is `samples`.
    """
    first = int(clip(middle - lock.reach, 0.0, np.inf))
    size = int(clip(middle + lock.reach, 0.0, bins.shape[1] - VECTOR + 0.0)) - first
    padded = (size + VECTOR - 1) // VECTOR * VECTOR
    level, counted, inverse = bins[LEVEL], bins[COUNTED], bins[INVERSE]
    powers, weights, usable, ground = (
        power[first:],
        weight[first:],
        bins[USABLE, first:],
        bins[GROUND, first:],
    )
    total, bare = np.float32(1e-9), np.float32(1e-30)
    for at in range(size):
        counted[at], inverse[at] = weights[at] * usable[at], ONE / ground[at]
    for at in range(size):
        level[at] = counted[at] * powers[at] * inverse[at]
        total += counted[at]
        bare += level[at]
    for at in range(size, padded):
        level[at] = counted[at] = 0
    for node in range(NODES):
        place = int((middle + (node - MIDDLE) * step) * PHASES + 1e6) - 1_000_000
        peak = template[place % PHASES, template.shape[1] // 2 + first - place // PHASES :]
        ratios, logs = np.float32(1e-30), np.float32(0)
        for at in range(padded):
            expected = ONE + peak[at] * inverse[at]
            ratios += level[at] / expected
            logs += counted[at] * fast_log(expected)
        curve[node] = -lock.samples * (total * fast_log(ratios / bare) + logs)


@kernel
def _loudest_moment(spectrum: np.ndarray, centre: float, width: float) -> float:
    """The mean time of a peak's power, in frames from the frame's middle: −arg(Σ X_{j+1} X*_j) / 2π."""
    total = 1e-30 + 0j
    for at in range(
        int(clip(centre - width - 1, 0.0, np.inf)), int(clip(centre + width + 2, 0.0, len(spectrum) - 1.0))
    ):
        total += spectrum[at + 1] * spectrum[at].conjugate()
    return -atan2(total.imag, total.real) / (2 * pi)


@kernel
def _measure_scatter(lock: Any, raw: float, variance: float) -> None:
    """Compare the second difference of three frames' own estimates, which no ramp changes, with its error."""
    last = lock.last
    if lock.in_a_row > 2:
        ratio = (raw - 2 * last[0, 0] + last[1, 0]) ** 2 / (variance + 4 * last[0, 1] + last[1, 1])
        alpha = 2 / clip(lock.age + 6, 0.0, 2.0 * SCATTER_FRAMES)
        lock.scatter += alpha * (clip(ratio, 0.0, WILDEST_SCATTER * lock.scatter) - lock.scatter)
        lock.scatter = clip(lock.scatter, lock.least_scatter, np.inf)
    last[1, 0], last[1, 1], last[0, 0], last[0, 1] = last[0, 0], last[0, 1], raw, variance


@kernel
def _align(tune: float, lock: Any, bins: np.ndarray) -> None:
    """Move the aligned mean by whole bins to keep up with the tune, and add this frame."""
    sums, counts, size = bins[ALIGNED], bins[ALIGNED_WEIGHT], bins.shape[1]
    shift = int(tune - lock.anchor + 1e6 + 0.5) - 1_000_000
    for index in range(size if shift else 0):
        at = size - 1 - index if shift > 0 else index
        source = at - shift if 0 <= at - shift < size else 0  # The first bin is padding, and holds 0.
        sums[at], counts[at] = sums[source], counts[source]
    forget = 1 / clip(4 + lock.age, 0.0, float(ALIGNED_FRAMES))
    lock.anchor += shift + (tune - lock.anchor - shift) * 2 * forget
    keep = np.float32(1 - forget)
    for at in range(size):
        usable = bins[ALIGNABLE, at] * bins[WEIGHT, at]
        sums[at], counts[at] = keep * sums[at] + usable * bins[POWER, at], keep * counts[at] + usable
    sums[0] = counts[0] = 0
