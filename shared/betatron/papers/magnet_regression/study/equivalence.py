"""Whether offsets can be passed off as gradient errors: the paper's Figures 3 and 4."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from betatron.arrays import Floats
from betatron.optics.lattice.madx.sequences import beam_sources
from betatron.optics.lattice.magnets import nearest_magnets
from betatron.optics.lattice.ring import Ring
from betatron.optics.simulation.engines import FastEngine
from betatron.optics.simulation.ensemble import Ensemble
from betatron.optics.simulation.error_model import Effect, ErrorModel
from betatron.optics.simulation.lanes import LANES
from betatron.optics.simulation.madx_engine import open_madx_beam

PAPERS_SEXTUPOLE = "MS.13R2.B1"
SEXTUPOLE_OFFSET = 1e-3
TRIPLET_SHIFT = 6e-3
_PROBE = 1e-3


@dataclass(frozen=True)
class Equivalence:
    """Δβ/β at the BPMs (x, then y) from an offset sextupole, and from the nearest quadrupole's `error`."""

    sextupole: str
    quadrupole: str
    error: float
    s: Floats
    from_offset: Floats
    from_gradient: Floats


def sextupole_equivalence(ring: Ring, models: Sequence[str | Path]) -> Equivalence | None:
    """For the first beam of `models`. MAD-X moves the sextupole, if they have its files."""
    elements = ring.elements
    strength = np.abs(np.where(elements["KEYWORD"] == "SEXTUPOLE", elements.get("K2L", 0.0), 0.0))
    if not strength.any():
        return None
    row = int(np.argmax(strength * np.where(elements["NAME"] == PAPERS_SEXTUPOLE, 1e6, 1)))
    name = elements["NAME"].iloc[row]
    effect = Effect(kind="dx", pattern=re.escape(name) + "$", rms=SEXTUPOLE_OFFSET)
    fast = FastEngine(Ensemble([ring], ErrorModel(effects=[effect], rematch=False)))
    magnets = fast.ensemble.magnets
    quadrupole = magnets.columns[0][nearest_magnets(ring, np.array([row]))[0]]

    def beating(variable: int, size: float, in_madx: bool = False) -> Floats:
        draws = np.zeros((len(magnets.names) + 1, LANES), np.float32)
        draws[variable] = size
        if in_madx:
            with open_madx_beam(sources[0], fast, 0) as madx:
                return np.vstack(madx.matched(draws[:, 0], np.zeros((2, 1)), None)[1].beating)[:, 0]
        return np.vstack(fast.machines(draws).optics[0].beating)[:, 0]

    sources = beam_sources(models)
    from_offset, probe = beating(-1, SEXTUPOLE_OFFSET, bool(sources)), beating(quadrupole, _PROBE)
    error = float(_PROBE * (probe @ from_offset) / (probe @ probe))
    s = elements["S"].to_numpy()[np.concatenate(fast.ensemble.beams[0].monitors.rows)]
    return Equivalence(name, magnets.names[quadrupole], error, s, from_offset, beating(quadrupole, error))


def triplet_shifts(ring: Ring, seed: int) -> tuple[Floats, Floats] | None:
    """Machines' rms Δβ/β from the triplets' gradient errors alone, and with longitudinal offsets as well."""
    if not any(name.startswith("MQX") for name in ring.names[ring.magnets]):
        return None
    effect = Effect(kind="ds", pattern="MQX", rms=TRIPLET_SHIFT)
    fast = FastEngine(Ensemble([ring], ErrorModel(effects=[effect])))
    names, shifted = fast.ensemble.magnets.names, fast.ensemble.draw(np.random.default_rng(seed), LANES)
    shifted[: len(names)] *= np.char.startswith(names, "MQX")[:, None]
    in_place = fast.ensemble.known(shifted[: len(names)])
    beating = (np.vstack(fast.machines(draws).optics[0].beating) for draws in (in_place, shifted))
    without, with_shifts = (np.sqrt(np.mean(values**2, axis=0)) for values in beating)
    stable = np.isfinite(without + with_shifts)
    return without[stable], with_shifts[stable]
