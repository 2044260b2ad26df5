"""Loading and compiling what the usual jobs need, by running their examples before a user's job comes."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from betatron.jobs.examples import example_of
from betatron.jobs.kind import map_inputs
from betatron.jobs.kinds import get_kind
from betatron.jobs.kinds.tune import TUNE
from betatron.jobs.local import run_here
from betatron.jobs.processes import return_free_memory

# `example` makes the others' inputs. Compiled kernels are cached on disk, so other workers gain too.
KINDS = ("example", "magnets", "tune", "kicks", "simulate.optics")


def run_examples() -> Iterator[None]:
    """It yields after each job, when a user's may go first."""
    import numpy as np

    with tempfile.TemporaryDirectory() as folder:
        # First the tracker, which live streams need too, on turns that take no compiling to make.
        turns = np.cos(2 * np.pi * 0.28 * np.arange(40_000)) + np.random.default_rng(0).normal(size=40_000)
        np.save(recording := Path(folder, "turns.npy"), turns.astype("f4"))
        run_here(TUNE, TUNE.params(file=str(recording)), Path(folder, "first"))
        yield
        for kind in map(get_kind, KINDS):
            params = map_inputs(example_of(kind), lambda given: str(Path(folder, given)))
            run_here(kind, params, Path(folder, kind.name))
            yield
    return_free_memory()
