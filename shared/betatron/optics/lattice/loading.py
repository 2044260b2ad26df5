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
from betatron.files.tfs import TfsFile, read_table
from betatron.optics.lattice.madx.sources import STORED_TABLES, TABLES_FOLDER, LatticeFiles, find_source
from betatron.optics.lattice.madx.tables import read_tables, source_tables
from betatron.optics.lattice.ring import Ring, ring_from_twiss
from betatron.optics.lattice.table.completion import (
    ELEMENTS_FILE,
    Totals,
    completed_twiss,
    consistent_twiss,
    totals_of,
)
from betatron.optics.lattice.table.in_memory import as_twiss_file, in_madx_terms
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
        return [_ring_of_file(as_twiss_file(model))]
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
    return _ring_of_file(read_table(file.path))


@lru_cache(_REMEMBERED)
def _rings_of_source(source: LatticeFiles) -> list[Ring]:
    return [_checked_ring(source.origin, *beam) for beam in source_tables(source)]


@lru_cache(_REMEMBERED)
def _stored_rings(lattice: Fingerprint) -> list[Ring]:
    return [_checked_ring(lattice.path, *beam) for beam in read_tables(lattice.path / TABLES_FOLDER)]


def _ring_of_file(stored: TfsFile) -> Ring:
    stored = in_madx_terms(stored)
    return _checked_ring(stored.path, *completed_twiss(stored), totals_of(stored))


def _checked_ring(path: Path, table: pd.DataFrame, direction: int, totals: Totals | None = None) -> Ring:
    if not 0 < np.count_nonzero(table["K1L"]) <= MAX_MAGNETS or len(table) > MAX_ELEMENTS:
        raise InputError(
            f"{path}: a ring needs 1 to {MAX_MAGNETS} powered magnets in {MAX_ELEMENTS} elements"
        )
    with np.errstate(all="ignore"):
        table = consistent_twiss(path, table, direction, totals)
        ring = ring_from_twiss(table, direction)
        optics = twiss(ring)
    tunes = table[["MUX", "MUY"]].iloc[-1].to_numpy(float)
    if optics is None or not np.allclose(optics.tunes, tunes, atol=1e-4, rtol=0):
        raise InputError(f"{path}: the table is not the periodic optics of a whole ring")
    return ring
