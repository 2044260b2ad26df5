"""A lattice's nominal twiss tables: stored with it, or computed once by MAD-X and cached."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import pandas as pd

from betatron.errors import InputError, reading
from betatron.optics.lattice.madx.downloads import cache_folder, write_whole
from betatron.optics.lattice.madx.sequences import load_beam, resolve_beams
from betatron.optics.lattice.madx.session import MadxError
from betatron.optics.lattice.madx.sources import TABLES_FOLDER, LatticeFiles, find_source
from betatron.optics.lattice.recipe import BeamRecipe
from betatron.optics.lattice.ring import OWN_ERROR, numbered

COLUMNS = (
    "NAME", "KEYWORD", "S", "L", "ANGLE", "E1", "E2", "TILT",
    "BETX", "ALFX", "MUX", "BETY", "ALFY", "MUY", "DX", "DPX", "K1L", "K2L",
    "K1SL", "KSI", "DY", "DPY", "R11", "R12", "R21", "R22",
)  # fmt: skip
# d(K1L) / d(knob) of the two tune knobs, in m.
TRIM_COLUMNS = ("TRIM1", "TRIM2")
FORMAT_VERSION = 2
# Version 1 has no coupling, and may lack the errors and the direction that the files set.
_BEYOND_VERSION_1 = re.compile(rb"(?i)\b(k1s|ksl|tilt|solenoid|efcomp|ealign|seterr|bv)\b")
_KNOB_STEP = 1e-7

# A beam's optics at the exit of every element, and its `bv`.
BeamTable = tuple[pd.DataFrame, int]


def lattice_tables(model: str | Path) -> list[BeamTable]:
    """Each beam of a built-in lattice, of a folder with a recipe, or of one MAD-X file."""
    if not (source := find_source(model)):
        raise InputError(f"{model}: is no MAD-X lattice")
    return source_tables(source)


def source_tables(source: LatticeFiles) -> list[BeamTable]:
    """Each beam's table: as it was registered, or from the cache, or else from MAD-X."""
    registered = [] if source.trusted else read_tables(source.origin / TABLES_FOLDER, source.digest)
    if registered and not _outdated(registered[0][0], source):
        return registered
    try:
        return _computed_tables(source)
    except MadxError:
        # A worker that can't confine MAD-X still has the tables of version 1.
        if registered:
            return registered
        raise


def _outdated(table: pd.DataFrame, source: LatticeFiles) -> bool:
    """Whether the table is of version 1, and the files may hold something that it left out."""
    texts = (path.read_bytes() for path in source.files.values())
    return not set(COLUMNS) <= set(table) and any(map(_BEYOND_VERSION_1.search, texts))


def _computed_tables(source: LatticeFiles) -> list[BeamTable]:
    cached = cache_folder() / f"{source.digest}-{FORMAT_VERSION}"
    with suppress(InputError):
        if tables := read_tables(cached, source.digest):
            return tables
    with ThreadPoolExecutor() as pool:
        tables = list(pool.map(partial(_compute, source), resolve_beams(source)))
    with suppress(OSError):  # A read-only home only costs time.
        write_tables(cached, tables, source.digest)
    return tables


def write_tables(folder: Path, tables: Sequence[BeamTable], digest: str = "") -> None:
    """`digest` is that of the MAD-X files that the tables came from."""
    # The first beam goes last: once it is there, all are.
    for beam, (table, direction) in reversed(list(enumerate(tables))):
        plain = pd.DataFrame(table)
        plain.attrs = {"version": FORMAT_VERSION, "beams": len(tables), "bv": direction, "digest": digest}
        write_whole(folder / _file_name(beam), plain.to_parquet(index=False))


def read_tables(folder: Path, digest: str | None = None) -> list[BeamTable]:
    """The stored tables; none if they were made from other files than those with `digest`."""
    tables: list[BeamTable] = []
    while (path := folder / _file_name(len(tables))).is_file():
        with reading(path, "a stored twiss table"):
            table = pd.read_parquet(path)
            stored, table.attrs = table.attrs, {}
            if stored["version"] > FORMAT_VERSION:
                raise InputError(f"{path}: written by a newer betatron; upgrade to open it")
            if digest not in (None, stored["digest"]):
                return []
            tables.append((table, int(stored["bv"])))
            # A further file is left over from an earlier lattice.
            if len(tables) == stored.get("beams"):
                break
    return tables


def _file_name(beam: int) -> str:
    return f"beam{beam + 1}.parquet"


def _compute(source: LatticeFiles, beam: BeamRecipe) -> BeamTable:
    with load_beam(source, beam) as madx:
        table = madx.twiss(COLUMNS)
        for column, knob in zip(TRIM_COLUMNS, beam.tune_knobs or (), strict=False):
            value = madx.evaluate(knob)[0]
            madx.run(f"{knob} = {value + _KNOB_STEP!r};")
            table[column] = (madx.twiss(["K1L"])["K1L"] - table["K1L"]) / _KNOB_STEP
            madx.run(f"{knob} = {value!r};")
            if not table[column].any():
                raise InputError(f"{source.origin}: the tune knob {knob} changes no quadrupole")
        direction = madx.sequences()[beam.sequence.lower()] or 1
        return _with_errors(table, madx.own_errors, direction), direction


def _with_errors(table: pd.DataFrame, errors: pd.DataFrame, direction: int) -> pd.DataFrame:
    """MAD-X's optics have the errors, but its strengths and tilts don't. Add them to the powered magnets."""
    if errors.empty:
        return table
    errors = errors.reindex(numbered(table["NAME"]), fill_value=0.0).reset_index(drop=True)
    powered = table[["K1L", "K1SL"]].any(axis=1)
    table[["K1L", "K1SL"]] += errors[["K1L", "K1SL"]].mul(direction * powered, axis=0)
    table["TILT"] += errors["DPSI"] * powered
    return table.join(errors.loc[:, errors.any()].add_prefix(OWN_ERROR))
