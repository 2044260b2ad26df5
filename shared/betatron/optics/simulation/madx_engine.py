"""The same machines in MAD-X, which also follows orbits, feed-down and coupling."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from betatron.errors import InputError
from betatron.optics.lattice.madx.sequences import load_beam
from betatron.optics.lattice.madx.sources import LatticeFiles
from betatron.optics.lattice.recipe import BeamRecipe
from betatron.optics.simulation.engines import Batch, FastEngine, random_streams
from betatron.optics.simulation.lanes import LANES
from betatron.optics.simulation.madx_beam import MadxBeam
from betatron.optics.simulation.manifest import MadxGap


class MadxEngine:
    """A MAD-X process for each beam. The kernel gives the tune match its start, which saves most twisses."""

    def __init__(self, fast: FastEngine, beams: list[MadxBeam]) -> None:
        self.ensemble, self.beams, self._fast = fast.ensemble, beams, fast

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        rematch, kernels = self.ensemble.model.rematch, self._fast.kernels
        while True:
            draws = self.ensemble.draw(rng, LANES)
            starts = [np.nan_to_num(self._fast.trims(kernel, draws)) for kernel in kernels]
            for lane in range(LANES):
                results = [
                    beam.matched(draws[:, lane], start[:, [lane]], kernel.trim_response if rematch else None)
                    for beam, kernel, start in zip(self.beams, kernels, starts, strict=True)
                ]
                yield Batch(draws[:, [lane]], *map(list, zip(*results, strict=True)))


@contextmanager
def open_madx_beam(
    origin: tuple[LatticeFiles, BeamRecipe], fast: FastEngine, beam: int
) -> Iterator[MadxBeam]:
    """The ensemble's `beam`, from its files and its part of their recipe."""
    source, unmatched = origin[0], origin[1].model_copy(update={"tunes": None})
    with load_beam(source, unmatched) as madx:
        yield MadxBeam(madx, unmatched.sequence, fast.ensemble.beams[beam], fast.ensemble.model.knobs)


@contextmanager
def open_madx_engine(
    sources: list[tuple[LatticeFiles, BeamRecipe]], fast: FastEngine
) -> Iterator[MadxEngine]:
    with ExitStack() as stack:
        beams = (open_madx_beam(source, fast, beam) for beam, source in enumerate(sources))
        yield MadxEngine(fast, [stack.enter_context(beam) for beam in beams])


def gap_to_madx(madx: MadxBeam, fast: FastEngine, beam: int, seed: int, machines: int) -> MadxGap:
    """The largest differences on one beam of the first machines that `simulate` makes from this seed."""
    batch = next(batch for batch in fast.batches(random_streams(seed)[0]) if batch.stable.any())
    ours, lanes, gaps = batch.optics[beam], np.flatnonzero(batch.stable)[:machines], []
    for lane in lanes:
        _, theirs = madx.matched(batch.draws[:, lane], batch.trims[beam][:, [lane]], None)
        groups = [(ours.advance, theirs.advance), (ours.beating, theirs.beating)]
        groups.append(((ours.dispersion,), (theirs.dispersion,)))
        gaps.append([np.abs(np.vstack(a)[:, lane] - np.vstack(b)[:, 0]).max() for a, b in groups])
    if np.isnan(gaps).any():
        raise InputError("MAD-X finds a machine unstable that the kernel finds stable: use --engine madx")
    phase, beta, dispersion = np.max(gaps, axis=0).tolist()
    return MadxGap(beam=beam + 1, machines=len(lanes), phase=phase, beta=beta, dispersion=dispersion)
