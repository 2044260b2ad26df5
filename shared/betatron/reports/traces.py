"""The marks that figures are made of. Keyword arguments are plotly.js attributes of the trace."""

from collections.abc import Iterable
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

# A plotly.js trace. Its arrays may be NumPy arrays.
Trace = dict[str, Any]

# A browser draws this many cells in a fraction of a second, and a screen shows no more.
_HEATMAP_CELLS = 600_000
_HEATMAP_ROWS = 512


def line(name: str, x: ArrayLike, y: ArrayLike, **attributes: Any) -> Trace:
    """A curve, broken where `y` is NaN."""
    return {"name": name, "mode": "lines", "x": np.asarray(x), "y": np.asarray(y)} | attributes


def points(
    name: str,
    x: ArrayLike,
    y: ArrayLike,
    sigma: ArrayLike | None = None,
    labels: Iterable[str] | None = None,
    **attributes: Any,
) -> Trace:
    """Markers, with error bars of half-length `sigma`, and `labels` that show under the pointer."""
    trace = line(name, x, y, mode="markers")
    if sigma is not None:
        trace["error_y"] = {"array": np.asarray(sigma)}
    if labels is not None:
        trace["text"] = [str(label) for label in labels]
    return trace | attributes


def band(name: str, x: ArrayLike, centre: ArrayLike, half_width: ArrayLike, **attributes: Any) -> Trace:
    """The area within `half_width` of `centre`, broken at NaN. It shares a namesake's colour and legend."""
    x, centre, half_width = np.broadcast_arrays(x, centre, half_width)
    known = np.isfinite(centre + half_width)
    starts, ends = np.flatnonzero(np.diff(known, prepend=False, append=False)).reshape(-1, 2).T
    # Each run becomes a closed outline: along the top, back along the bottom, then a gap.
    lengths = ends - starts
    run = np.repeat(np.arange(len(lengths)), lengths)
    index = np.flatnonzero(known)
    outline_start = (np.cumsum(2 * lengths + 1) - (2 * lengths + 1))[run]
    top = outline_start + index - starts[run]
    bottom = outline_start + lengths[run] + ends[run] - 1 - index
    outline = np.full((2, 2 * len(index) + len(lengths)), np.nan)
    outline[:, top] = x[index], (centre + half_width)[index]
    outline[:, bottom] = x[index], (centre - half_width)[index]
    return line(name, outline[0], outline[1], fill="toself", hoverinfo="skip") | attributes


def heatmap(x: ArrayLike, y: ArrayLike, z: ArrayLike, unit: str = "dB", decibels: bool = True) -> Trace:
    """`z[i, j]` at `x[i]` and `y[j]`, averaged down to what a screen shows.

    Args:
        unit: the title of the colour bar.
        decibels: whether `z` is a power, to be shown as 10 log10(z).
    """
    x, y, z = np.asarray(x, float), np.asarray(y, float), np.asarray(z)
    y_block = ceil(len(y) / _HEATMAP_ROWS)
    x_block = ceil(len(x) * ceil(len(y) / y_block) / _HEATMAP_CELLS)
    z = _block_means(_block_means(z, x_block).T, y_block)
    if decibels:
        with np.errstate(divide="ignore", invalid="ignore"):
            z = 10 * np.log10(z)
    sample = z[np.isfinite(z)][:: 1 + z.size // 50_000]
    low, high = map(float, np.percentile(sample, [2, 99.9])) if sample.size else (0.0, 1.0)
    span = high - low or 1.0
    levels = np.clip(np.nan_to_num((z - low) * (255 / span)), 0, 255).round().astype(np.uint8)
    ticks = _round_numbers(low, low + span)
    return {
        "type": "heatmap",
        "x": _in_step(_block_means(x, x_block)),
        "y": _in_step(_block_means(y, y_block)),
        "z": levels,
        "zmin": 0,
        "zmax": 255,
        "hoverinfo": "skip",
        "colorbar": {
            "title": {"text": unit},
            "tickvals": ((ticks - low) * (255 / span)).tolist(),
            "ticktext": [f"{tick + 0:.4g}" for tick in ticks],
        },
    }


def _block_means(values: np.ndarray, block: int) -> np.ndarray:
    """The mean of each `block` rows. The last block may be shorter."""
    if block == 1:
        return values
    whole = len(values) // block * block
    means = values[:whole].reshape(-1, block, *values.shape[1:]).mean(axis=1)
    if whole == len(values):
        return means
    return np.concatenate([means, values[whole:].mean(axis=0, keepdims=True)])


def _in_step(centres: np.ndarray) -> np.ndarray:
    """Puts a shorter last cell on the others' even grid: plotly.js paints an uneven one cell by cell."""
    steps = np.diff(centres)
    if len(steps) > 2 and np.allclose(steps[:-1], steps[0], rtol=1e-3) and 0 < steps[-1] < steps[0]:
        return np.append(centres[:-1], centres[-2] + steps[0])
    return centres


def _round_numbers(low: float, high: float) -> np.ndarray:
    decade = 10 ** np.floor(np.log10((high - low) / 3))
    step = next(decade * factor for factor in (1, 2, 5, 10) if (high - low) / (decade * factor) <= 6)
    return step * np.arange(np.ceil(low / step), np.floor(high / step) + 1)
