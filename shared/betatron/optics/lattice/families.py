"""Magnet families, and how large their gradient errors are expected to be."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from betatron.errors import InputError
from betatron.files.tfs import read_table
from betatron.optics.lattice.patterns import checked_pattern

DEFAULT_RMS = 20e-4
MAX_FAMILIES = 5000


@dataclass(frozen=True)
class Family:
    """Magnets whose names match `pattern`. `rms` and `systematic` are rms relative gradient errors."""

    name: str
    pattern: str
    rms: float
    systematic: float = 0.0


# The LHC's magnetic measurements, as used by Fol, Tomás and Franchetti. The first match counts.
LHC_FAMILIES = (
    Family("MQX", "MQX", 4e-4, systematic=10e-4 / 3**0.5),
    Family("MQTL", "MQTL", 75e-4),
    Family("MQT", "MQT", 15e-4),
    Family("MQW", "MQW", 15e-4),
    Family("MQY", "MQY", 11e-4),
    Family("MQM", "MQM", 12e-4),
    Family("MQ", r"MQ\.", 19e-4),
)


def _lhc_with(**rms_in_units: float) -> tuple[Family, ...]:
    return tuple(Family(one.name, one.pattern, 1e-4 * rms_in_units[one.name]) for one in LHC_FAMILIES)


PRESETS: dict[str, tuple[Family, ...]] = {
    "lhc": LHC_FAMILIES,
    # The sizes that omc3 assumes.
    "lhc-injection": _lhc_with(MQX=10, MQTL=72, MQT=72, MQW=33, MQY=11, MQM=13, MQ=14),
    "lhc-top-energy": _lhc_with(MQX=10, MQTL=75, MQT=75, MQW=15, MQY=8, MQM=12, MQ=18),
    "uniform": (),
}


def read_families(prior: str | Path) -> tuple[Family, ...]:
    """A preset's families, those of omc3's error_deffs.txt, or those of a table of PATTERN and RMS."""
    if str(prior) in PRESETS:
        return PRESETS[str(prior)]
    path = Path(prior)
    if not path.exists():
        raise InputError(f"{path}: no such file, and not one of the presets {', '.join(PRESETS)}")
    table = read_table(path, ["PATTERN"])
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
