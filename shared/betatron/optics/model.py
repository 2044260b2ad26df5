"""Loading what `--model` names: a twiss table, an omc3 model folder, or a lattice."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd
import tfs

from betatron.archives import unpacked
from betatron.errors import InputError, reading
from betatron.optics.madx.tables import is_lattice, lattice_tables
from betatron.optics.ring import TWISS_COLUMNS, Floats, Ring, maps_between, ring_from_twiss
from betatron.optics.tables import number_header, numbers, read_table
from betatron.optics.twiss import twiss

ELEMENTS_FILE = "twiss_elements.dat"
# The LHC has 800 and 13,000.
MAX_MAGNETS, MAX_ELEMENTS = 20_000, 500_000
_OPTICS = [column for column in TWISS_COLUMNS if column not in ("NAME", "KEYWORD", "L")]
# Below this k1l·l, the ten digits of a twiss table don't give a length to a part in a thousand.
_MEASURABLE = 2e-4

# The latest rings by their files' content, since a worker gets the same model with each measurement.
_recent: dict[bytes, Ring] = {}
_REMEMBERED = 4


def load_rings(model: str | Path) -> list[Ring]:
    """The beams of a model, or of an archive of one. A twiss table has one; a lattice may have two."""
    if is_lattice(model):
        return [_checked_ring(Path(model), *beam) for beam in lattice_tables(model)]
    with unpacked(Path(model)) as path:
        if path.is_dir():
            found = [path / ELEMENTS_FILE]
            found = found if found[0].exists() else sorted(path.rglob(ELEMENTS_FILE))
            if not 1 <= len(found) <= 2:
                raise InputError(f"{path}: a model folder must hold one {ELEMENTS_FILE} for each beam")
        else:
            found = [path]
        return [_ring_in(file) for file in found]


def _ring_in(path: Path) -> Ring:
    with reading(path, "a twiss table"), path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    ring = _recent.pop(digest, None) or _checked_ring(path, *read_twiss(path))
    _recent[digest] = ring
    for old in list(_recent)[:-_REMEMBERED]:
        _recent.pop(old, None)
    return ring


def read_twiss(path: Path) -> tuple[pd.DataFrame, int]:
    """A twiss file as a table with lengths and keywords that ends at the ring's end, and its `bv`."""
    stored = read_table(path, ["NAME", *_OPTICS])
    table = pd.DataFrame(stored).assign(NAME=stored["NAME"].fillna("").astype(str).str.upper())
    for column in (*_OPTICS, *(column for column in ("L", "ANGLE", "E2") if column in table)):
        values = numbers(path, table, column)
        if not (good := values > 0 if column.startswith("BET") else values.notna()).all():
            raise InputError(f"{path}: {column} has no usable value at {table['NAME'][good.idxmin()]}")
    if not table["K1L"].any():
        raise InputError(f"{path}: the table has no quadrupoles: use that of all elements, {ELEMENTS_FILE}")
    if "KEYWORD" not in table:
        kinds = [table["NAME"].str.match("BP"), table["NAME"].str.match("MQ") | (table["K1L"] != 0)]
        table["KEYWORD"] = np.select(kinds, ["MONITOR", "QUADRUPOLE"], "MARKER")
    table["KEYWORD"] = table["KEYWORD"].fillna("").astype(str).str.upper()
    table = _closed(path, table, stored)
    seen = _lengths_from_optics(table)
    if "L" not in table:
        table["L"] = _filled_from_siblings(table, seen)
    elif np.isfinite(seen).any() and abs(np.nanmedian(seen / table["L"].clip(lower=1e-9)) - 0.5) < 0.1:
        raise InputError(f"{path}: the optics are at the elements' centres: run twiss without `centre`")
    backwards = str(stored.headers.get("SEQUENCE")).upper() == "LHCB2"
    return table, -1 if number_header(stored, "BV_FLAG", -backwards) < 0 else 1


def _closed(path: Path, table: pd.DataFrame, stored: tfs.TfsDataFrame) -> pd.DataFrame:
    """A selection of elements may stop short of the ring's end. Add that, if only a drift is missing."""
    end = table.iloc[-1].copy()
    gap = number_header(stored, "LENGTH", end["S"]) - end["S"]
    for letter, tune in (("X", "Q1"), ("Y", "Q2")):
        beta, alpha = end["BET" + letter], end["ALF" + letter]
        gamma = (1 + alpha**2) / beta
        end["MU" + letter] += np.arctan2(gap, beta - alpha * gap) / (2 * np.pi)
        end["BET" + letter] += gap * (gamma * gap - 2 * alpha)
        end["ALF" + letter] -= gamma * gap
        if abs(end["MU" + letter] - number_header(stored, tune)) > 1e-4:
            raise InputError(f"{path}: the table stops before the end of the ring, so the file was cut off")
    end["DX"] += gap * end["DPX"]
    end["S"] += gap
    end[["NAME", "KEYWORD"]] = "END", "MARKER"
    end[[column for column in ("L", "ANGLE", "K1L", "K2L") if column in end]] = 0.0
    return pd.concat([table, pd.DataFrame([end])], ignore_index=True)


def _lengths_from_optics(table: pd.DataFrame) -> Floats:
    """Each strong quadrupole's length; NaN for other rows.

    The map from the previous row is a drift and then the magnet, so its first entry is the magnet's own
    cos √(k1l·l). The vertical plane is used because unlisted sector dipoles are drifts in it.
    """
    k1l = table["K1L"].to_numpy(float)
    rows = np.flatnonzero((k1l != 0) & (table["KEYWORD"] != "MULTIPOLE"))
    cosine = maps_between(table, rows - 1, rows)[:, 1, 0, 0]
    product = -(np.arccos(cosine + 0j) ** 2).real
    lengths = np.full(len(table), np.nan)
    lengths[rows] = np.where(product * np.sign(k1l[rows]) > _MEASURABLE, product / k1l[rows], np.nan)
    # A magnet can't be longer than the distance from the previous row, which is exact when they touch.
    return np.minimum(lengths, np.diff(table["S"], prepend=0))


def _filled_from_siblings(table: pd.DataFrame, seen: Floats) -> Floats:
    """Weak and unpowered quadrupoles take the length of the others of their type, or else are thin."""
    is_quadrupole = (table["KEYWORD"] == "QUADRUPOLE").to_numpy()
    k1l, types = table["K1L"].to_numpy(float), table["NAME"].str.replace(r"\..*", "", regex=True)
    weak = np.flatnonzero(is_quadrupole & (np.abs(k1l) > 1e-5) & np.isnan(seen))
    rough = np.full(len(table), np.nan)
    rough[weak] = 2 * (maps_between(table, weak - 1, weak)[:, 1, 0, 0] - 1) / k1l[weak]
    usual = pd.Series(seen).groupby(types).transform("median")
    usual = usual.fillna(pd.Series(rough).groupby(types).transform("median").clip(lower=0))
    return pd.Series(seen).fillna(usual.where(is_quadrupole)).fillna(0).to_numpy()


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
