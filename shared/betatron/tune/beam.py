"""A beam in the time domain: a noise-driven resonance with a known tune, and the mains driven through it."""

import numpy as np
from numba import njit

from betatron.tune.options import LHC_REVOLUTION_FREQUENCY


def simulate_turns(
    tunes: np.ndarray,
    seed: int,
    damping: float = 3e-3,
    comb: float = 0.15,
    noise: float = 1.0,
    frev: float = LHC_REVOLUTION_FREQUENCY,
) -> np.ndarray:
    """One position a turn, for a beam whose tune on each turn is given.

    Args:
        damping: the resonance's half-width at half power, in tune units.
        comb: typical amplitude of a 50 Hz harmonic's kick, relative to the random kicks' rms.
        noise: rms of the pickup's own noise, in the same unit.
    """
    rng = np.random.default_rng(seed)
    kicks = rng.standard_normal(len(tunes))
    turns = np.arange(len(tunes))
    for harmonic in range(int(tunes.min() * frev / 50) - 8, int(tunes.max() * frev / 50) + 9):
        phase = 2 * np.pi * (50 * harmonic / frev * turns + rng.random())
        kicks += comb * rng.uniform(0.5, 2) * np.cos(phase)
    return _resonate(kicks, tunes, damping) + noise * rng.standard_normal(len(tunes))


@njit(cache=True)
def _resonate(kicks: np.ndarray, tunes: np.ndarray, damping: float) -> np.ndarray:
    position = np.empty(len(kicks))
    state = 0j
    for turn in range(len(kicks)):
        state = state * np.exp(2 * np.pi * (1j * tunes[turn] - damping)) + 1j * kicks[turn]
        position[turn] = state.real
    return position
