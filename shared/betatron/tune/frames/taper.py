"""Cutting, centring and windowing frames in one compiled pass. NumPy takes longer over it than the FFT."""

import numpy as np
from numba import boolean, float32, float64, int64, njit, types

from betatron.kernels import cached

ZERO_PROBE = 32  # Turns. Dropouts are looked for this often.
_FAST = {"reassoc", "contract"}
# Rows in any layout, so that overlapping frames need no copy and no compilation of their own.
_ROWS = [types.Array(precision, 2, "A", readonly=True) for precision in (float32, float64)]


@njit(fastmath=_FAST)
def _copy(turns: np.ndarray, origin: float, out: np.ndarray) -> np.float32:
    """Returns the sum of what was copied, which is NaN if there is a run of zeros."""
    total = np.float32(0)
    for turn in range(len(turns)):
        out[turn] = turns[turn] - origin
        total += out[turn]
    for turn in range(0, len(turns) - 2, ZERO_PROBE):
        if turns[turn] == 0 and turns[turn + 1] == 0 and turns[turn + 2] == 0:
            return np.float32(np.nan)
    return total


@cached(
    [(rows, rows, int64[::1], float32[::1], float32[:, ::1], boolean[::1]) for rows in _ROWS],
    fastmath=_FAST,
)
def taper(
    earlier: np.ndarray,
    later: np.ndarray,
    steps: np.ndarray,
    window: np.ndarray,
    tapered: np.ndarray,
    odd: np.ndarray,
) -> None:
    """Fill `tapered` with frames less their means, times `window`.

    Each frame begins halfway from a row of `earlier` to that of `later`, which is `steps` turns on. With a
    step of 0 it is the later row itself. `odd` marks the frames that may have missing turns.
    """
    for row in range(len(later)):
        out, step, half = tapered[row], steps[row], steps[row] // 2
        head = np.ascontiguousarray(earlier[row, step - half : step])
        tail = np.ascontiguousarray(later[row, : len(out) - half])
        # The offset goes before the precision does.
        total = _copy(head, tail[0], out) + _copy(tail, tail[0], out[half:])
        mean = total / np.float32(len(out))
        for turn in range(len(out)):
            out[turn] = (out[turn] - mean) * window[turn]
        odd[row] = not np.isfinite(total)
