"""Samples from an ensemble. An engine is whatever computes the optics: the kernel, or MAD-X."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Protocol

import numpy as np

from betatron.arrays import Floats, Singles
from betatron.errors import InputError
from betatron.optics.lattice.loading import load_rings
from betatron.optics.lattice.ring import Ring
from betatron.optics.simulation.ensemble import Ensemble
from betatron.optics.simulation.error_model import ErrorModel
from betatron.optics.simulation.features import NOISE_STEPS, Deviations, draw_noise
from betatron.optics.simulation.kernel import Kernel, beyond_kernel
from betatron.optics.simulation.lanes import LANES, copy_as_rows

MATCH_ITERATIONS = 12
# Give up on an error model when this many draws have been made for each stable machine.
MAX_DRAWS_PER_MACHINE = 20


@dataclass(frozen=True)
class Batch:
    """Machines along the last axis: their `draws`, and each beam's tune `trims` and `optics`."""

    draws: Singles
    trims: list[Floats]
    optics: list[Deviations]

    @property
    def stable(self) -> np.ndarray:
        return np.isfinite(sum(beam.tunes.sum(axis=0) for beam in self.optics))


@dataclass(frozen=True)
class SimulatedMachines:
    """A row a machine. `noise` is in `NOISE_STEPS`; `targets` are the errors, then the trims."""

    optics: Singles
    noise: np.ndarray
    targets: Singles
    unstable: int


class Engine(Protocol):
    ensemble: Ensemble

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        """Random machines without end, the unstable ones included. A batch may overwrite the last."""


class FastEngine:
    """The kernel. It leaves out the changes that are `beyond_kernel`: call `require_complete` first."""

    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble = ensemble
        self.kernels = [Kernel(beam) for beam in ensemble.beams]
        if ensemble.model.rematch and any(np.linalg.cond(k.trim_response) > 1e6 for k in self.kernels):
            raise InputError("this ring's tune trims can't set both tunes; put rematch = false in the model")

    def require_complete(self) -> None:
        left_out = [f"the knob {knob}" for knob in self.ensemble.model.knobs]
        for beam in self.ensemble.beams:
            for change in beyond_kernel(beam).drop_duplicates("KIND").itertuples():
                left_out.append(f"the {change.KIND} of {beam.ring.elements['NAME'].iloc[change.ROW]}")
        if left_out:
            raise InputError(f"the fast engine can't simulate {left_out[0]}: use --engine madx, on a lattice")

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        all_buffers = [kernel.buffers() for kernel in self.kernels]
        while True:
            yield self.machines(self.ensemble.draw(rng, LANES), all_buffers=all_buffers)

    def machines(
        self,
        draws: Singles,
        starts: Sequence[Floats | None] = (None, None),
        all_buffers: Sequence[list[Singles] | None] = (None, None),
    ) -> Batch:
        """The optics of `LANES` draws. Each beam's tune match begins at its `starts`, or at zero."""
        batch = Batch(draws, [], [])
        for kernel, start, buffers in zip(self.kernels, starts, all_buffers, strict=False):
            batch.trims.append(self.trims(kernel, draws, start))
            batch.optics.append(kernel.deviations(draws, batch.trims[-1], buffers))
        return batch

    def trims(self, kernel: Kernel, draws: Singles, start: Floats | None = None) -> Floats:
        start = np.zeros((2, LANES)) if start is None else start
        if not self.ensemble.model.rematch:
            return start
        return match_tunes(lambda trims: kernel.tune_shifts(draws, trims), start, kernel.trim_response, 1e-7)


def stored_engine(lattice: Path, model: ErrorModel, seed: int) -> FastEngine:
    """The engine of a dataset's lattice. It is kept: building it takes as long as simulating a shard."""
    return _engine(tuple(load_rings(lattice)), model.model_dump_json(), seed)


@lru_cache(1)
def _engine(rings: tuple[Ring, ...], error_model: str, seed: int) -> FastEngine:
    return FastEngine(Ensemble(rings, ErrorModel.model_validate_json(error_model), seed))


def match_tunes(
    shifts_at: Callable[[Floats], Floats], trims: Floats, response: Floats, tolerance: float
) -> Floats:
    """The (2, machines) trims that zero the tune shifts, by Broyden's method; NaN where there are none.

    The last call of `shifts_at` is with the answer.
    """
    inverse = np.repeat(np.linalg.inv(response)[:, :, None], trims.shape[1], axis=2)
    shifts = shifts_at(trims)
    for _ in range(MATCH_ITERATIONS):
        active = np.abs(shifts).max(axis=0) > tolerance
        if not active.any():
            break
        step = np.where(active, -(inverse * shifts).sum(axis=1), 0)
        trims, before = trims + step, shifts
        shifts = shifts_at(trims)
        expected, along = (inverse * (shifts - before)).sum(axis=1), (step[:, None] * inverse).sum(axis=0)
        with np.errstate(all="ignore"):
            inverse = inverse + (step - expected)[:, None] * along / (step * expected).sum(axis=0)
    return np.where(np.abs(shifts).max(axis=0) <= tolerance, trims, np.nan)


def simulate(
    engine: Engine, machines: int, seed: int, progress: Callable[[float, str], None] = lambda *_: None
) -> SimulatedMachines:
    """This many stable machines, with their noise. Unstable draws are counted and replaced."""
    ensemble = engine.ensemble
    optics = np.empty((machines, len(ensemble.features)), np.float32)
    targets = np.empty((machines, len(ensemble.targets)), np.float32)
    noise = np.empty(optics.shape, np.int16)
    error_rng, noise_rng = random_streams(seed)
    done = unstable = 0
    for batch in engine.batches(error_rng):
        stable = batch.stable
        kept = np.flatnonzero(stable)[: machines - done]
        rows = slice(done, done + len(kept))
        done += len(kept)
        unstable += int(kept[-1] + 1 if done == machines else len(stable)) - len(kept)
        _put(ensemble.feature_rows(batch.optics), kept, optics[rows])
        _put([batch.draws[: len(ensemble.magnets.names)], *batch.trims], kept, targets[rows])
        noise[rows] = np.rint(NOISE_STEPS * draw_noise(ensemble.features, noise_rng, len(kept)))
        progress(done / machines, "")
        if done == machines:
            break
        if unstable > MAX_DRAWS_PER_MACHINE * (done + 2):
            raise InputError(
                f"{unstable} of {unstable + done} machines are unstable: the errors are too large"
            )
    return SimulatedMachines(optics, noise, targets, unstable)


def random_streams(seed: int) -> list[np.random.Generator]:
    """For the errors and for the noise, so that both engines draw the same from one seed."""
    return [np.random.Generator(np.random.SFC64(child)) for child in np.random.SeedSequence(seed).spawn(2)]


def _put(parts: Sequence[np.ndarray], machines: np.ndarray, out: Singles) -> None:
    """Write these machines of (values, machines) arrays side by side, as rows."""
    start = 0
    for part in parts:
        copy_as_rows(np.ascontiguousarray(part, np.float32), machines, out, start)
        start += len(part)
