"""One frame after another: clean it, find or keep the lock, and update the belief about the tune."""

from typing import Any, NamedTuple

import numpy as np

from betatron.tune.tracking import lines, motion, peak
from betatron.tune.tracking.comb import remove_comb
from betatron.tune.tracking.search import CANDIDATES, search
from betatron.tune.tracking.state import (
    BINS_PER_SAMPLE,
    CENTRE,
    HEIGHT,
    LINE,
    NOTHING,
    PARAMETERS,
    PEAK,
    WIDTH,
    Bins,
    Setup,
    clip,
    entry,
    fast_log,
    kernel,
)

STATUSES = ("ok", "no_peak", "uncertain", "gap")
OK, NO_PEAK, UNCERTAIN, GAP = range(4)

# What is found out about each frame. All that follows `status` is for the smoother.
ANSWER = np.dtype(
    [
        ("tune", float),
        ("sigma", float),
        ("status", np.int64),
        ("steps", np.int64),  # Since the frame before.
        ("width", float),
        ("restarted", bool),
        ("middle", float),
        ("step", float),  # 0 where the frame said nothing.
        ("curve", np.float32, peak.NODES),
        ("belief", float, (motion.MODES, motion.TUNE_VARIANCE + 1)),
    ]
)

SEARCH_EVERY = 16  # Frames, while locked.
LONGEST_BURST = 6  # Frames. After that, it is the new level.
SHAPE_MEMORY = 60  # Frames.
CERTAIN = 20.0  # The most that `presence` can be.
NARROW = 2.5  # A peak below this half-width could be taken for a line.


class State(NamedTuple):
    memory: np.ndarray  # One `MEMORY`.
    comb: np.ndarray  # One `COMB`.
    harmonics: np.ndarray
    bins: np.ndarray  # The rows of a `Bins`.
    shape: np.ndarray
    known: np.ndarray  # The information on the shape.
    belief: np.ndarray


@entry
def follow(spectra: np.ndarray, setup: Setup, ignored: np.ndarray, state: State, answers: np.ndarray) -> None:
    """Fill in an answer for each row of `spectra`."""
    memory, comb, rows = state.memory[0], state.comb[0], state.bins
    bins = Bins(rows[0], rows[1], rows[2], rows[3], rows[4], rows[5], rows[6], rows[7], rows[8])
    spectrum = np.empty(spectra.shape[1], np.complex64)
    for frame in range(len(spectra)):
        answer = answers[frame]
        for _ in range(answer.steps * (memory.following != NOTHING)):
            motion.predict(state.belief, setup.turns / 2048)
        if not _load(spectra[frame], setup, memory, spectrum):
            answer.status = GAP
            continue
        burst = _is_burst(spectrum, setup, memory)
        if not burst:
            memory.frames += 1
            _average(spectrum, bins.overall, 1 / min(memory.frames, lines.MEMORY_FRAMES))
            broad = memory.following == PEAK and state.shape[WIDTH] > np.log(NARROW)
            remove_comb(spectrum, setup, comb, state.harmonics, not broad, bins)
            lines.watch(bins, setup, memory.frames)
            _gauge(bins, setup, memory)
            _observe(bins, setup, ignored, state, answer)
        _conclude(setup, state, answer, burst)


@kernel
def _load(given: np.ndarray, setup: Setup, memory: Any, spectrum: np.ndarray) -> bool:
    """Scale a frame to a safe size, with phases counted from its middle. False if it is 0 or not finite."""
    bits, largest = given.view(np.int32), 0
    for at in range(len(bits)):
        largest = max(largest, bits[at] & 0x7FFFFFFF)
    if not 0x0C000000 < largest < 0x7F800000:
        return False
    top = np.float64(np.int32(largest).view(np.float32))
    if not 1e-2 < top * memory.gain < 1e7:
        memory.gain, memory.frames, memory.following = 1e3 / top, 0, NOTHING
    gain = np.float32(memory.gain)
    source, target = given.view(np.float32), spectrum.view(np.float32)
    odd_gain = -gain if setup.phased else gain
    for at in range(len(source)):
        target[at] = source[at] * (odd_gain if at & 2 else gain)
    return True


