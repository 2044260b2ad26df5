import pytest

import betatron


@pytest.fixture(scope="package")
def fills():
    return betatron.run("simulate.beam", fills=2, frames=300)


@pytest.fixture(scope="package")
def spectra():
    return betatron.run("simulate.spectra", samples=50_000)


@pytest.fixture(scope="package")
def ml1(spectra, fills):
    return betatron.run("train.network", dataset=spectra, batches=800, recording=fills.folder / "fill0.npy")
