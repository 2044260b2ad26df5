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
    if not 1e-2 < top * memory.scale < 1e9:
        memory.scale, memory.frames, memory.following = 1e3 / top, 0, NOTHING
    scale = np.float32(memory.scale)
    source, target = given.view(np.float32), spectrum.view(np.float32)
    odd_scale = -scale if setup.has_phases else scale
    for at in range(len(source)):
        target[at] = source[at] * (odd_scale if at & 2 else scale)
    return True


@kernel
def is_burst(spectrum: np.ndarray, setup: Setup, memory: Any, is_frame: bool) -> bool:
    """Whether the whole band has just risen. A midpoint frame doesn't update the usual level."""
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
def measure_scatter(bins: np.ndarray, setup: Setup, memory: Any) -> None:
    """Update how much the power scatters between bins and between frames.

    Each measure is the running mean of ((P − P′) / (P + P′))². P′ is the power three bins up for
    `bin_scatter`, and that in the last frame for `frame_scatter`. Raw noise gives 1/3. Spectra that were
    averaged before they were logged give less.
    """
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
    memory.bin_scatter += (across / total - memory.bin_scatter) / min(memory.frames, 32)
    if memory.frames == 1:
        memory.frame_scatter = memory.bin_scatter
    else:
        memory.frame_scatter += (along / total - memory.frame_scatter) / min(memory.frames - 1, 32)


@kernel
def samples_per_bin(setup: Setup, memory: Any) -> float:
    """How many independent exponential samples one bin of one frame is worth:

        n / BINS_PER_SAMPLE · (1 − ρ) / (1 + ρ).

    n is the number of spectra averaged into each, and ρ the correlation between successive frames. Both are
    estimated from `measure_scatter`. A line shape that fits badly lowers n.
    """
    # For the mean of n exponentials, `bin_scatter` is 1 / (2n + 1).
    averaged = 1.0 if setup.has_phases else clip((1 / max(memory.bin_scatter, 1e-3) - 1.3) / 2, 1.0, 100.0)
    repeated = clip(1 - memory.frame_scatter / max(memory.bin_scatter, 1e-9) / 0.85, 0.0, 0.9)
    if memory.following == PEAK:
        averaged = min(averaged, 1.1 / max(memory.misfit, 1e-3))
    return averaged / BINS_PER_SAMPLE * (1 - repeated) / (1 + repeated)
