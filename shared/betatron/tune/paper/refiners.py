"""Judging trained refiners, alone and together. Nothing here needs TensorFlow."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np

from betatron.errors import InputError
from betatron.tune.paper import second_order
from betatron.tune.paper.datasets import Labelled
from betatron.tune.paper.manifests import Dropped, Ensemble
from betatron.tune.paper.options import RefiningOptions
from betatron.tune.paper.windows import BINS

PROFILE_REACH = 25  # bins
MAX_SHIFT = 1.0  # bins
MIN_CONTRAST = 0.15  # Of the window's full range.


@dataclass(frozen=True)
class Refinement:
    """What one refiner did.

    Attributes:
        weight: its λ.
        losses: a row for every 50 steps: the step, then Equations 5, 6 and 4.
        shift, contrast: see `peak_profile`.
        probes: its output for `probe_spectra`, which every refiner gets.
    """

    MIN_SAMPLES: ClassVar[int] = 400  # Enough to place the mean peak to about 0.1 bins.

    weight: float
    losses: np.ndarray
    shift: float
    contrast: float
    probes: np.ndarray

    @classmethod
    def judge(cls, weight: float, losses: np.ndarray, refined: Labelled, probes: np.ndarray) -> Self:
        return cls(weight, losses, *peak_profile(refined[:10_000]), probes)

    @property
    def fault(self) -> Literal["collapsed", "moved the peak"] | None:
        if not self.contrast >= MIN_CONTRAST:  # Also true for NaN.
            return "collapsed"
        return "moved the peak" if abs(self.shift) > MAX_SHIFT else None

    def save(self, path: Path) -> None:
        np.savez(path, **vars(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as stored:
            return cls(**{name: stored[name][()] for name in stored})


def probe_spectra(options: RefiningOptions) -> np.ndarray:
    return second_order.simulate(8, np.random.default_rng(0), harmonics=options.harmonics, edge=15).levels


def peak_profile(spectra: Labelled) -> tuple[float, float]:
    """Average the spectra around their labels. Returns where that peak is, in bins, and how high it stands.

    The artefacts average out, so a refiner that keeps the labels true leaves a tall peak at 0.
    """
    offsets = np.arange(-PROFILE_REACH, PROFILE_REACH + 1)
    central = spectra[(spectra.peaks > PROFILE_REACH) & (spectra.peaks < BINS - 1 - PROFILE_REACH)]
    rows = zip(central.peaks, central.windows, strict=True)
    profile = np.mean([np.interp(peak + offsets, np.arange(BINS), window) for peak, window in rows], axis=0)
    contrast = float(profile.max() - max(profile[0], profile[-1]))
    if not contrast > 0:
        return np.nan, contrast
    upper = np.maximum(profile - (profile.max() - contrast / 2), 0)
    centre = float(upper @ offsets / upper.sum())
    # A peak that was split in two has its centre in the right place, and its top elsewhere.
    split = profile[PROFILE_REACH] < profile.max() - contrast / 5
    return float(offsets[profile.argmax()]) if split else centre, contrast


def start_of(refiner: int, options: RefiningOptions) -> int:
    """Which start a refiner takes. Without shared starts, it is its own."""
    return refiner % (options.shared_starts or options.refiners)


def kept_refiners(refinements: list[Refinement]) -> list[int]:
    faults = [each.fault for each in refinements]
    if all(faults):
        collapsed = faults.count("collapsed")
        raise InputError(
            f"no refiner is usable: {collapsed} collapsed and {len(faults) - collapsed} moved the peak. "
            "Check that the window holds one clear tune peak"
        )
    return [number for number, fault in enumerate(faults) if not fault]


def describe_ensemble(refinements: list[Refinement], options: RefiningOptions) -> Ensemble:
    dropped = [Dropped(refiner=n, reason=each.fault) for n, each in enumerate(refinements) if each.fault]
    kept = {number: refinements[number].probes for number in kept_refiners(refinements)}
    families: dict[int, list[np.ndarray]] = {}
    for number, probes in kept.items():
        families.setdefault(start_of(number, options), []).append(probes)
    return Ensemble(
        kept=len(kept),
        dropped=dropped,
        change=_rms([probes - probe_spectra(options) for probes in kept.values()]) or 0,
        difference_same_start=_rms([a - b for family in families.values() for a, b in pairwise(family)]),
        difference_other_start=_rms([a[0] - b[0] for a, b in pairwise(families.values())]),
    )


def _rms(differences: list[np.ndarray]) -> float | None:
    return float(np.sqrt(np.mean(np.square(differences)))) if differences else None
