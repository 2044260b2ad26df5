"""Centring and windowing frames in one compiled pass. NumPy takes longer over it than over their FFT."""

import numpy as np
from numba import njit

ZERO_PROBE = 32  # Turns. Dropouts are looked for this often.


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def taper(frames: np.ndarray, window: np.ndarray, tapered: np.ndarray, odd: np.ndarray) -> None:
    """Fill `tapered` with each frame less its mean, times `window`.

    `odd` marks the frames that need a closer look: those that may have missing turns.
    """
    for row in range(len(frames)):
        frame, out = frames[row], tapered[row]
        # The offset goes before the precision does.
        origin, total = frame[0], np.float32(0)
        for turn in range(len(frame)):
            out[turn] = frame[turn] - origin
            total += out[turn]
        mean = total / np.float32(len(frame))
        for turn in range(len(frame)):
            out[turn] = (out[turn] - mean) * window[turn]
        odd[row] = not np.isfinite(total)
        for turn in range(0, len(frame) - 2, ZERO_PROBE):
            odd[row] |= frame[turn] == 0 and frame[turn + 1] == 0 and frame[turn + 2] == 0
