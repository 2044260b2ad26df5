"""Puts the built-in lattices' published files in the cache, for the workers, which can reach no address."""

from betatron.errors import BetatronError
from betatron.optics.lattice.madx.sources import find_source
from betatron.optics.lattice.recipe import BUILT_IN

for name in BUILT_IN:
    try:
        find_source(name)
    except BetatronError as error:  # Everything else works without them.
        print(f"{name} won't be available: {error}")