@kernel
def _average(spectrum: np.ndarray, mean: np.ndarray, gain: float) -> None:
    for at in range(len(mean)):
        power = spectrum[at].real * spectrum[at].real + spectrum[at].imag * spectrum[at].imag
        mean[at] += np.float32(gain) * (power - mean[at])


@kernel
def _is_burst(spectrum: np.ndarray, setup: Setup, memory: Any) -> bool:
    """Whether the whole band has just risen."""
    size = (setup.stop - setup.first) // 4
    rises = np.empty(4)
    for quarter in range(4):
        part, total = spectrum[setup.first + quarter * size :], np.float32(0)
        for at in range(size):
            total += fast_log(
                part[at].real * part[at].real + part[at].imag * part[at].imag + np.float32(1e-12)
            )
        rises[quarter] = total / size - memory.levels[quarter]
    if memory.frames and rises.min() > 0.2 and rises.mean() > 0.3 + 3 / np.sqrt(size):
        memory.bursts += 1
        if memory.bursts <= LONGEST_BURST:
            return True
        memory.frames = 0
        memory.following = NOTHING
    memory.bursts = 0
    for quarter in range(4):
        memory.levels[quarter] += rises[quarter] / min(memory.frames + 1, 6)
    return False


@kernel
def _gauge(bins: Bins, setup: Setup, memory: Any) -> None:
    """Measure how much the power scatters between bins and between frames: less, if it was averaged."""
    power, weight = bins.power[setup.first : setup.stop], bins.weight[setup.first : setup.stop]
    previous = bins.previous[setup.first : setup.stop]
    across, along, total = np.float32(0), np.float32(0), np.float32(1e-9)
    for at in range(len(power) - 3):
        both = weight[at] * weight[at + 3]
        step = (power[at] - power[at + 3]) / (power[at] + power[at + 3])
        change = (power[at] - previous[at]) / (power[at] + previous[at])
        across += both * step * step
        along += both * change * change
        total += both
    for at in range(len(power)):
        previous[at] = power[at]
    memory.roughness += (across / total - memory.roughness) / min(memory.frames, 32)
    if memory.frames == 1:
        memory.restlessness = memory.roughness
    else:
        memory.restlessness += (along / total - memory.restlessness) / min(memory.frames - 1, 32)


@kernel
def _samples(setup: Setup, memory: Any) -> float:
    """How many independent exponential samples one bin of one frame is worth."""
    # For the mean of n exponentials, the roughness is 1 / (2n + 1).
    averaged = 1.0 if setup.phased else clip((1 / max(memory.roughness, 1e-3) - 1) / 2, 1, 100)
    repeated = clip(1 - memory.restlessness / max(memory.roughness, 1e-9) / 0.85, 0, 0.9)
    if memory.following == PEAK:
        averaged = min(averaged, 1.3 / max(memory.misfit, 1e-3))
    return averaged / BINS_PER_SAMPLE * (1 - repeated) / (1 + repeated)


