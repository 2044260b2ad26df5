"""Twiss tables that other programs hold in memory, with the columns and headers of MAD-X's files."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from betatron.errors import InputError
from betatron.files.tfs import TfsFile
from betatron.optics.lattice.table.frames import DISPERSION_COLUMNS, R_COLUMNS

LABEL = "the twiss table"
_XSUITE_OPTICS = ("S", "BETX", "ALFX", "MUX", "BETY", "ALFY", "MUY", *DISPERSION_COLUMNS)
_XSUITE_COLUMNS = {"ELEMENT_TYPE": "KEYWORD", "ROT_S_RAD": "TILT"}
# The first that matches counts. A slice that is an element's entry or exit stands for its face.
_XSUITE_KEYWORDS = {
    r".*(Entry|Exit)$": "DIPEDGE",
    "^Drift.*": "DRIFT",
    "^ThinSlice.*": "MULTIPOLE",
    "^Bend$": "SBEND",
}


def as_twiss_file(table: Any) -> TfsFile:
    """From a DataFrame, a cpymad table or an xtrack TwissTable."""
    if isinstance(table, pd.DataFrame):
        return TfsFile.of_frame(table, LABEL)
    if hasattr(table, "dframe"):
        return TfsFile.of_frame(table.dframe(index="name"), LABEL, dict(table.summary))
    if hasattr(table, "add_strengths"):
        # On a copy, so that the user's table stays as it is.
        whole = table if "k1l" in table.keys() else table.rows[:].add_strengths(table._action.line)  # noqa: SIM118
        return TfsFile.of_frame(pd.DataFrame(_plain_columns(whole)), LABEL)
    raise InputError(f"a {type(table).__name__} is no model: give a path, or a twiss table")


def in_madx_terms(stored: TfsFile) -> TfsFile:
    """An Xsuite table has other names, and the optics at each element's entry. Any other stays as it is."""
    if "ELEMENT_TYPE" not in stored:
        return stored
    rows = stored.having(["S", "BETX", "ALFX", "BETY", "ALFY"]).rows.rename(columns=_XSUITE_COLUMNS)
    if "W_MATRIX" in rows:
        rows = _as_edwards_teng(rows)
    # A thin element's `length` is that of the magnet that it stands for.
    length = np.diff(stored.numbers("S"))
    at_exit = rows.filter([*_XSUITE_OPTICS, *R_COLUMNS]).shift(-1)
    rows = rows.assign(**dict(at_exit.items())).iloc[:-1]
    keywords = rows["KEYWORD"].astype(str)
    for pattern, keyword in _XSUITE_KEYWORDS.items():
        keywords = keywords.str.replace(pattern, keyword, regex=True)
    solenoids = length * stored.numbers("KS", default=0)[:-1]
    return TfsFile(stored.path, rows.assign(L=length, KEYWORD=keywords, KSI=solenoids), {})


def _as_edwards_teng(rows: pd.DataFrame) -> pd.DataFrame:
    """Xsuite's β and α are those of each mode's share 1/(1 + det R) in its own plane. W holds the modes."""
    modes = np.stack(rows["W_MATRIX"].tolist())
    matrix = -modes[:, 2:4, :2] @ np.linalg.inv(modes[:, :2, :2])
    whole = rows[["BETX", "ALFX", "BETY", "ALFY"]].mul(1 + np.linalg.det(matrix), axis=0)
    columns = dict(whole.items()) | dict(zip(R_COLUMNS, matrix.reshape(-1, 4).T, strict=True))
    return rows.drop(columns="W_MATRIX").assign(**columns)


def _plain_columns(table: Any) -> Mapping[str, Any]:
    wanted = [*_XSUITE_OPTICS, *_XSUITE_COLUMNS, "NAME", "ANGLE", "K1L", "K1SL", "K2L", "KS", "W_MATRIX"]
    return {name: list(table[name]) for name in table.keys() if name.upper() in wanted}  # noqa: SIM118
