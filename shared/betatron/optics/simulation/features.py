"""What is measured on a simulated machine, as one vector, and the noise on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from betatron.arrays import Indices, Mask, Singles
from betatron.errors import InputError
from betatron.optics.simulation.error_model import Measured

PHASES = ("phase_x", "phase_y")
BETAS = ("beta_x", "beta_y")
DISPERSION = "dispersion"
_MONITORS = (("MONITOR", "HMONITOR"), ("MONITOR", "VMONITOR"))
# Noise is stored as 16-bit integers, this many to its rms.
NOISE_STEPS = 1024
_CHI_SQUARE_RMS = 8**0.5


@dataclass(frozen=True)
class Deviations:
    """One beam's optics minus the nominal, as (BPMs, machines) arrays; the tuples are by plane.

    Attributes:
        advance: from each BPM to the next, in 2π. The last one closes the ring.
        beating: Δβ/β.
        dispersion: of D/√β, in √m.
        tunes: (2, machines); NaN for an unstable machine.
    """

    advance: tuple[np.ndarray, ...]
    beating: tuple[np.ndarray, ...]
    dispersion: np.ndarray
    tunes: np.ndarray


@dataclass(frozen=True)
class Monitors:
    """One beam's BPMs, by plane: their `rows` in its table, and which of them also measure beta."""

    rows: tuple[Indices, ...]
    with_beta: tuple[Indices, ...]

    @classmethod
    def of(cls, elements: pd.DataFrame, measured: Measured) -> "Monitors":
        names = elements["NAME"]
        chosen = matching(names, measured.bpms)
        rows = tuple(np.flatnonzero(chosen & elements["KEYWORD"].isin(kinds)) for kinds in _MONITORS)
        if min(map(len, rows)) < 2:
            raise InputError(f"fewer than two BPMs a plane match {measured.bpms!r}")
        if measured.beta_bpms is not None:
            with_beta = matching(names, measured.beta_bpms)
            if not with_beta[np.concatenate(rows)].any():
                raise InputError(f"no BPM matches {measured.beta_bpms!r}")
            return cls(rows, tuple(np.flatnonzero(with_beta[plane]) for plane in rows))
        ips = np.flatnonzero(matching(names, r"IP\d$"))
        beside = (np.searchsorted(plane, ips)[:, None] - [0, 1] for plane in rows)
        return cls(rows, tuple(np.unique(near % len(at)) for near, at in zip(beside, rows, strict=True)))

    def features(self, deviations: Deviations) -> list[np.ndarray]:
        """In the order of `feature_table`."""
        betas = [beating[at] for beating, at in zip(deviations.beating, self.with_beta, strict=True)]
        return [*deviations.advance, deviations.dispersion, *betas]


def matching(names: pd.Series, pattern: str) -> Mask:
    return names.astype(object).str.match(pattern, case=False).to_numpy(bool)


def columns_of(features: pd.DataFrame, *kinds: str) -> Indices:
    return np.flatnonzero(features["KIND"].isin(kinds))


def feature_table(
    tables: Sequence[pd.DataFrame], monitors: Sequence[Monitors], measured: Measured
) -> pd.DataFrame:
    """A row a feature: BEAM (from 0), KIND, NAME, NAME2, the NOMINAL value, and the rms of its NOISE."""
    parts = []
    for beam, (elements, bpms) in enumerate(zip(tables, monitors, strict=True)):
        names = elements["NAME"].to_numpy(object)
        beta, phase = (elements[[f"{stem}X", f"{stem}Y"]].to_numpy(float).T for stem in ("BET", "MU"))
        blocks = []
        for plane, rows in enumerate(bpms.rows):
            reference = measured.reference_beta or np.median(beta[plane, rows])
            noise = measured.phase_noise * np.sqrt(reference / beta[plane, rows])
            advance = advances(phase[plane, rows], phase[plane, -1])
            blocks.append((PHASES[plane], names[rows], np.roll(names[rows], -1), advance, noise))
        rows = bpms.rows[0]
        normalised = elements["DX"].to_numpy(float)[rows] / np.sqrt(beta[0, rows])
        blocks.append((DISPERSION, names[rows], "", normalised, _CHI_SQUARE_RMS * measured.dispersion_noise))
        for plane, chosen in enumerate(bpms.with_beta):
            rows = bpms.rows[plane][chosen]
            blocks.append((BETAS[plane], names[rows], "", beta[plane, rows], float(measured.beta_noise)))
        columns = ("BEAM", "KIND", "NAME", "NAME2", "NOMINAL", "NOISE")
        parts += [pd.DataFrame(dict(zip(columns, (beam, *block), strict=True))) for block in blocks]
    return pd.concat(parts, ignore_index=True)


def advances(phase: np.ndarray, tune: float | np.ndarray) -> np.ndarray:
    """From each BPM to the next along the first axis, and from the last round to the first."""
    return np.diff(phase, axis=0, append=phase[:1] + tune)


def draw_noise(features: pd.DataFrame, rng: np.random.Generator, machines: int) -> Singles:
    """(machines, features), in units of each one's NOISE. Gaussian, but a χ² for the dispersion.

    The χ² has its mean taken off. A regression would learn that mean, and take it off real data too.
    """
    is_dispersion = (features["KIND"] == DISPERSION).to_numpy()
    noise = np.empty((machines, len(features)), np.float32)
    edges = np.r_[0, np.flatnonzero(np.diff(is_dispersion)) + 1, len(features)]
    for start, stop in pairwise(edges):
        shape = machines, stop - start
        if is_dispersion[start]:
            # With 4 degrees of freedom, it is twice the sum of two exponentials.
            halves = rng.standard_exponential((2, *shape), np.float32)
            noise[:, start:stop] = (halves[0] + halves[1] - 2) * (2 / _CHI_SQUARE_RMS)
        else:
            noise[:, start:stop] = rng.standard_normal(shape, np.float32)
    return noise
