"""The magnets whose errors are unknown: each ring's powered quadrupoles, with their families."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from betatron.arrays import Floats, Indices
from betatron.optics.lattice.families import DEFAULT_RMS, NAME_LENGTH
from betatron.optics.lattice.presets import LHC_FAMILIES, Family
from betatron.optics.lattice.ring import Ring, whole_magnet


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
            next((one for pattern, one in patterns if pattern.match(name[:NAME_LENGTH])), None)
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


def _own_family(name: str) -> Family:
    words = re.findall("[A-Z]+", name) or ["OTHER"]
    word = next((word for word in words if "Q" in word), words[0])
    return Family(word, "", DEFAULT_RMS)


def nearest_magnets(ring: Ring, rows: Indices) -> Indices:
    """For each of these rows, the place in `ring.magnets` of the quadrupole whose body is nearest."""
    s, length = ring.elements["S"].to_numpy()[rows], ring.elements["L"].to_numpy()[rows]
    half = ring.length[ring.magnets] / 2
    gaps = np.abs((s - length / 2)[:, None] - (ring.s[ring.magnets] - half)) - half
    # A weak trim beside the sextupole couldn't stand in for it.
    strength = np.abs(ring.k1l[ring.magnets])
    return np.argmin(np.where(strength > strength.max() / 10, gaps, np.inf), axis=1)
