"""One frame after another: clean it, find or keep the lock, and update the belief about the tune."""

from typing import Any

import numpy as np

from betatron.tune.tracking import lines, motion, peak, resonance
from betatron.tune.tracking.comb import remove_comb
from betatron.tune.tracking.levels import LONGEST_BURST, gauge, is_burst, load, samples_per_bin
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
    OVERALL,
    PEAK,
    POWER,
    RECENT,
    RECENT_WEIGHT,
    UNCERTAIN,
    USABLE,
    WEIGHT,
    Setup,
    State,
    clip,
    entry,
    kernel,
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

SEARCH_EVERY = 16  # Frames, while a resonance is followed.
# The filters keep ready for changes that seldom come, which overstates the sigma of a tune at rest by this.
WARINESS = 0.3
# What the look between two frames adds to a frame's weight. It overlaps both.
BETWEEN_WORTH = np.float32(0.8)


@entry
def follow(
    spectra: np.ndarray,
    between: np.ndarray,
    setup: Setup,
    ignored: np.ndarray,
    state: State,
    answers: np.ndarray,
) -> None:
    """Fill in an answer for each row of `spectra`. `between` is as in a `Block`."""
    memory, bins = state.memory[0], state.bins
    spectrum = np.zeros(spectra.shape[1], np.complex64)
    for frame in range(len(spectra)):
        answer = answers[frame]
        for _ in range(answer.steps * (memory.following != NOTHING)):
            motion.predict(state.belief, setup.turns / 2048)
        bins[BOTH_WEIGHT, setup.first : setup.stop] = 0
        looks, burst, loaded = 0, False, False
        for is_frame in range(0 if len(between) and memory.frames else 1, 2):
            loaded = load(spectra[frame] if is_frame else between[frame], setup, memory, spectrum)
            burst = loaded and is_burst(spectrum, setup, memory, is_frame == 1)
            if loaded and not burst:
                looks += 1
                if is_frame:
                    state.comb[0].looks *= memory.frames > 0
                    memory.frames += 1
                    _average(spectrum, bins[OVERALL], 1 / min(memory.frames, lines.MEMORY_FRAMES))
                broad = memory.following == PEAK and state.shape[WIDTH] > np.log(NARROW)
                remove_comb(
                    spectrum, setup, state.comb[0], state.harmonics, not broad, bins[POWER], bins[WEIGHT]
                )
                _add_look(bins, setup, np.float32(1) if is_frame else BETWEEN_WORTH)
        if not loaded:
            answer.status = GAP
            continue
        if not burst:
            lines.watch(bins, setup, memory.frames)
            gauge(bins, setup, memory)
            _observe(setup, ignored, state, answer)
        # Two looks together are about a moment that is a quarter of a frame ago.
        _conclude(setup, state, answer, burst, 0.22 * (looks == 2 and memory.following == PEAK))


@kernel
def _average(spectrum: np.ndarray, mean: np.ndarray, gain: float) -> None:
    for at in range(len(mean)):
        power = spectrum[at].real * spectrum[at].real + spectrum[at].imag * spectrum[at].imag
        mean[at] = np.float32(1 - gain) * mean[at] + np.float32(gain) * power


@kernel
def _add_look(bins: np.ndarray, setup: Setup, worth: np.float32) -> None:
    band = slice(setup.first, setup.stop)
    power, weight, both, total = (
        bins[POWER, band],
        bins[WEIGHT, band],
        bins[BOTH_POWER, band],
        bins[BOTH_WEIGHT, band],
    )
    for at in range(len(power)):
        new = worth * weight[at] + np.float32(1e-9)
        both[at] = (total[at] * both[at] + new * power[at]) / (total[at] + new)
        total[at] += worth * weight[at]


