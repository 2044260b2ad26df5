"""Magnet families, and how large their gradient errors are expected to be."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from betatron.errors import InputError
from betatron.optics.arrays import Floats, Indices
from betatron.optics.patterns import checked_pattern
from betatron.optics.ring import Ring
from betatron.optics.tables import read_table

DEFAULT_RMS = 20e-4
MAX_FAMILIES = 5000
_NAME_LENGTH = 48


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


@dataclass(frozen=True)
class Magnets:
    """The powered quadrupoles of one or two beams. A name that both beams have is one magnet.

    So are the slices that MAKETHIN cuts one into. `columns[beam]` gives the place in `names` of each of
    that ring's `magnets`.
    """

    names: list[str]
    families: list[Family]
    columns: list[Indices]

    @classmethod
    def of(cls, rings: Sequence[Ring], families: Sequence[Family] = LHC_FAMILIES) -> "Magnets":
        """Magnets that match none of the `families` form their own, by the letters of their names."""
        place: dict[str, int] = {}
        columns = [
            np.array([place.setdefault(whole_magnet(name), len(place)) for name in names])
            for names in (ring.names[ring.magnets].tolist() for ring in rings)
        ]
        patterns = [(re.compile(family.pattern, re.I), family) for family in families]
        matched = [
            next((one for pattern, one in patterns if pattern.match(name[:_NAME_LENGTH])), None)
            or _own_family(name)
            for name in place
        ]
        return cls(list(place), matched, columns)

    @property
    def prior_rms(self) -> Floats:
        """Of each relative error, before any measurement."""
        return np.array([np.hypot(family.rms, family.systematic) for family in self.families])

    def covariance(self) -> Floats:
        """Of the relative errors, before any measurement."""
        name = np.array([family.name for family in self.families])
        rms, systematic = np.array([(family.rms, family.systematic) for family in self.families]).T
        return np.diag(rms**2) + (name[:, None] == name) * systematic**2

    def strengths(self, beam: int, ring: Ring, errors: Floats) -> Floats:
        """`k1l` at every node of a beam's ring, with these relative errors."""
        k1l = ring.k1l.copy()
        k1l[ring.magnets] *= 1 + errors[self.columns[beam]]
        return k1l


def whole_magnet(name: str) -> str:
    """The name of the magnet that a slice such as MQ.12R1.B1..3 was cut from."""
    return re.sub(r"\.\.[^[]*", "", name) if ".." in name else name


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


def _own_family(name: str) -> Family:
    words = re.findall("[A-Z]+", name) or ["OTHER"]
    word = next((word for word in words if "Q" in word), words[0])
    return Family(word, "", DEFAULT_RMS)
