"""The loop over frames: clean each spectrum, find or keep the lock on the tune, and update the filters."""

from typing import Any

import numpy as np

from betatron.tune.tracking import lines, motion, peak, resonance
from betatron.tune.tracking.comb import remove_comb
from betatron.tune.tracking.levels import LONGEST_BURST, is_burst, load, measure_scatter, samples_per_bin
from betatron.tune.tracking.peak import CENTRE, FLOOR, HEIGHT, PARAMETERS, WIDTH
from betatron.tune.tracking.search import advantage, is_interference, mean_of, merit, search
from betatron.tune.tracking.state import (
    BOTH_POWER,
    BOTH_WEIGHT,
    GAP,
    LINE,
    NARROW,
    NO_PEAK,
    NOTHING,
    OK,
    ONE,
    OVERALL,
    PEAK,
    POWER,
    RECENT,
    RECENT_WEIGHT,
    SLIMMEST,
    UNCERTAIN,
    USABLE,
    WEIGHT,
    Setup,
    State,
    clip,
    entry,
    inlined,
    kernel,
    squared,
)

# What is found out about each frame. All that follows `status` is for the smoother.
ANSWER = np.dtype(
    [
        ("tune", float),
        ("sigma", float),
        ("status", np.int64),
        ("steps", np.int64),  # Since the frame before.
        ("restarted", bool),
        ("width", float),
        ("lag", float),  # How far the tune has moved since the moment that the belief is about.
        ("middle", float),
        ("step", float),  # 0 where the frame said nothing.
        ("curve", np.float32, peak.NODES),
        ("belief", float, (motion.MODES, motion.TUNE_VARIANCE + 1)),
    ]
)

SEARCH_EVERY = 16.0  # Frames, while a resonance is followed.
# The filters allow for rare jumps, so this fraction is taken off the sigma of a tune at rest.
SIGMA_EXCESS_AT_REST = 0.3
# Bins, just after a lock. From a less precise answer, the step to the next would trip a tune feedback.
LARGEST_FIRST_SIGMA = 2.0
# A midpoint frame's weight, relative to a frame's. It is under 1 because it overlaps both neighbours.
MIDPOINT_WEIGHT = np.float32(0.8)


@entry
def follow(
    spectra: np.ndarray,
    between: np.ndarray,
    setup: Setup,
    ignored: np.ndarray,
    state: State,
    answers: np.ndarray,
) -> None:
    """Fill in an `ANSWER` for each row of `spectra`, and advance `state`.

    `between` has the spectra of the midpoint frames, as in a `Block`. `ignored` has the positions, in bins,
    of the lines that the user lists as interference.
    """
    memory, bins = state.memory[0], state.bins
    spectrum = np.zeros(spectra.shape[1], np.complex64)
    for frame in range(len(spectra)):
        answer = answers[frame]
        for _ in range(answer.steps * (memory.following != NOTHING)):
            motion.predict(state.belief, setup.unit)
        bins[BOTH_WEIGHT, setup.first : setup.stop] = 0
        n_spectra, burst, loaded = 0, False, False
        for is_frame in range(0 if len(between) and memory.frames else 1, 2):
            loaded = load(spectra[frame] if is_frame else between[frame], setup, memory, spectrum)
            burst = loaded and is_burst(spectrum, setup, memory, is_frame == 1)
            if loaded and not burst:
                n_spectra += 1
                _clean(spectrum, setup, state, is_frame == 1)
        if not loaded:
            answer.status = GAP
            continue
        if not burst:
            lines.watch(bins, setup, memory.frames)
            measure_scatter(bins, setup, memory)
            _observe(setup, ignored, state, answer)
            memory.in_pulses = memory.following == PEAK and resonance.comes_in_pulses(spectrum, setup, state)
        # A frame and its midpoint frame together measure the tune about a quarter of a frame earlier.
        _conclude(setup, state, answer, 0.22 * (n_spectra == 2 and memory.following == PEAK))


