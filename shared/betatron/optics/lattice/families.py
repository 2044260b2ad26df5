"""Reading a prior: the magnets' families, and how large their gradient errors are expected to be."""

import re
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


def read_families(prior: str | Path | pd.DataFrame) -> tuple[Family, ...]:
    """A preset's families, those of omc3's error_deffs.txt, or those of a table of PATTERN and RMS."""
    if not isinstance(prior, pd.DataFrame):
        if str(prior) in PRESETS:
            return PRESETS[str(prior)]
        if not Path(prior).exists():
            raise InputError(f"{prior}: no such file, and not one of the presets {', '.join(PRESETS)}")
    table = table_from(prior, "the prior", ["PATTERN"])
    path = table.path
    if "MAINFIELD" in table:
        table = replace(table, rows=table.rows[np.array(table.names("MAINFIELD")) == "QUAD"])
    if not ("RMS" in table or "DK1" in table) or not 0 < len(table) <= MAX_FAMILIES:
        raise InputError(f"{path}: needs a column RMS or dK1, and 1 to {MAX_FAMILIES} rows for quadrupoles")
    sizes = np.array([table.numbers("RMS", "DK1"), table.numbers("SYSTEMATIC", default=0)])
    if not ((sizes >= 0) & (sizes <= 0.2)).all():
        raise InputError(f"{path}: errors are relative, from 0 to 0.2: write 10 units as 10e-4")
    patterns = [checked_pattern(path, pattern) for pattern in table.text("PATTERN")]
    names = table.text("FAMILY") if "FAMILY" in table else patterns
    return tuple(
        Family(re.sub(r"\\.|[^\w.-]", "", name).strip(".") or "OTHER", pattern, own, common)
        for name, pattern, own, common in zip(names, patterns, *sizes.tolist(), strict=True)
    )
