"""Loading and compiling what the usual jobs need, by running their examples before a user's job comes."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from betatron.jobs.examples import example_of
from betatron.jobs.kind import map_inputs
from betatron.jobs.kinds import get_kind
from betatron.jobs.local import run_here

# The first makes the others' inputs. Compiled kernels are cached on disk, so other workers gain too.
KINDS = ("example", "tune", "magnets", "kicks", "simulate.optics")


def run_examples() -> Iterator[None]:
    """It yields after each job, when a user's may go first."""
    with tempfile.TemporaryDirectory() as folder:
        for kind in map(get_kind, KINDS):
            params = map_inputs(example_of(kind), lambda given: str(Path(folder, given)))
            run_here(kind, params, Path(folder, kind.name))
            yield
