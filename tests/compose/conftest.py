"""`make test-compose`. Where no registry can be reached, first: export $(docker/stand-ins/make.sh)"""

import numpy as np
import pytest

from tests.support.containers import missing_engine


@pytest.fixture(scope="session", autouse=True)
def engine():
    if reason := missing_engine():
        pytest.skip(reason)


@pytest.fixture(scope="session")
def frames():
    """Sixty frames of a tune of 0.281 in noise."""
    turns = np.arange(60 * 2048)
    signal = np.cos(2 * np.pi * 0.281 * turns) + np.random.default_rng(0).normal(size=turns.size)
    return signal.reshape(60, -1)


@pytest.fixture(scope="session")
def recording(frames, tmp_path_factory):
    np.save(file := tmp_path_factory.mktemp("recording") / "turns.npy", frames.ravel())
    return file
