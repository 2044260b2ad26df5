"""Simulated inputs with known answers, for the demo and for a first try."""

from pathlib import Path

import numpy as np
import pandas as pd

from betatron.optics.families import Magnets
from betatron.optics.madx.machine import twiss_with_errors, write_measurement
from betatron.optics.model import load_rings
from betatron.optics.recipe import BUILT_IN, read_recipe
from betatron.tune.beam import simulate_turns


def write_tune_ramp(path: Path, seed: int = 0) -> np.ndarray:
    """Write 50 s of turns under a 50 Hz comb as .npy. Returns the true tune of each turn."""
    tunes = np.interp(np.linspace(0, 1, 560_000), [0.2, 0.8], [0.28, 0.29])
    np.save(path, simulate_turns(tunes, seed).astype(np.float32))
    return tunes


def write_collider_measurements(folder: Path, seed: int = 0) -> "pd.Series[float]":
    """Write `b1/` and `b2/` for the built-in collider. Returns the hidden relative errors, by magnet."""
    rng, lattice = np.random.default_rng(seed), BUILT_IN["collider"]
    magnets, recipe = Magnets.of(load_rings(lattice)), read_recipe(lattice)
    drawn = np.linalg.cholesky(magnets.covariance()) @ rng.standard_normal(len(magnets.names))
    errors = pd.Series(drawn, magnets.names)
    for number, beam in enumerate(recipe.beams, start=1):
        write_measurement(
            folder / f"b{number}", twiss_with_errors(lattice, recipe, beam, errors.to_dict()), rng
        )
    return errors
