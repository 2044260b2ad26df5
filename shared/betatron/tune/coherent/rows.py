"""Each frame's tune from a fitted oscillation: the slope of its phase across the frame."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from betatron.harmonics.errors import phase_modes
from betatron.harmonics.projection import power
from betatron.harmonics.search import spectrum
from betatron.tune.coherent.oscillation import Oscillation

NOISE_BINS = 24  # Of a frame, on each side of the line, in which the noise of `raw_tune` is measured.
FEWEST_TURNS = 8
AVERAGED_PERIODS = 2.0  # In a frame. Frames can't follow a faster ripple, and get the tune at its centre.


class Row(NamedTuple):
    """`tune` comes from the whole fit, and `raw_tune` from the frame's turns, under the fitted envelope.

    `strength` is the χ² that the line has in the frame.
    """

    tune: float
    sigma: float
    raw_tune: float
    raw_sigma: float
    strength: float


def rows_of(oscillation: Oscillation, starts: np.ndarray, frame_turns: int) -> dict[int, Row]:
    """For those of the frames that begin at `starts` which hold some of the oscillation."""
    line, wave, residual = oscillation.line, oscillation.wave, oscillation.residual
    covariance = oscillation.fit.covariances[oscillation.number]
    # Only the drift and the ripple move the tune. What amplitude detuning does to the phase is decoherence.
    shifting = replace(line, detuning=0.0, decoherence=0.0)
    is_averaged = abs(line.ripple_tune) * min(frame_turns, len(wave)) >= AVERAGED_PERIODS
    slow = line.minus("ripple") if is_averaged else line
    moves = np.array([name in slow.parameters and name != "detuning" for name in line.parameters])
    variance = _noise_beside(oscillation, frame_turns) * (1 if np.iscomplexobj(residual) else 2)
    # What the phase's wander does to the slope across all turns is in the covariance already.
    wander = oscillation.fit.wanders[oscillation.number]
    modes = phase_modes(wave, np.array(wander.orders))
    lever, moment = _lever(np.abs(wave) ** 2)
    mean_slopes = modes @ (np.abs(wave) ** 2 * lever) / moment
    rows = {}
    for frame in np.flatnonzero((starts + frame_turns > oscillation.start) & (starts < oscillation.stop)):
        first = starts[frame] - oscillation.start
        part = slice(max(first, 0), min(first + frame_turns, len(wave)))
        turns, weights = np.arange(part.start, part.stop, dtype=float), np.abs(wave[part]) ** 2
        if len(turns) < FEWEST_TURNS or not weights.sum() > 1e-20 * oscillation.amplitude**2:
            continue
        lever, moment = _lever(weights)
        strays = (modes[:, part] @ (weights * lever) / moment - mean_slopes) ** 2 @ wander.variances
        tune, slope = (
            line.tune + one.angle_of_shifts(turns) @ (weights * lever) / moment for one in (slow, line)
        )
        gradient = shifting.log_derivatives(turns).imag @ (weights * lever) / moment * moves
        quadrature = (residual[part] * wave[part].conj()).imag * (1 if np.iscomplexobj(residual) else 2)
        rows[int(frame)] = Row(
            tune=tune,
            sigma=np.sqrt(gradient @ covariance @ gradient + strays),
            raw_tune=slope + quadrature @ lever / moment,
            raw_sigma=np.sqrt(variance / moment / (2 * np.pi)),
            strength=weights.sum() / variance,
        )
    return rows


def _lever(weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Each turn's distance from the weighted mean turn, and 2π times the weighted sum of their squares."""
    turns = np.arange(len(weights), dtype=float)
    lever = turns - np.average(turns, weights=weights)
    return lever, 2 * np.pi * (weights @ lever**2)


def _noise_beside(oscillation: Oscillation, frame_turns: int) -> float:
    """The variance, in one real number, of white noise as dense as the residual is around the line."""
    residual = oscillation.residual
    tunes, heights = spectrum(residual[None])
    near = np.abs((tunes - oscillation.line.tune + 0.5) % 1 - 0.5) < NOISE_BINS / min(
        frame_turns, len(residual)
    )
    least = 1e-14 * power(oscillation.wave)
    return float((heights[near].mean() + least) / len(residual) / (1 + np.iscomplexobj(residual)))
