"""Magnet families, and how large their gradient errors are expected to be."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from betatron.optics.ring import Floats, Ring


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
    Family("OTHER", "", 20e-4),
)


@dataclass(frozen=True)
class Magnets:
    """The powered quadrupoles of one or two beams. A name that both beams have is one magnet.

    `columns[beam]` gives the place in `names` of each of that ring's `magnets`.
    """

    names: list[str]
    families: list[Family]
    columns: list[np.ndarray]

    @classmethod
    def of(cls, rings: Sequence[Ring], families: Sequence[Family] = LHC_FAMILIES) -> "Magnets":
        place: dict[str, int] = {}
        columns = [
            np.array([place.setdefault(name, len(place)) for name in ring.names[ring.magnets].tolist()])
            for ring in rings
        ]
        matched = [next(family for family in families if re.match(family.pattern, name)) for name in place]
        return cls(list(place), matched, columns)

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