@inlined
def _clean(spectrum: np.ndarray, setup: Setup, state: State, is_frame: bool) -> None:
    """Remove the comb from a frame or a midpoint frame, and add what is left to the `BOTH` rows."""
    memory, comb, bins = state.memory[0], state.comb[0], state.bins
    if is_frame:
        comb.n_spectra *= memory.frames > 0
        memory.frames += 1
        _average(spectrum, bins[OVERALL], 1 / min(memory.frames, lines.MEMORY_FRAMES))
    # A harmonic changes as a resonance passes it, which must not be taken for a line under it.
    broad = memory.following == PEAK and state.shape[WIDTH] > np.log(SLIMMEST)
    # A midpoint frame only helps to place the peak, so it can leave out the far bins.
    centre, reach = state.shape[CENTRE], peak.farthest(setup) if broad and not is_frame else 1e9
    band = int(max(centre - reach, setup.first)), int(min(centre + reach, setup.stop))
    remove_comb(spectrum, band, setup, comb, state.harmonics, not broad, bins[POWER], bins[WEIGHT])
    _add_spectrum(bins, slice(band[0], band[1]), ONE if is_frame else MIDPOINT_WEIGHT)


@kernel
def _average(spectrum: np.ndarray, mean: np.ndarray, alpha: float) -> None:
    for at in range(len(mean)):
        mean[at] = np.float32(1 - alpha) * mean[at] + np.float32(alpha) * squared(spectrum[at])


@kernel
def _add_spectrum(bins: np.ndarray, band: slice, share: np.float32) -> None:
    power, weight = bins[POWER, band], bins[WEIGHT, band]
    both, total = bins[BOTH_POWER, band], bins[BOTH_WEIGHT, band]
    for at in range(len(power)):
        new = share * weight[at] + np.float32(1e-9)
        both[at] = (total[at] * both[at] + new * power[at]) / (total[at] + new)
        total[at] += share * weight[at]


@inlined
def _observe(setup: Setup, ignored: np.ndarray, state: State, answer: Any) -> None:
    """Look for what was followed where it should be, and elsewhere if it is gone or a search is due."""
    memory, bins = state.memory[0], state.bins
    afresh = memory.frames == 1
    if memory.following == PEAK:
        resonance.observe(setup, state, samples_per_bin(setup, memory), answer)
        if _is_gone(setup, ignored, state):
            memory.following, memory.since_search, afresh = NOTHING, SEARCH_EVERY, True
    if memory.following != PEAK:
        lines.mask(bins, setup, memory.frames, lines.NOWHERE, 0.0)
    settled = memory.following == PEAK and not _may_be_a_ripple(state, SEARCH_EVERY)
    _add_to_recent(setup, state, afresh or (settled and memory.since_search == 0))

    memory.since_search += 1
    hint = 0.0
    if memory.since_search >= (SEARCH_EVERY if settled else 1 if memory.frames < 24 else 3):
        memory.since_search = 0
        found, samples = np.zeros(PARAMETERS), samples_per_bin(setup, memory)
        held = state.shape if settled else np.zeros(PARAMETERS)
        hint = search(bins, setup, ignored, samples, memory.frames, held, found)
        if _takes_over(found, setup, state, settled):
            resonance.lock(found, setup, state, samples)
            resonance.observe(setup, state, samples, answer)
            answer.restarted = True
    # A resonance too weak to be sure of yet would make any line interference.
    waiting = setup.can_wait and memory.frames < 6 and (state.comb[0].present or hint > 3.5)
    if memory.following == LINE or (memory.following == NOTHING and not waiting):
        lines.observe(setup, ignored, state, answer)


@inlined
def _is_gone(setup: Setup, ignored: np.ndarray, state: State) -> bool:
    """Whether the resonance has faded, has turned out to be a line, or was never the beam's."""
    memory, shape = state.memory[0], state.shape
    if memory.presence < 0 or shape[HEIGHT] < shape[FLOOR] - 1 or memory.sharp_frames > 1:
        return True
    doubted = memory.followed < 8 or memory.since_search == 0
    return doubted and is_interference(shape, state.bins, setup, ignored, memory.frames)