@kernel
def _observe(setup: Setup, ignored: np.ndarray, state: State, answer: Any) -> None:
    """Look for what was followed where it should be, and elsewhere if it is gone or a search is due."""
    memory, bins, band = state.memory[0], state.bins, slice(setup.first, setup.stop)
    sums, counts, fresh = bins[RECENT, band], bins[RECENT_WEIGHT, band], memory.frames == 1
    if memory.following == PEAK:
        resonance.observe(setup, state, samples_per_bin(setup, memory), answer)
        doubted = memory.followed < 8 or memory.since_search == 0
        if (
            memory.presence < 0
            or state.shape[HEIGHT] < state.shape[FLOOR] - 1
            or memory.sharp_frames > 1
            or (doubted and is_interference(state.shape, bins, setup, ignored, memory.frames))
        ):
            memory.following, memory.since_search, fresh = NOTHING, SEARCH_EVERY, True
    if memory.following != PEAK:
        lines.mask(bins, setup, memory.frames, -9.0, False)

    # A line that moves would leave a trail like a resonance.
    weight = bins[USABLE if memory.following == LINE else BOTH_WEIGHT, band]
    young = memory.following == PEAK and _may_be_a_ripple(state, SEARCH_EVERY)
    fresh |= memory.following == PEAK and memory.since_search == 0 and not young
    power, keep = bins[BOTH_POWER, band], np.float32(0 if fresh else 1 - 1 / SEARCH_EVERY)
    for at in range(len(sums)):
        sums[at] = keep * sums[at] + weight[at] * power[at]
        counts[at] = keep * counts[at] + weight[at]

    memory.since_search += 1
    hint = 0.0
    pause = SEARCH_EVERY if memory.following == PEAK and not young else 1 if memory.frames < 24 else 3
    if memory.since_search >= pause:
        memory.since_search = 0
        found, samples = np.zeros(PARAMETERS), samples_per_bin(setup, memory)
        held = state.shape if memory.following == PEAK and not young else np.zeros(PARAMETERS)
        hint = search(bins, setup, ignored, samples, memory.frames, held, found)
        # A burst of a few turns has a smooth spectrum, whose swells aren't resonances.
        swell = setup.phased and memory.roughness < 0.24 and found[HEIGHT] - found[FLOOR] < 4.5
        wins = found[CENTRE] > 0 and not swell
        if memory.following == LINE and found[WIDTH] < np.log(NARROW):
            wins = wins and abs(motion.summarise(state.belief)[2]) < 0.03  # Or it is the line's trail.
        elif young:
            first, stop = peak.span(found, setup)
            mean, seen = mean_of(bins, RECENT, setup)[first:stop], bins[RECENT_WEIGHT, first:stop]
            wins = wins and found[WIDTH] > state.shape[WIDTH] + 0.6
            wins = wins and advantage(found, state.shape, mean, seen, first) > 0
        elif memory.following == PEAK:
            elsewhere = abs(found[CENTRE] - held[CENTRE]) > np.exp(found[WIDTH])
            memory.rival_wins = (memory.rival_wins + 1) * (
                wins and elsewhere and merit(found) > merit(held) + 0.3
            )
            wins = memory.rival_wins >= 2
        if wins:
            resonance.lock(found, setup, state, samples)
            resonance.observe(setup, state, samples, answer)
            answer.restarted = True
    # A resonance too weak to be sure of yet would make any line interference.
    waiting = setup.patient and memory.frames < 6 and (state.comb[0].present or hint > 3.5)
    if memory.following == LINE or (memory.following == NOTHING and not waiting):
        lines.observe(setup, ignored, state, answer)


@kernel
def _may_be_a_ripple(state: State, frames: float) -> bool:
    """A new lock on a low, narrow peak may have caught one ripple of a broad, weak one."""
    low = state.shape[HEIGHT] < state.shape[FLOOR] + 4.5
    return low and state.memory[0].age < frames and state.shape[WIDTH] < np.log(NARROW)


@kernel
def _conclude(setup: Setup, state: State, answer: Any, burst: bool, delay: float) -> None:
    memory = state.memory[0]
    if memory.following == NOTHING:
        answer.status, answer.step = NO_PEAK, 0
        return
    tune, answer.sigma, rate = motion.summarise(state.belief)
    answer.tune, answer.lag = tune + delay * rate, delay * rate
    for mode in range(motion.MODES):
        for column in range(motion.TUNE_VARIANCE + 1):
            answer.belief[mode, column] = state.belief[mode, column]
    if burst:
        answer.width = np.exp(state.shape[WIDTH]) if memory.following == PEAK else peak.NARROWEST
        answer.status = OK if memory.bursts <= LONGEST_BURST / 2 else UNCERTAIN
    if answer.restarted:
        memory.usual_sigma = answer.sigma
    # A sigma that leaps means that the tune may have, and that the next frame must tell.
    limit = clip(3 * memory.usual_sigma, 0.15 * answer.width + 0.2, 0.7 * answer.width + 0.7)
    settling = setup.patient and memory.following == PEAK and memory.age < SEARCH_EVERY
    doubtful = answer.sigma > limit or (
        settling and (answer.sigma > 0.22 * answer.width + 0.35 or _may_be_a_ripple(state, 8.0))
    )
    if answer.status == OK and (doubtful or not setup.low <= answer.tune <= setup.high):
        answer.status = UNCERTAIN
    memory.usual_sigma += (min(answer.sigma, limit) - memory.usual_sigma) / 5
    if memory.following == PEAK:
        answer.sigma *= 1 - WARINESS * motion.stillness(state.belief) * min(memory.age / SEARCH_EVERY, 1.0)
