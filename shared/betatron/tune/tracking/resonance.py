"""Following a resonance once it is found.

Each frame gives a likelihood for the tune, which updates the filters. The frames are also averaged, each
shifted so that its peak lies at the same place. The line shape is fitted to this aligned mean, which a moving
tune doesn't smear.
"""

from typing import Any

import numpy as np

from betatron.tune.tracking import companions, lines, motion, peak
from betatron.tune.tracking.peak import ABOVE, APART, BELOW, CENTRE, FLOOR, HEIGHT, PARAMETERS, WIDTH
from betatron.tune.tracking.search import mean_of
from betatron.tune.tracking.state import (
    ALIGNED,
    ALIGNED_WEIGHT,
    BINS_PER_SAMPLE,
    BOTH_POWER,
    BOTH_WEIGHT,
    EXCESS,
    NARROW,
    OK,
    ONE,
    PEAK,
    POWER,
    RECENT,
    RECENT_WEIGHT,
    UNCERTAIN,
    USABLE,
    Setup,
    State,
    clip,
    highest,
    inlined,
    kernel,
    squared,
)

MOST_PRESENCE = 20.0  # The most that `presence` can be.
PRESENCE_DECAY = 0.2  # What it loses a frame, so that a peak too faint to be refuted is dropped too.
SHAPE_MEMORY = 40  # Frames.
EXCESS_MEMORY = 32
PULSE_MEMORY = 16
COMPANION_EVIDENCE = 9.0
# A peak that is higher than this over its floor, and comes in pulses, is a kicked beam.
HIGHEST_PULSES = 12.0


@inlined
def lock(found: np.ndarray, setup: Setup, state: State, samples: float) -> None:
    """Start from a shape that was found in the recent frames."""
    memory, bins, shape = state.memory[0], state.bins, state.shape
    for index in range(PARAMETERS):
        shape[index] = found[index]
    memory.following, memory.presence, memory.anchor = PEAK, MOST_PRESENCE / 2, shape[CENTRE]
    memory.age = memory.followed = memory.rival_wins = memory.sharp_frames = 0
    memory.misfit = memory.pulsing = 0
    spare = shape[CENTRE] if shape[WIDTH] < np.log(NARROW) else lines.NOWHERE
    lines.mask(bins, setup, memory.frames, spare, 0.0)
    frames = max(bins[RECENT_WEIGHT, highest(bins[RECENT_WEIGHT], setup.first, setup.stop)], 1.0)
    # The frames of the search may have caught the peak as it moved or grew, so they count for little.
    share = min(1.0, 2 / frames)
    for at in range(setup.first, setup.stop):
        kept = share * (bins[USABLE, at] > 0)
        bins[ALIGNED, at], bins[ALIGNED_WEIGHT, at] = kept * bins[RECENT, at], kept * bins[RECENT_WEIGHT, at]
        bins[EXCESS, at] = 1
    _refit(setup, state, samples / share, setup.can_wait)
    motion.start(
        state.belief,
        shape[CENTRE],
        np.exp(2 * shape[WIDTH]) * 3 / frames**1.5 / tempering(shape, 0.0) ** 2,
        setup.unit,
    )


@kernel
def tempering(shape: np.ndarray, age: float) -> float:
    """A factor from 0 to 1 on a frame's log likelihood, `age` frames after the lock.

    It is (age + 1) / (age + 1 + min(12 · floor / height, 4)). At first a weak peak's shape is partly fitted
    to noise, which would make the tune seem more precise than it is.
    """
    return (age + 1) / (age + 1 + clip(12 * np.exp(shape[FLOOR] - shape[HEIGHT]), 0.0, 4.0))


