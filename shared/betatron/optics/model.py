"""Loading what `--model` names: a twiss table, an omc3 model folder, or a lattice."""

from pathlib import Path

import numpy as np
import pandas as pd

from betatron.errors import InputError
from betatron.optics.madx.lattice import open_beam
from betatron.optics.recipe import BUILT_IN, RECIPE_FILE, read_recipe
from betatron.optics.ring import TWISS_COLUMNS, Ring, ring_from_twiss
from betatron.optics.tables import read_table
from betatron.optics.twiss import twiss


def load_rings(model: str | Path) -> list[Ring]:
    """The beams of a model. A twiss table has one; a lattice may have two."""
    path = BUILT_IN.get(str(model), Path(model))
    if (path / RECIPE_FILE).is_file():
        recipe = read_recipe(path)
        rings = []
        for beam in recipe.beams:
            with open_beam(path, recipe, beam) as madx:
                rings.append(_checked_ring(path, madx.twiss(TWISS_COLUMNS), beam.bv))
        return rings
    if path.is_dir():
        path = path / "twiss_elements.dat"
    table = read_table(path, TWISS_COLUMNS)
    if abs(table["S"].iloc[-1] - table.headers.get("LENGTH", table["S"].iloc[-1])) > 1e-3:
        raise InputError(f"{path}: the table stops before the end of the ring, so the file was cut off")
    return [_checked_ring(path, table, int(table.headers.get("BV_FLAG", 1)))]


def _checked_ring(path: Path, table: pd.DataFrame, direction: int) -> Ring:
    try:
        ring = ring_from_twiss(table, direction)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    optics = twiss(ring)
    if optics is None or not np.allclose(optics.beta[:, -1], table[["BETX", "BETY"]].iloc[-1], rtol=1e-3):
        raise InputError(f"{path}: the table is not the periodic optics of a whole ring")
    return ring
