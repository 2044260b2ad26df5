"""A twiss file as people have it, completed to what a ring needs: keywords, lengths and the ring's end."""

import numpy as np
import pandas as pd

from betatron.arrays import Floats
from betatron.errors import InputError
from betatron.files.tfs import TfsFile
from betatron.optics.lattice.gradients import seen_gradients
from betatron.optics.lattice.ring import TWISS_COLUMNS
from betatron.optics.linear.maps import maps_between

ELEMENTS_FILE = "twiss_elements.dat"
_OPTICS = [column for column in TWISS_COLUMNS if column not in ("NAME", "KEYWORD", "L")]
# Below this k1l·l, the ten digits of a twiss table don't give a length to a part in a thousand.
_MEASURABLE = 2e-4


def completed_twiss(stored: TfsFile) -> tuple[pd.DataFrame, int]:
    """A twiss table with lengths and keywords that ends at the ring's end, and its `bv`."""
    path = stored.having(["NAME", *_OPTICS]).path
    if "ELEMENT_TYPE" in stored:
        stored = _from_xsuite(stored)
        names = stored.names("NAME")
    else:
        # cpymad appends a count to each name.
        names = [name.partition(":")[0] for name in stored.names("NAME")]
    table = stored.rows.copy().assign(NAME=names)
    for column in (*_OPTICS, *(column for column in ("L", "ANGLE", "E2", "TILT", "K1SL") if column in table)):
        values = stored.numbers(column)
        if not (good := values > 0 if column.startswith("BET") else np.isfinite(values)).all():
            raise InputError(f"{path}: {column} has no usable value at {table['NAME'][good.argmin()]}")
    if not table["K1L"].any():
        raise InputError(f"{path}: the table has no quadrupoles: use that of all elements, {ELEMENTS_FILE}")
    if "KEYWORD" in table:
        table["KEYWORD"] = stored.names("KEYWORD")
    else:
        kinds = [table["NAME"].str.match("BP"), table["NAME"].str.match("MQ") | (table["K1L"] != 0)]
        table["KEYWORD"] = np.select(kinds, ["MONITOR", "QUADRUPOLE"], "MARKER")
    table = _closed(table, stored)
    seen = _lengths_from_optics(table)
    if "L" not in table:
        table["L"] = _filled_from_siblings(table, seen)
    elif np.isfinite(seen).any() and abs(np.nanmedian(seen / table["L"].clip(lower=1e-9)) - 0.5) < 0.1:
        raise InputError(f"{path}: the optics are at the elements' centres: run twiss without `centre`")
    backwards = stored.headers.get("SEQUENCE", "").upper() == "LHCB2"
    return table, -1 if stored.number("BV_FLAG", -backwards) < 0 else 1


def _from_xsuite(stored: TfsFile) -> TfsFile:
    """Xsuite gives the optics at each element's entry, and has other names for three columns."""
    rows = stored.rows.rename(columns={"ELEMENT_TYPE": "KEYWORD", "LENGTH": "L", "ROT_S_RAD": "TILT"})
    at_exit = rows[[column for column in _OPTICS if column != "K1L"]].shift(-1)
    rows = rows.assign(**dict(at_exit.items())).iloc[:-1]
    # A thin element's `length` is that of the magnet that it stands for.
    rows = rows.assign(L=np.diff(stored.numbers("S")), KEYWORD=rows["KEYWORD"].replace({"Bend": "SBEND"}))
    return TfsFile(stored.path, rows, {})


def _closed(table: pd.DataFrame, stored: TfsFile) -> pd.DataFrame:
    """A selection of elements may stop short of the ring's end. Add that, if only a drift is missing."""
    end = table.iloc[-1].copy()
    gap = stored.number("LENGTH", end["S"]) - end["S"]
    for letter, tune in (("X", "Q1"), ("Y", "Q2")):
        beta, alpha = end["BET" + letter], end["ALF" + letter]
        gamma = (1 + alpha**2) / beta
        end["MU" + letter] += np.arctan2(gap, beta - alpha * gap) / (2 * np.pi)
        end["BET" + letter] += gap * (gamma * gap - 2 * alpha)
        end["ALF" + letter] -= gamma * gap
        if abs(end["MU" + letter] - stored.number(tune)) > 1e-4:
            raise InputError(f"{stored.path}: the table stops before the ring's end, so the file was cut off")
    end["DX"] += gap * end["DPX"]
    end["S"] += gap
    end[["NAME", "KEYWORD"]] = "END", "MARKER"
    end[[column for column in ("L", "ANGLE", "K1L", "K2L") if column in end]] = 0.0
    return pd.concat([table, pd.DataFrame([end])], ignore_index=True).copy()  # The copy joins its blocks.


def _lengths_from_optics(table: pd.DataFrame) -> Floats:
    """Each strong quadrupole's length; NaN for other rows.

    The map from the previous row is a drift and then the magnet, so its first entry is the magnet's own
    cos √(k1l·l). The vertical plane is used because unlisted sector dipoles are drifts in it.
    """
    k1l = seen_gradients(table).k1l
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
    k1l, types = seen_gradients(table).k1l, table["NAME"].str.replace(r"\..*", "", regex=True)
    weak = np.flatnonzero(is_quadrupole & (np.abs(k1l) > 1e-5) & np.isnan(seen))
    rough = np.full(len(table), np.nan)
    rough[weak] = 2 * (maps_between(table, weak - 1, weak)[:, 1, 0, 0] - 1) / k1l[weak]
    usual = pd.Series(seen).groupby(types).transform("median")
    usual = usual.fillna(pd.Series(rough).groupby(types).transform("median").clip(lower=0))
    return pd.Series(seen).fillna(usual.where(is_quadrupole)).fillna(0).to_numpy()