@kernel
def _observe(bins: Bins, setup: Setup, ignored: np.ndarray, state: State, answer: Any) -> None:
    """Look for what was followed where it should be, and elsewhere if it is gone or a search is due."""
    memory, comb, shape = state.memory[0], state.comb[0], state.shape
    if memory.following == PEAK:
        shape[CENTRE] = clip(motion.summarise(state.belief)[0], setup.low, setup.high)
        _observe_peak(bins, setup, state, answer)
        if memory.presence < 0 or peak.is_line(shape):
            memory.following = NOTHING
            memory.since_search = SEARCH_EVERY
            bins.sums[:] = 0
            bins.counts[:] = 0
    if memory.frames == 1:
        bins.sums[:] = 0
        bins.counts[:] = 0

    if memory.following != PEAK:
        lines.mask(bins, setup, memory.frames, -9.0, False)
    keep = np.float32(1 - 1 / SEARCH_EVERY)
    # A line that moves would leave a trail like a resonance.
    weight = bins.usable if memory.following == LINE else bins.weight
    for at in range(setup.first, setup.stop):
        bins.sums[at] = keep * bins.sums[at] + weight[at] * bins.power[at]
        bins.counts[at] = keep * bins.counts[at] + weight[at]

    memory.since_search += 1
    pause = SEARCH_EVERY if memory.following == PEAK else 1 if memory.frames < 24 else 3
    hint = 0.0
    if memory.since_search >= pause:
        memory.since_search = 0
        found = np.zeros((CANDIDATES, PARAMETERS))
        count, hint = search(bins, setup, _samples(setup, memory), found)
        if _should_lock(found[0], count, bins, setup, ignored, state):
            _lock(found[0], bins, setup, state, answer)
        if memory.following == PEAK:
            bins.sums[:] = 0
            bins.counts[:] = 0
    # A resonance too weak to be sure of yet would make any line interference.
    waiting = setup.patient and memory.frames < 6 and (comb.present or hint > 3.5)
    if memory.following == LINE or (memory.following == NOTHING and not waiting):
        _observe_line(bins, setup, ignored, state, answer)


@kernel
def _should_lock(
    shape: np.ndarray, count: int, bins: Bins, setup: Setup, ignored: np.ndarray, state: State
) -> bool:
    memory, width = state.memory[0], np.exp(shape[WIDTH])
    if not count or (width < NARROW and lines.is_known(shape[CENTRE], 1.0, ignored)):
        return False
    if not state.comb[0].present and lines.in_a_series(
        shape[CENTRE], 1 + width / 2, bins.overall, setup, memory.frames
    ):
        return False
    if memory.following != PEAK:
        return True
    elsewhere = abs(shape[CENTRE] - state.shape[CENTRE]) > 1.5 * width
    wins = elsewhere and shape[HEIGHT] > state.shape[HEIGHT] + 0.5
    memory.rival_wins = memory.rival_wins + 1 if wins else 0
    return memory.rival_wins >= 2


@kernel
def _lock(shape: np.ndarray, bins: Bins, setup: Setup, state: State, answer: Any) -> None:
    memory = state.memory[0]
    for index in range(PARAMETERS):
        state.shape[index] = shape[index]
    state.known[:] = 0
    memory.following, memory.presence, memory.followed, memory.rival_wins = PEAK, CERTAIN / 2, 0, 0
    memory.misfit = 0
    # The search saw this frame too, so its result counts for little unless it also saw others.
    frames = bins.counts[setup.first : setup.stop].max()
    motion.start(state.belief, shape[CENTRE], np.exp(2 * shape[WIDTH]) * 2 / frames**1.5, setup.turns / 2048)
    answer.restarted = True
    _observe_peak(bins, setup, state, answer)


@kernel
def _observe_peak(bins: Bins, setup: Setup, state: State, answer: Any) -> None:
    memory, shape = state.memory[0], state.shape
    width, samples = np.exp(shape[WIDTH]), _samples(setup, memory)
    lines.mask(bins, setup, memory.frames, shape[CENTRE] if width < NARROW else -9.0, width > NARROW)
    first, stop = peak.span(shape, setup)
    power, weight = bins.power[first:stop], bins.usable[first:stop]
    answer.middle, answer.width = shape[CENTRE], width
    answer.step = peak.likelihood_curve(shape, power, weight, first, samples, answer.curve)
    evidence = motion.update(state.belief, answer.curve, answer.middle, answer.step)
    memory.presence = min(memory.presence + max(evidence, -CERTAIN / 2.5), CERTAIN)
    answer.status = OK if evidence > -4 and memory.presence > 5 else UNCERTAIN
    tune, sigma, _ = motion.summarise(state.belief)
    if sigma < width and evidence > -4:
        shape[CENTRE] = clip(tune, setup.low, setup.high)
        memory.followed += 1
        forget = 1 / min(3 + memory.followed / 2, SHAPE_MEMORY)
        misfit = peak.learn(shape, state.known, power, weight, first, samples, forget)
        memory.misfit += (misfit - memory.misfit) / min(memory.followed, 16)


