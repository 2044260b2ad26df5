"""The transfer maps that the optics of a twiss table imply.

Matrices here are 5×5, and act on (x, x', y, y', δ). A row's *frame* has as its columns the real and the
imaginary part of each mode (see `linear.coupled`), and then the dispersion. The map from one row to another
is the second's frame times the inverse of the first's (Courant and Snyder, 1958; Edwards and Teng, 1973).
"""

import numpy as np
import pandas as pd

from betatron.arrays import Floats, wrap
from betatron.optics.lattice.gradients import column

R_COLUMNS = ("R11", "R12", "R21", "R22")
DISPERSION_COLUMNS = ("DX", "DPX", "DY", "DPY")
# The rows of a frame or a map that hold x and y, and x' and y'.
POSITIONS, SLOPES = [0, 2], [1, 3]
# The size of R in normalised coordinates is about 3·|f1001|. Below this, it changes beta by under 1e-8.
_NO_COUPLING = 1e-4


def frames_of(table: pd.DataFrame) -> Floats:
    """(rows, 5, 5)."""
    frames = _uncoupled_frames(table)
    if is_coupled(table):
        r11, r12, r21, r22 = (column(table, name) for name in R_COLUMNS)
        zero, one = np.zeros(len(table)), np.ones(len(table))
        mixing = [
            [one, zero, r22, -r12],
            [zero, one, -r21, r11],
            [-r11, -r12, one, zero],
            [-r21, -r22, zero, one],
        ]
        mixing = np.array(mixing) / np.sqrt(1 + r11 * r22 - r12 * r21)
        frames[:, :4, :4] = np.moveaxis(mixing, -1, 0) @ frames[:, :4, :4]
    return frames


def is_coupled(table: pd.DataFrame) -> bool:
    """Whether the table's matrix R says that the planes are coupled anywhere."""
    matrix = np.stack([column(table, name) for name in R_COLUMNS], axis=-1).reshape(-1, 2, 2)
    if not matrix.any():
        return False
    frames = _uncoupled_frames(table)
    normalised = inverse(frames)[:, 2:4, 2:4] @ matrix @ frames[:, :2, :2]
    return bool(np.linalg.norm(normalised, axis=(1, 2)).max() > _NO_COUPLING)


def frames_before(frames: Floats, table: pd.DataFrame) -> Floats:
    """For each of these frames, the one before. Before the first comes the table's last row, a turn ago."""
    return np.concatenate([frames_of(table.iloc[[-1]].assign(MUX=0.0, MUY=0.0)), frames[:-1]])


def steps_of(table: pd.DataFrame) -> Floats:
    """The map to each row from the one before. The last row must be the ring's end."""
    frames = frames_of(table)
    return frames @ inverse(frames_before(frames, table))


def with_frames(table: pd.DataFrame, frames: Floats) -> pd.DataFrame:
    """The table with the optics of these frames, each of which is under half a wave from its row's."""
    modes = frames[:, :4, 0:4:2] + 1j * frames[:, :4, 1:4:2]
    columns = {name: frames[:, row, 4] for row, name in enumerate(DISPERSION_COLUMNS) if name in table}
    for mode, letter in enumerate("XY"):
        position, slope = modes[:, 2 * mode, mode], modes[:, 2 * mode + 1, mode]
        product, phase = position.conj() * slope, column(table, f"MU{letter}")
        columns[f"BET{letter}"] = np.abs(position) ** 2 / product.imag
        columns[f"ALF{letter}"] = -product.real / product.imag
        columns[f"MU{letter}"] = phase + wrap(np.angle(position) / (2 * np.pi) - phase)
    if frames[:, 2:4, :2].any():
        matrix = -frames[:, 2:4, :2] @ np.linalg.inv(frames[:, :2, :2])
        columns |= dict(zip(R_COLUMNS, matrix.reshape(-1, 4).T, strict=True))
    return table.assign(**columns)


def inverse(maps: Floats) -> Floats:
    """Of frames or maps. They are symplectic, so this is a transpose with some signs."""
    result, swapped, signs = identities(len(maps)), [1, 0, 3, 2], np.array([1, -1, 1, -1])
    result[:, :4, :4] = maps[:, swapped][:, :, swapped].transpose(0, 2, 1) * np.outer(signs, signs)
    result[:, :4, 4:] = -result[:, :4, :4] @ maps[:, :4, 4:]
    return result


def identities(count: int) -> Floats:
    return np.tile(np.eye(5), (count, 1, 1))


def drifts(length: Floats) -> Floats:
    maps = identities(len(length))
    maps[:, POSITIONS, SLOPES] = length[:, None]
    return maps


def lenses(kick: Floats) -> Floats:
    """`kick` is (n, 2): Δx'/x and Δy'/y, in 1/m."""
    maps = identities(len(kick))
    maps[:, SLOPES, POSITIONS] = kick
    return maps


def _uncoupled_frames(table: pd.DataFrame) -> Floats:
    frames = identities(len(table))
    for row, letter in zip(POSITIONS, "XY", strict=True):
        beta, alpha, phase = (column(table, name + letter) for name in ("BET", "ALF", "MU"))
        position = np.sqrt(beta) * np.exp(2j * np.pi * phase)
        mode = np.stack([position, position * (1j - alpha) / beta], axis=-1)
        frames[:, row : row + 2, row], frames[:, row : row + 2, row + 1] = mode.real, mode.imag
    frames[:, :4, 4] = np.stack([column(table, name) for name in DISPERSION_COLUMNS], axis=-1)
    return frames
