"""Loading what `--model` names: a twiss table, an omc3 model folder, or a lattice."""

import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from betatron.errors import InputError, reading
from betatron.files.archives import unpacked
from betatron.files.fingerprint import Fingerprint
from betatron.files.tfs import read_table
from betatron.optics.lattice.in_memory import as_twiss_file
from betatron.optics.lattice.madx.sources import STORED_TABLES, TABLES_FOLDER, LatticeFiles, find_source
from betatron.optics.lattice.madx.tables import read_tables, source_tables
from betatron.optics.lattice.ring import Ring, ring_from_twiss
from betatron.optics.lattice.twiss_table import ELEMENTS_FILE, completed_twiss
from betatron.optics.linear.maps import maps_between
from betatron.optics.linear.twiss import twiss

# The LHC has 800 and 13,000.
MAX_MAGNETS, MAX_ELEMENTS = 20_000, 500_000
# Of each kind of model, since a worker gets the same one with each measurement. An LHC beam takes 4 MB.
_REMEMBERED = 4


def load_rings(model: Any) -> list[Ring]:
    """The beams of anything that `Ring.load` takes. A twiss table has one; a lattice may have two."""
    if isinstance(model, Ring):
        return [model]
    if not isinstance(model, str | os.PathLike):
        table = as_twiss_file(model)
        return [_checked_ring(table.path, *completed_twiss(table))]
    model = os.fspath(model)
    if source := find_source(model):
        return list(_rings_of_source(source))
    if (stored := Fingerprint.of_folder(Path(model), [STORED_TABLES])).hashes:
        return list(_stored_rings(stored))
    with unpacked(Path(model)) as path:
        return [_ring_of_table(file) for file in map(_table_content, _twiss_files(path))]


def load_beams(models: Sequence[str | Path]) -> list[Ring]:
    """The one or two beams that these models have together."""
    rings = [ring for model in models for ring in load_rings(model)]
    names = [set(ring.names[ring.bpms]) for ring in rings]
    if len(rings) > 2 or (len(rings) == 2 and names[0] == names[1]):
        raise InputError("the models must be one beam, or the two different beams of one machine")
    return rings


def _twiss_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = [path / ELEMENTS_FILE] if (path / ELEMENTS_FILE).exists() else sorted(path.rglob(ELEMENTS_FILE))
    if not 1 <= len(found) <= 2:
        raise InputError(f"{path}: a model folder must hold one {ELEMENTS_FILE} for each beam")
    return found


def _table_content(path: Path) -> Fingerprint:
    with reading(path, "a twiss table"):
        return Fingerprint.of_file(path)


@lru_cache(_REMEMBERED)
def _ring_of_table(file: Fingerprint) -> Ring:
    return _checked_ring(file.path, *completed_twiss(read_table(file.path)))


@lru_cache(_REMEMBERED)
def _rings_of_source(source: LatticeFiles) -> list[Ring]:
    return [_checked_ring(source.origin, *beam) for beam in source_tables(source)]


@lru_cache(_REMEMBERED)
def _stored_rings(lattice: Fingerprint) -> list[Ring]:
    return [_checked_ring(lattice.path, *beam) for beam in read_tables(lattice.path / TABLES_FOLDER)]


def _checked_ring(path: Path, table: pd.DataFrame, direction: int) -> Ring:
    if not 0 < np.count_nonzero(table["K1L"]) <= MAX_MAGNETS or len(table) > MAX_ELEMENTS:
        raise InputError(
            f"{path}: a ring needs 1 to {MAX_MAGNETS} powered magnets in {MAX_ELEMENTS} elements"
        )
    with np.errstate(all="ignore"):
        try:
            ring = ring_from_twiss(table, direction)
        except np.linalg.LinAlgError:
            raise InputError(f"{path}: K1L and L hold impossible values") from None
        optics = twiss(ring)
        # The first row follows the last, so the map between them must be that of a short piece of ring.
        joint = maps_between(table, np.array([-1]), np.array([0]))[0, 1]
    joined = table["K1L"].iloc[0] != 0 or np.allclose(joint[:, 0], [1, 0], atol=0.05)
    tunes = table[["MUX", "MUY"]].iloc[-1].to_numpy(float)
    if optics is None or not joined or not np.allclose(optics.tunes, tunes, atol=1e-4, rtol=0):
        raise InputError(f"{path}: the table is not the periodic optics of a whole ring")
    return ring
