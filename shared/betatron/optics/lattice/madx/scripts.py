"""Tables and statements that give errors to MAD-X. They need no running MAD-X."""

import re
from collections.abc import Mapping

import pandas as pd

# Names end up in MAD-X scripts, so they can't hold anything that ends a statement.
VARIABLE = r"[a-z][a-z0-9_.]{0,47}"
ELEMENT = r"[a-z][a-z0-9_.$]{0,47}(?:\[\d+\])?"
# `seterr` takes its columns by position: 42 field errors, then the alignment.
FIELD_ERRORS = [f"K{order}{skew}L" for order in range(21) for skew in ("", "S")]
ERROR_COLUMNS = [*FIELD_ERRORS, "DX", "DY", "DS", "DPHI", "DTHETA", "DPSI"]


def is_element_name(name: str) -> bool:
    return re.fullmatch(ELEMENT, name, re.I | re.A) is not None


def error_table(errors: Mapping[str, float], skew: Mapping[str, float] | None = None) -> pd.DataFrame:
    """A table for `seterr`, from each magnet's error in `k1*l`, and any in `k1s*l` (1/m).

    MAD-X takes the columns by position, so the zero columns are needed.
    """
    k1sl = [(skew or {}).get(name, 0.0) for name in errors]
    return pd.DataFrame({"NAME": list(errors), "K0L": 0.0, "K0SL": 0.0, "K1L": errors.values(), "K1SL": k1sl})


def error_statements(errors: Mapping[str, float], skew: Mapping[str, float] | None = None) -> list[str]:
    """Lines that add to each magnet's `k1*l` and `k1s*l` (1/m), and leave its knobs working.

    They are slower than a table, but add to earlier errors, and reach the later uses of a name.
    """
    dks = {name: f", dks={{0, {error:+.9e}}}" for name, error in (skew or {}).items() if error}
    return ["eoption, add=true;"] + [
        f"select, flag=error, clear; select, flag=error, range={name}; "
        f"efcomp, dkn={{0, {error:+.9e}}}{dks.get(name, '')};"
        for name, error in errors.items()
        if is_element_name(name)
    ]
