"""A frame's overall level: its scale, broadband bursts, and how much its noise has been averaged."""

from typing import Any

import numpy as np

from betatron.tune.tracking.state import (
    BINS_PER_SAMPLE,
    NOTHING,
    PEAK,
    POWER,
    PREVIOUS,
    TINY,
    WEIGHT,
    Setup,
    clip,
    fast_log,
    kernel,
    squared,
)

LONGEST_BURST = 6  # Frames. After that, it is the new level.


@kernel
def load(given: np.ndarray, setup: Setup, memory: Any, spectrum: np.ndarray) -> bool:
    """Scale a frame to a safe size, with phases counted from its middle. False if it is 0 or not finite."""
    # Compared as integers, because fast arithmetic may assume that there is no NaN.
    bits, largest = given.view(np.int32), np.int32(0)
    for at in range(len(bits)):
        largest = max(largest, np.int32(bits[at] & np.int32(0x7FFFFFFF)))
    if not 0x0C000000 < largest < 0x7F800000:
        return False
    top = np.float64(np.int32(largest).view(np.float32))
    if not 1e-2 < top * memory.gain < 1e9:
        memory.gain, memory.frames, memory.following = 1e3 / top, 0, NOTHING
    gain = np.float32(memory.gain)
    source, target = given.view(np.float32), spectrum.view(np.float32)
    odd_gain = -gain if setup.phased else gain
    for at in range(len(source)):
        target[at] = source[at] * (odd_gain if at & 2 else gain)
    return True


@kernel
def is_burst(spectrum: np.ndarray, setup: Setup, memory: Any, is_frame: bool) -> bool:
    """Whether the whole band has just risen. Only a frame, not a look between two, moves the usual level."""
    size = (setup.stop - setup.first) // 4
    rises, least, most, mean = np.zeros(4), 1e9, -1e9, 0.0
    for quarter in range(4):
        part, total = spectrum[setup.first + quarter * size :], np.float32(0)
        for at in range(size):
            total += fast_log(squared(part[at]) + TINY)
        rises[quarter] = total / size - memory.levels[quarter]
        least, most, mean = min(least, rises[quarter]), max(most, rises[quarter]), mean + rises[quarter] / 4
    risen = memory.frames > 0 and least > 0.2 and mean > 0.3 + 3 / np.sqrt(size)
    if not is_frame:
        return risen
    memory.bursts = (memory.bursts + 1) * risen
    if 0 < memory.bursts <= LONGEST_BURST:
        return True
    # A record that begins in a burst must forget it.
    if risen or (0 < memory.frames < 4 and most < -0.7):
        memory.frames, memory.bursts, memory.following = 0, 0, NOTHING
    for quarter in range(4):
        memory.levels[quarter] += rises[quarter] / min(memory.frames + 1, 6)
    return False


@kernel
def gauge(bins: np.ndarray, setup: Setup, memory: Any) -> None:
    """Measure how much the power scatters between bins and between frames: less, if it was averaged."""
    band = slice(setup.first, setup.stop)
    power, weight, previous = bins[POWER, band], bins[WEIGHT, band], bins[PREVIOUS, band]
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
def samples_per_bin(setup: Setup, memory: Any) -> float:
    """How many independent exponential samples one bin of one frame is worth."""
    # For the mean of n exponentials, the roughness is 1 / (2n + 1).
    averaged = 1.0 if setup.phased else clip((1 / max(memory.roughness, 1e-3) - 1.3) / 2, 1.0, 100.0)
    repeated = clip(1 - memory.restlessness / max(memory.roughness, 1e-9) / 0.85, 0.0, 0.9)
    if memory.following == PEAK:
        averaged = min(averaged, 1.1 / max(memory.misfit, 1e-3))
    return averaged / BINS_PER_SAMPLE * (1 - repeated) / (1 + repeated)
