"""Each frame's overall level: a safe scale, and whether the frame is a gap or a broadband burst."""

from math import sqrt

import numpy as np

from betatron.tune.tracking.kernels.arithmetic import TINY, entry, fast_log, squared

# What a spectrum is. One that is `OVERLAPPING` is measured, but shares too many turns with the last to be
# learnt from. With a `FIRST` one, all that came before is forgotten.
MISSING, BURST, OVERLAPPING, NEW, FIRST = range(5)

LEVELS = np.dtype([("frames", float), ("scale", float), ("bursts", float), ("quarters", float, (2, 4))])
USUAL, RISE = 0, 1  # The rows of `quarters`, which has the mean log power in each quarter of the band.

PAD = 20  # Bins on each side of the band, into which the harmonics at its ends reach.
TOTAL_POWER = 1e6  # What the first frame is scaled to.
SAFE_RANGE = 1e14  # The factor on that within which float32 holds all that follows.
MEMORY_FRAMES = 6
LONGEST_BURST = 6  # Frames. After that, it is the new level.
# In a burst the log power rises in every quarter, and on average by more than a beam's changes cause, plus
# 3.4 times its scatter in noise.
LEAST_RISE, MEAN_RISE, RISE_SCATTER = 0.2, 0.3, 3.0
# A record began in a burst if every quarter falls by 3 dB within its first frames.
EARLY_FALL, EARLY_FRAMES = 0.7, 4


@entry
def load(
    frames: np.ndarray,
    between: np.ndarray,
    origin: int,
    odd_sign: float,
    state: np.ndarray,
    spectra: np.ndarray,
    kinds: np.ndarray,
) -> None:
    """Copy the bins from `origin` on into `spectra`, scaled, and say in `kinds` what each spectrum is.

    Both have a pair for each frame: the midpoint frame from `between`, and the frame itself. `kinds` comes
    with what they would be if all is well. Odd bins are multiplied by `odd_sign`: −1 counts the phases from
    the middle of the frame.
    """
    levels, size = state[0], spectra.shape[2]
    first, stop = max(-origin, 0), min(size, frames.shape[1] - origin)
    quarter = (size - 2 * PAD) // 4
    for frame in range(len(frames)):
        for is_frame in range(2):
            if kinds[frame, is_frame] == MISSING:
                continue
            source = (frames if is_frame else between)[frame, origin + first : origin + stop].view(np.float32)
            spectrum, total = spectra[frame, is_frame], 0.0
            for at in range(len(source)):
                total += np.float64(source[at]) * source[at]
            learns = is_frame and kinds[frame, is_frame] == NEW
            if not 1e-60 < total < 1e70 or not (learns or levels.frames):
                kinds[frame, is_frame] = MISSING
                continue
            scaled = total * levels.scale * levels.scale / TOTAL_POWER
            risen, fallen = scaled > SAFE_RANGE, scaled * SAFE_RANGE < 1
            scale = sqrt(TOTAL_POWER / total) if risen or fallen else levels.scale
            target = spectrum[first:stop].view(np.float32)
            for at in range(first):
                spectrum[at] = 0
            for at in range(stop, size):
                spectrum[at] = 0
            even, odd = np.float32(scale), np.float32(scale * odd_sign)
            for at in range(len(source)):
                target[at] = source[at] * (odd if at & 2 else even)

            mean, n_risen, n_fallen = 0.0, 0, 0
            for part in range(4):
                bins, logs = spectrum[PAD + part * quarter :], np.float32(0)
                for at in range(quarter):
                    logs += fast_log(squared(bins[at]) + TINY)
                rise = levels.quarters[RISE, part] = logs / quarter - levels.quarters[USUAL, part]
                mean += rise / 4
                n_risen += rise > LEAST_RISE
                n_fallen += rise < -EARLY_FALL
            if not fallen:
                risen |= n_risen == 4 and mean > MEAN_RISE + RISE_SCATTER / sqrt(quarter)
            if learns:
                levels.bursts = levels.bursts + 1 if risen and levels.frames else 0
            if (risen and levels.frames and levels.bursts <= LONGEST_BURST) or (fallen and not learns):
                kinds[frame, is_frame] = BURST
            elif learns:
                if risen or fallen or (n_fallen == 4 and levels.frames < EARLY_FRAMES):
                    levels.frames = levels.bursts = 0
                    levels.scale, kinds[frame, 0], kinds[frame, 1] = scale, MISSING, FIRST
                levels.frames += levels.frames < MEMORY_FRAMES
                for part in range(4):
                    levels.quarters[USUAL, part] += levels.quarters[RISE, part] / levels.frames
