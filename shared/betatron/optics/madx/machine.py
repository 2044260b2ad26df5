"""A simulated machine: errors hidden in a lattice by MAD-X, and the measurement that it would give."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from betatron.optics.madx.lattice import error_table, open_beam, set_errors
from betatron.optics.measurement import PLANES
from betatron.optics.recipe import Beam, Recipe
from betatron.optics.ring import TWISS_COLUMNS
from betatron.optics.tables import write_table


def twiss_with_errors(folder: Path, recipe: Recipe, beam: Beam, errors: Mapping[str, float]) -> pd.DataFrame:
    """MAD-X's optics with these relative gradient errors. Magnets of the other beam are ignored."""
    with open_beam(folder, recipe, beam) as madx:
        nominal = madx.twiss(("NAME", "K1L"))
        change = (beam.bv * nominal["K1L"] * nominal["NAME"].map(errors)).set_axis(nominal["NAME"]).dropna()
        set_errors(madx, error_table(change.to_dict()))
        return madx.twiss(TWISS_COLUMNS)


def write_measurement(
    folder: Path, twiss: pd.DataFrame, rng: np.random.Generator, noise: float = 5e-4, missing: float = 0.05
) -> None:
    """Write omc3 phase files, with `noise` (2π) at each BPM, and a fraction of the BPMs `missing`."""
    folder.mkdir(parents=True, exist_ok=True)
    tunes = twiss[["MUX", "MUY"]].iloc[-1] % 1
    for plane in PLANES:
        letter = plane.upper()
        bpms = twiss[(twiss["KEYWORD"] == "MONITOR") & (rng.random(len(twiss)) >= missing)]
        names = bpms["NAME"].to_numpy()
        phase = bpms[f"MU{letter}"].to_numpy() + rng.normal(0, noise, len(bpms))
        table = pd.DataFrame(
            {"NAME": names[:-1], "NAME2": names[1:], f"PHASE{letter}": np.diff(phase) % 1}
            | {f"ERRPHASE{letter}": noise * 2**0.5}
        )
        write_table(folder / f"phase_{plane}.tfs", table, Q1=tunes["MUX"], Q2=tunes["MUY"])
