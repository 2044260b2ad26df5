"""Preparing turns for a fit: what a pickup got wrong is marked missing, and each kick is set apart."""

import numpy as np
from scipy import ndimage

NEIGHBOURS = 33  # Turns that a sample is compared with.
# Times the third highest of its neighbours' deviations, which is 1.8 rms in noise and 1 amplitude in a line.
SPIKE = 2.6
DEAD_TURNS = 16  # So many equal samples in a row are no measurement.
KICK_TURNS = 32  # Over which the power before and after a kick is taken.
KICK_RISE = 8.0  # In power. Noise, or a beam that noise drives, rises so fast less than once in 10⁶ turns.
FURTHER_RISE = 2.0  # In power, over the next turns. A pickup's filter has settled by then.
CLOSEST_KICKS = 128  # Turns.
ECHO_TURNS = 256  # Within which an echo of a recoherence has passed, if it rose that fast.


def cleaned(turns: np.ndarray) -> np.ndarray:
    """A copy in double precision, with NaN for spikes and dead stretches, and less a strong trend."""
    values = turns.astype(complex if np.iscomplexobj(turns) else float)
    values[~np.isfinite(values)] = np.nan
    edges = np.flatnonzero(np.diff(values[1:] == values[:-1], prepend=False, append=False)).reshape(-1, 2)
    for first, last in edges[np.diff(edges)[:, 0] >= DEAD_TURNS - 1]:
        values[first : last + 1] = np.nan
    values -= _strong_trend(values)
    deviations = np.abs(centred(values))
    values[deviations > SPIKE * ndimage.rank_filter(deviations, -3, NEIGHBOURS)] = np.nan
    return values


def _strong_trend(values: np.ndarray) -> np.ndarray | float:
    """A cubic through the turns, if it holds most of their variance: its leakage would hide the lines."""
    rest, places = centred(values), np.linspace(-1, 1, len(values))
    powers = np.array([places**degree for degree in range(4)]) * np.isfinite(values)
    trend = np.linalg.lstsq(powers @ powers.T, powers @ rest)[0] @ powers
    return trend if np.var(trend) > np.var(rest) / 2 else 0.0


def centred(values: np.ndarray) -> np.ndarray:
    """Less their middle, and with 0 for what is missing."""
    present = np.isfinite(values)
    if not present.any():
        return np.zeros_like(values)
    middle = np.median(values.real[present]) + (
        1j * np.median(values.imag[present]) if np.iscomplexobj(values) else 0
    )
    return np.where(present, values - middle, 0)


def kick_turns(values: np.ndarray) -> list[int]:
    """The turns at which the power leaps up, and then falls slowly. None if it falls as fast, in echoes."""
    steps, size = np.abs(np.diff(values)) ** 2, KICK_TURNS
    present, turns = np.isfinite(steps), np.arange(size, len(steps) - size)
    if not len(turns):
        return []
    sums, counts = (np.cumsum(np.append(0, part)) for part in (np.where(present, steps, 0), present))

    def level(first: int, stop: int) -> np.ndarray:
        """The mean power from so many turns after each turn to so many."""
        first_of, stop_of = (slice(size + shift, size + shift + len(turns)) for shift in (first, stop))
        return (sums[stop_of] - sums[first_of]) / (counts[stop_of] - counts[first_of])

    with np.errstate(invalid="ignore", divide="ignore"):
        rises = np.nan_to_num(level(0, size) / level(-size, 0), nan=1)
        falls = 1 / rises
    tops = np.flatnonzero(
        (rises > KICK_RISE) & (rises == ndimage.maximum_filter1d(rises, 2 * CLOSEST_KICKS + 1))
    )
    has_echoes = any(falls[top : top + ECHO_TURNS].max() > np.sqrt(rises[top]) for top in tops)
    if has_echoes:
        return []

    def mean(first: int, stop: int) -> float:
        part = steps[max(first, 0) : stop]
        return float(np.nansum(part) / max(np.isfinite(part).sum(), 1))

    # A resonance's power has short dips, from which it seems to leap. An echo near the end goes on rising.
    return [
        turn
        for turn in turns[tops].tolist()
        if mean(turn, turn + size) > KICK_RISE * mean(turn - CLOSEST_KICKS, turn)
        and mean(turn + size, turn + 2 * size) < FURTHER_RISE * mean(turn, turn + size)
    ]