@kernel
def observe(setup: Setup, state: State, samples: float, answer: Any) -> None:
    """Update the tune with this frame's likelihood, and the line shape too if the frame agrees with it."""
    memory, shape, bins = state.memory[0], state.shape, state.bins
    shape[CENTRE] = clip(motion.summarise(state.belief)[0], setup.low, setup.high)
    width = np.exp(shape[WIDTH])
    spare = shape[CENTRE] if width < NARROW else lines.NOWHERE
    lines.mask(bins, setup, memory.frames, spare, 1.0 if width > NARROW else 0.0)
    first, stop = peak.span(shape, setup)
    rows = peak.evaluate(shape, first, stop - first)
    _mask_excess(bins, first, stop, spare, memory.followed)
    power, usable = bins[BOTH_POWER, first:stop], bins[USABLE, first:stop]

    answer.middle, answer.width = shape[CENTRE], width
    answer.step = peak.likelihood_curve(
        shape, rows, power, usable, first, samples * tempering(shape, memory.age), answer.curve
    )
    evidence = motion.update(state.belief, answer.curve, answer.middle, answer.step)
    memory.presence = min(
        memory.presence + max(evidence, -MOST_PRESENCE / 2.5) - PRESENCE_DECAY, MOST_PRESENCE
    )
    answer.status = OK if evidence > -4 and memory.presence > 5 else UNCERTAIN

    top = lines.top_near(bins[POWER], setup, shape[CENTRE], 1.0)
    sharp = width < NARROW and bins[POWER, top] > 4 * lines.SHARP * lines.sides(bins[POWER], top)
    wingless = width < NARROW and shape[peak.TAILS] + 2 * shape[WIDTH] < np.log(0.15)
    memory.sharp_frames = memory.sharp_frames + 1 if sharp or wingless else 0
    memory.age += 1
    tune, sigma, _ = motion.summarise(state.belief)
    # A frame that puts the peak far from where the belief has it would smear the mean.
    best = highest(answer.curve, 0, len(answer.curve))
    here = int(clip((tune - answer.middle) / answer.step + peak.NODES // 2 + 0.5, 0.0, peak.NODES - 1.0))
    agrees = abs(best - here) <= 2 or answer.curve[best] < answer.curve[here] + 5
    if sigma < width and evidence > -4 and agrees:
        memory.followed += 1
        if abs(tune - shape[CENTRE]) < width / 2:
            _compare(bins, first, rows[PARAMETERS], memory)
        shape[CENTRE] = clip(tune, setup.low, setup.high)
        _align(bins, setup, memory, shape[CENTRE])
        count = int(memory.followed)
        if count <= 8 or count % (4 if count < 32 else 8) == 0:
            # One frame can't tell a companion from a ripple.
            thorough = setup.can_wait and (count % 32 == 0 or count & (count - 1) == 0)
            moved = _refit(setup, state, samples, thorough)
            if abs(moved) > 1:
                motion.start(state.belief, shape[CENTRE], np.exp(2 * shape[WIDTH]) / 9, setup.unit)
                answer.restarted, answer.step = True, 0


@kernel
def comes_in_pulses(spectrum: np.ndarray, setup: Setup, state: State) -> bool:
    """Whether a low peak is the spectrum of short pulses of interference, rather than of the beam.

    In a stationary signal, Hann bins three or more apart are uncorrelated. A pulse correlates their phases.
    The statistic is the running mean of

        Σ_l |Σ_j X_j X*_{j+l}|² / (BINS_PER_SAMPLE · Σ_l Σ_j |X_j X*_{j+l}|²),

    for the complex spectrum X in the bins j around the peak, and lags l of 3 to 7 bins.
    """
    memory, shape = state.memory[0], state.shape
    if not (setup.has_phases and setup.can_wait) or shape[HEIGHT] - shape[FLOOR] > np.log(HIGHEST_PULSES):
        return False
    reach = 2 * np.exp(shape[WIDTH]) + 6
    near = slice(max(int(shape[CENTRE] - reach), setup.first), min(int(shape[CENTRE] + reach), setup.stop))
    amplitudes, usable = spectrum[near], state.bins[USABLE, near]
    tied, by_chance = 0.0, 1e-30
    for lag in range(3, 8):
        total = 0j
        for at in range(len(amplitudes) - lag):
            if usable[at] > 0 and usable[at + lag] > 0:
                product = complex(amplitudes[at]) * amplitudes[at + lag].conjugate()
                total += product
                by_chance += BINS_PER_SAMPLE * squared(product)
        tied += squared(total)
    frames = min(memory.age, PULSE_MEMORY)
    memory.pulsing += (min(tied / by_chance, 4.0) - memory.pulsing) / frames
    return memory.pulsing > 1.5 + 1 / np.sqrt(frames)  # A beam gives 0.8.


@kernel
def _compare(bins: np.ndarray, first: int, expected: np.ndarray, memory: Any) -> None:
    """Update the running excess of each bin over the model, and the misfit of all."""
    power, weight = bins[BOTH_POWER, first:], bins[BOTH_WEIGHT, first:]
    excess, usable = bins[EXCESS, first:], bins[USABLE, first:]
    level, total = np.float32(1e-9), np.float32(1e-9)
    for at in range(len(expected)):
        level += usable[at] * min(power[at] / expected[at], np.float32(1e3))
        total += usable[at]
    alpha, squares, count = np.float32(1 / min(memory.followed + 1, EXCESS_MEMORY)), np.float32(0), ONE
    for at in range(len(expected)):
        ratio = min(power[at] / expected[at] * (total / level), np.float32(8))
        excess[at] += alpha * (ONE + min(weight[at], ONE) * (ratio - ONE) - excess[at])
        squares += usable[at] * (ratio - ONE) * (ratio - ONE)
        count += np.float32(usable[at] > 0)
    memory.misfit += (squares / count - memory.misfit) / min(memory.followed, 16)


@kernel
def _mask_excess(bins: np.ndarray, first: int, stop: int, spare: float, frames: float) -> None:
    """Mask the lines that are too weak to stand out but against the model."""
    excess, usable = bins[EXCESS, first:stop], bins[USABLE, first:stop]
    threshold = 1.25 + 2.2 / np.sqrt(min(frames + 1, 2 * EXCESS_MEMORY))
    for at in range(3, len(excess) - 3):
        if excess[at] > threshold and abs(first + at - spare) > 2:  # noqa: SIM102
            if excess[at] > threshold * max(excess[at - 3], excess[at + 3]):
                usable[at - 1 : at + 2] = 0


@kernel
def _align(bins: np.ndarray, setup: Setup, memory: Any, tune: float) -> None:
    """Move the aligned mean by whole bins to keep up with the tune, and add this frame."""
    band = slice(setup.first, setup.stop)
    sums, counts = bins[ALIGNED, band], bins[ALIGNED_WEIGHT, band]
    shift = int(np.rint(tune - memory.anchor))
    for step in range(len(sums) if shift else 0):
        at = len(sums) - 1 - step if shift > 0 else step
        inside = 0 <= at - shift < len(sums)
        sums[at], counts[at] = (
            (sums[at - shift], counts[at - shift]) if inside else (np.float32(0), np.float32(0))
        )
    forget = 1 / min(4 + memory.followed, SHAPE_MEMORY)
    memory.anchor += shift + (tune - memory.anchor - shift) * 2 * forget
    power, usable, keep = bins[BOTH_POWER, band], bins[USABLE, band], np.float32(1 - forget)
    for at in range(len(sums)):
        sums[at] = keep * sums[at] + usable[at] * power[at]
        counts[at] = keep * counts[at] + usable[at]


@kernel
def _refit(setup: Setup, state: State, samples: float, thorough: bool) -> float:
    """Fit the shape to the aligned mean; if `thorough`, with and without companions.

    Returns how far that moved the centre, which it does only if companions come, go or take over.
    """
    memory, shape, tune = state.memory[0], state.shape, state.shape[CENTRE]
    shape[CENTRE] = memory.anchor
    first, stop = peak.span(shape, setup)
    weight = state.bins[ALIGNED_WEIGHT, first:stop]
    power = mean_of(state.bins[ALIGNED, first:stop], weight)
    posterior, moved = peak.fit(shape, power, weight, first, samples, setup.turns), 0.0
    if shape[APART] and not companions.are_distinct(shape):
        shape[APART] = 0
        posterior = peak.fit(shape, power, weight, first, samples, setup.turns)
    if thorough:
        other = np.zeros(PARAMETERS)
        for index in range(APART):
            other[index] = shape[index]
        if not shape[APART]:
            companions.propose(other, power, weight, first, samples)
        if other[APART] or shape[APART]:
            improvement = peak.fit(other, power, weight, first, samples, setup.turns) - posterior
            needed = COMPANION_EVIDENCE * max(1.0, memory.misfit * samples * 2)
            if (
                (improvement > -needed / 2)
                if shape[APART]
                else (improvement > needed and companions.are_distinct(other))
            ):
                moved = other[CENTRE] - shape[CENTRE]
                for index in range(PARAMETERS):
                    shape[index] = other[index]
    for side in range(2):
        offset = shape[APART] * (1 - 2 * side)
        if offset and shape[ABOVE + side] > shape[HEIGHT] + 0.4 and setup.low < tune + offset < setup.high:
            shape[HEIGHT], shape[BELOW - side] = shape[ABOVE + side], shape[HEIGHT]
            shape[ABOVE + side] = shape[HEIGHT] - 4
            moved += offset
    memory.anchor = clip(memory.anchor + moved, setup.low, setup.high)
    shape[CENTRE] = clip(tune + moved, setup.low, setup.high)
    return moved