@kernel
def _observe_line(bins: Bins, setup: Setup, ignored: np.ndarray, state: State, answer: Any) -> None:
    memory, power = state.memory[0], bins.power
    top = 0
    if memory.following == LINE:
        tune, sigma, _ = motion.summarise(state.belief)
        top = lines.highest(bins, setup, tune, min(2 + 3 * sigma, 5.0))
        faint = power[top] < max(4 * lines.noise_around(power, setup, top), np.exp(memory.line_level) / 300)
        if faint or power[top] < max(power[top - 1], power[top + 1]):
            top = 0
    best = lines.choose(bins, setup, state.comb[0], ignored, memory.frames)
    if top and not best and not state.comb[0].present:
        position = lines.measure(power, top)
        if lines.in_a_series(position, 0.4, bins.overall, setup, memory.frames):
            memory.following, top = NOTHING, 0
    memory.line_misses = 0 if top else memory.line_misses + 1
    if memory.line_misses > 2:
        memory.following = NOTHING
    if best and abs(best - top) > 2:
        level = np.log(power[best])
        if memory.following != LINE or level > memory.line_level + (1.5 if top else -1.5):
            top = best
            memory.following, memory.followed, memory.line_level = LINE, 0, level
            memory.line_scatter, memory.line_misses = 0, 0
            motion.start(state.belief, float(top), 4.0, setup.turns / 2048)
            answer.restarted = True
    answer.status, answer.width = (OK if top else NO_PEAK), peak.NARROWEST
    if not top:
        return

    memory.followed += 1
    position, earlier = lines.measure(power, top), memory.line_positions
    memory.line_level += (np.log(power[top]) - memory.line_level) / min(memory.followed, 6)
    # A free oscillation's phase wanders, which scatters its frequency more than the noise does, most as it fades.
    fading = clip(np.exp(memory.line_level) / power[top], 0.3, 30)
    if memory.followed > 2:
        scatter = min((position - 2 * earlier[0] + earlier[1]) ** 2 / 6 / fading, 0.1)
        memory.line_scatter += (scatter - memory.line_scatter) / min(memory.followed - 2, 16)
    earlier[0], earlier[1] = position, earlier[0]
    variance = 0.8 * lines.noise_around(power, setup, top) / power[top] + 1e-6
    variance = max(variance, (memory.line_scatter + 0.02 / memory.followed**2) * fading)
    answer.middle, answer.step = position, 0.5
    for node in range(peak.NODES):
        answer.curve[node] = -(((node - peak.NODES // 2) * answer.step) ** 2) / (2 * variance)
    motion.update(state.belief, answer.curve, answer.middle, answer.step)


@kernel
def _conclude(setup: Setup, state: State, answer: Any, burst: bool) -> None:
    memory = state.memory[0]
    if memory.following == NOTHING:
        answer.status, answer.step = NO_PEAK, 0
        return
    answer.tune, answer.sigma, _ = motion.summarise(state.belief)
    for mode in range(motion.MODES):
        for column in range(motion.TUNE_VARIANCE + 1):
            answer.belief[mode, column] = state.belief[mode, column]
    if burst:
        answer.width = np.exp(state.shape[WIDTH]) if memory.following == PEAK else peak.NARROWEST
        answer.status = OK if memory.bursts <= 3 else UNCERTAIN
    if answer.restarted:
        memory.usual_sigma = answer.sigma
    # A sigma that leaps means that the tune may have, and that the next frame must tell.
    limit = clip(3 * memory.usual_sigma, 0.2 * answer.width + 0.2, 0.7 * answer.width + 0.7)
    if answer.status == OK and (answer.sigma > limit or not setup.low <= answer.tune <= setup.high):
        answer.status = UNCERTAIN
    memory.usual_sigma += (min(answer.sigma, limit) - memory.usual_sigma) / 5
