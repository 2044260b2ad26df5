"""Reading a prior: the magnets' families, and how large their gradient errors are expected to be."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from betatron.errors import InputError
from betatron.files.tfs import table_from
from betatron.optics.lattice.patterns import checked_pattern
from betatron.optics.lattice.presets import PRESETS, Family

DEFAULT_RMS = 20e-4
MAX_FAMILIES = 5000
# Patterns see no more of a name than this, which bounds their time.
NAME_LENGTH = 48
_OWN_COLUMNS = ("PATTERN", "RMS", "SYSTEMATIC", "FAMILY")
_OMC3_COLUMNS = ("PATTERN", "DK1", "DX", "DY", "DS", "MAINFIELD")


def read_families(prior: str | Path | pd.DataFrame, magnets: Sequence[str] = ()) -> tuple[Family, ...]:
    """A preset's families, those of omc3's error_deffs.txt, or those of a table of PATTERN and RMS.

    With the names of the machine's `magnets`, a table that misses them is refused.
    """
    if not isinstance(prior, pd.DataFrame):
        if str(prior) in PRESETS:
            return PRESETS[str(prior)]
        if not Path(prior).exists():
            raise InputError(f"{prior}: no such file, and not one of the presets {', '.join(PRESETS)}")
    table = table_from(prior, "the prior", ["PATTERN"])
    path, by_omc3 = table.path, "DK1" in table
    table.having_only([*_OMC3_COLUMNS, *_OWN_COLUMNS[2:]] if by_omc3 else _OWN_COLUMNS)
    if "MAINFIELD" in table:
        fields = table.names("MAINFIELD")
        if unknown := set(fields) - {"QUAD", "SEXT", "BPM"}:
            raise InputError(f"{path}: MAINFIELD is QUAD, SEXT or BPM, and not {min(unknown)[:60]!r}")
        table = replace(table, rows=table.rows[np.array(fields) == "QUAD"])
    if not ("RMS" in table or by_omc3) or not 0 < len(table) <= MAX_FAMILIES:
        raise InputError(f"{path}: needs a column RMS or dK1, and 1 to {MAX_FAMILIES} rows for quadrupoles")
    sizes = np.array([table.numbers("RMS", "DK1"), table.numbers("SYSTEMATIC", default=0)])
    if not ((sizes >= 0) & (sizes <= 0.2)).all():
        raise InputError(f"{path}: errors are relative, from 0 to 0.2: write 10 units as 10e-4")
    # omc3 names a single element as key:NAME.
    given = (re.sub(r"^key:(.*)", lambda key: re.escape(key[1]) + "$", one) for one in table.text("PATTERN"))
    patterns = [checked_pattern(path, pattern) for pattern in given]
    if magnets:
        _check_reach(path, patterns, magnets, every=not by_omc3)
    names = table.text("FAMILY") if "FAMILY" in table else patterns
    return tuple(
        Family(re.sub(r"\\.|[^\w.-]", "", name).strip(".") or "OTHER", pattern, own, common)
        for name, pattern, own, common in zip(names, patterns, *sizes.tolist(), strict=True)
    )


def _check_reach(path: Path, patterns: list[str], magnets: Sequence[str], every: bool) -> None:
    """`every` pattern must be some magnet's first match, or else one: omc3's lists serve many lattices."""
    names = {name[:NAME_LENGTH] for name in magnets}
    left = set(names)
    for pattern in patterns:
        matches = re.compile(pattern, re.I).match
        taken = set(filter(matches, left))
        if every and not taken:
            if any(map(matches, names)):
                raise InputError(
                    f"{path}: earlier rows take all that {pattern} matches; the first match counts"
                )
            raise InputError(f"{path}: the pattern {pattern} matches the start of no quadrupole's name")
        left -= taken
    if left == names:
        raise InputError(f"{path}: no pattern matches a quadrupole of this model")