@kernel
def _add_to_recent(setup: Setup, state: State, afresh: bool) -> None:
    bins, band = state.bins, slice(setup.first, setup.stop)
    sums, counts, power = bins[RECENT, band], bins[RECENT_WEIGHT, band], bins[BOTH_POWER, band]
    # A line that moves would leave a trail like a resonance.
    weight = bins[USABLE if state.memory[0].following == LINE else BOTH_WEIGHT, band]
    keep = np.float32(0 if afresh else 1 - 1 / SEARCH_EVERY)
    for at in range(len(sums)):
        sums[at] = keep * sums[at] + weight[at] * power[at]
        counts[at] = keep * counts[at] + weight[at]


@kernel
def _takes_over(found: np.ndarray, setup: Setup, state: State, settled: bool) -> bool:
    """Whether to lock on to the shape that the search `found`.

    A `settled` resonance is given up only for a rival that is better in two successive searches.
    """
    memory, held = state.memory[0], state.shape
    # A burst of a few turns has a smooth spectrum, whose broad maxima aren't resonances.
    transient = setup.has_phases and memory.bin_scatter < 0.24 and found[HEIGHT] - found[FLOOR] < 4.5
    real = found[CENTRE] > 0 and not transient
    if settled:
        elsewhere = abs(found[CENTRE] - held[CENTRE]) > np.exp(found[WIDTH])
        wins = real and elsewhere and merit(found) > merit(held) + 0.3
        memory.rival_wins = (memory.rival_wins + 1) * wins
        return memory.rival_wins >= 2
    if real and memory.following == LINE and found[WIDTH] < np.log(NARROW):
        return abs(motion.summarise(state.belief)[2]) < 0.03  # Or it is the line's trail.
    if real and memory.following == PEAK:
        first, stop = peak.span(found, setup)
        seen = state.bins[RECENT_WEIGHT, first:stop]
        mean = mean_of(state.bins[RECENT, first:stop], seen)
        return found[WIDTH] > held[WIDTH] + 0.6 and advantage(found, held, mean, seen, first) > 0
    return real


@kernel
def _may_be_a_ripple(state: State, frames: float) -> bool:
    """A new lock on a low, narrow peak may have caught one ripple of a broad, weak one."""
    low = state.shape[HEIGHT] < state.shape[FLOOR] + 4.5
    return low and state.memory[0].age < frames and state.shape[WIDTH] < np.log(NARROW)


@kernel
def _conclude(setup: Setup, state: State, answer: Any, delay: float) -> None:
    """Write the filters' estimate into the answer, and decide whether it is precise enough to be "ok".

    The tune is extrapolated by `delay` frames at its estimated rate, to the centre of the frame.
    """
    memory = state.memory[0]
    if memory.following == NOTHING or memory.in_pulses:
        answer.status, answer.step = NO_PEAK, 0
        return
    tune, answer.sigma, rate = motion.summarise(state.belief)
    answer.tune, answer.lag = tune + delay * rate, delay * rate
    for mode in range(motion.MODES):
        for column in range(motion.TUNE_VARIANCE + 1):
            answer.belief[mode, column] = state.belief[mode, column]
    if memory.bursts:
        answer.width = np.exp(state.shape[WIDTH]) if memory.following == PEAK else peak.NARROWEST
        answer.status = OK if memory.bursts <= LONGEST_BURST / 2 else UNCERTAIN
    if answer.restarted:
        memory.usual_sigma = answer.sigma
    # A sigma that leaps means that the tune may have, and that the next frame must tell.
    limit = clip(3 * memory.usual_sigma, 0.15 * answer.width + 0.2, 0.7 * answer.width + 0.7)
    settling = setup.can_wait and memory.following == PEAK and memory.age < SEARCH_EVERY
    first_limit = min(0.22 * answer.width + 0.35, LARGEST_FIRST_SIGMA * max(setup.unit, 1.0))
    too_early = settling and (answer.sigma > first_limit or _may_be_a_ripple(state, 8.0))
    doubtful = answer.sigma > limit or too_early
    if answer.status == OK and (doubtful or not setup.low <= answer.tune <= setup.high):
        answer.status = UNCERTAIN
    memory.usual_sigma += (min(answer.sigma, limit) - memory.usual_sigma) / 5
    if memory.following == PEAK:
        answer.sigma *= 1 - SIGMA_EXCESS_AT_REST * motion.stillness(state.belief) * min(
            memory.age / SEARCH_EVERY, 1.0
        )
