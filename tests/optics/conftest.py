import numpy as np
import pytest

from betatron.optics.lattice.loading import load_rings
from tests.support.optics import optics_with, random_errors


@pytest.fixture(scope="session")
def rings():
    return load_rings("collider")


@pytest.fixture
def ring(rings):
    return rings[0]


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture
def machine(ring, rng):
    """The true optics of the collider's beam 1, with random errors."""
    return optics_with([ring], random_errors([ring], rng))[0]
