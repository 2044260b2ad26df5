"""Twiss tables that other programs hold in memory, with the columns and headers of MAD-X's files."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from betatron.errors import InputError
from betatron.files.tfs import TfsFile

LABEL = "the twiss table"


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


def _plain_columns(table: Any) -> Mapping[str, Any]:
    wanted = "name element_type s length angle rot_s_rad k1l k1sl k2l betx alfx mux bety alfy muy dx dpx"
    return {name: table[name] for name in wanted.split() if name in table.keys()}  # noqa: SIM118
