"""Judging trained refiners, alone and together. Nothing here needs TensorFlow."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Literal, Self

import numpy as np

from betatron.errors import InputError
from betatron.papers.tune_networks import second_order
from betatron.papers.tune_networks.datasets import Labelled
from betatron.papers.tune_networks.options import RefiningOptions
from betatron.tune.baselines import wma
from betatron.tune.learning.manifests import Dropped, RefinerEnsemble
from betatron.tune.learning.windows import BINS

SCREENED_SPECTRA = 400
EDGE = 10  # Bins. A peak that is nearer to the window's end can't be placed by its envelope.
LOST_BEYOND = 6.0  # Bins.
MOST_LOST = 0.1  # Of a refiner's peaks.
MAX_SHIFT = 1.0  # Bins.


@dataclass(frozen=True)
class Refinement:
    """What one refiner did.

    Attributes:
        weight: its λ.
        losses: a row for every 50 steps: the step, then Equations 5, 6 and 4.
        shift, lost: see `screen`.
        probes: its output for `probe_spectra`, which every refiner gets.
    """

    weight: float
    losses: np.ndarray
    shift: float
    lost: float
    probes: np.ndarray

    @property
    def fault(self) -> Literal["collapsed", "moved the peak"] | None:
        if self.lost > MOST_LOST:
            return "collapsed"
        return "moved the peak" if abs(self.shift) > MAX_SHIFT else None

    def save(self, path: Path) -> None:
        np.savez(path, **vars(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as stored:
            return cls(**{name: stored[name][()] for name in stored})


def probe_spectra(options: RefiningOptions) -> np.ndarray:
    return second_order.simulate(
        8, np.random.default_rng(0), harmonics=options.adds_harmonics, edge=15
    ).levels


def screen(refined: Labelled) -> tuple[float, float]:
    """How far the peaks lie from their labels on average, in bins, and what share of them is lost.

    Each peak is placed by its envelope, as WMA15 does. A refiner can draw a tooth of the comb on the label
    and the resonance somewhere else, and a network that learns from that is useless.
    """
    central = refined[(refined.peaks >= EDGE) & (refined.peaks <= BINS - 1 - EDGE)]
    errors = wma(np.nan_to_num(central.windows), np.ones(BINS, bool), 15) - central.peaks
    found = np.abs(errors) <= LOST_BEYOND
    return float(errors[found].mean()) if found.any() else np.nan, float(1 - found.mean())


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


def describe_ensemble(refinements: list[Refinement], options: RefiningOptions) -> RefinerEnsemble:
    dropped = [Dropped(refiner=n, reason=each.fault) for n, each in enumerate(refinements) if each.fault]
    kept = {number: refinements[number].probes for number in kept_refiners(refinements)}
    families: dict[int, list[np.ndarray]] = {}
    for number, probes in kept.items():
        families.setdefault(start_of(number, options), []).append(probes)
    return RefinerEnsemble(
        kept=len(kept),
        dropped=dropped,
        change=_rms([probes - probe_spectra(options) for probes in kept.values()]) or 0,
        difference_same_start=_rms([a - b for family in families.values() for a, b in pairwise(family)]),
        difference_other_start=_rms([a[0] - b[0] for a, b in pairwise(families.values())]),
    )


def _rms(differences: list[np.ndarray]) -> float | None:
    return float(np.sqrt(np.mean(np.square(differences)))) if differences else None
