"""Lines in a record of turns: their tunes, amplitudes, phases and envelopes, with errors.

A record is one channel, of shape (turns,), or several that saw the same beam, of shape (channels, turns).
It is real, or complex as x − i·px, and NaN marks a missing sample. At turn n, channel c is taken to read

    offset[c] + Σ over lines k of amplitude[c, k] · envelope_k(n) · cos 2π(tune_k · n + phase[c, k]) + noise

so the channels share each line's tune and envelope. The fit is by maximum likelihood, for Gaussian noise.

    usable_turns   from the kick to the loss of the beam
    find_lines     search for the strongest lines, and fit them
    fit_lines      fit lines whose tunes are roughly known
    project        only each channel's amplitudes and phases, for lines that are known exactly

>>> import numpy as np
>>> n = np.arange(1000)
>>> x = (n >= 100) * np.exp(-(n - 100) / 300) * np.cos(2 * np.pi * 0.31 * n)
>>> x += np.random.default_rng(0).normal(0, 0.01, 1000)
>>> fit = find_lines(x[usable_turns(x)])
>>> round(fit.lines[0].tune, 4), round(fit.lines[0].damping_turns, -1)
(0.31, 300.0)
"""

from betatron.harmonics.fitting import find_lines, fit_lines
from betatron.harmonics.line import ENVELOPES, Effect, Line
from betatron.harmonics.noise import Hum
from betatron.harmonics.projection import LineFit, project
from betatron.harmonics.span import usable_turns

__all__ = [
    "ENVELOPES",
    "Effect",
    "Hum",
    "Line",
    "LineFit",
    "find_lines",
    "fit_lines",
    "project",
    "usable_turns",
]
