import numpy as np
import pytest

import betatron
from betatron.errors import InputError
from betatron.tune.paper.datasets import read_dataset
from betatron.tune.paper.refiners import peak_profile


def test_shards_differ_and_add_up(spectra):
    manifest, data = read_dataset(spectra.folder)
    assert (manifest.shards, manifest.scale, len(data)) == (2, "linear", 50_000)
    assert len(np.unique(data.peaks)) == 50_000


def test_the_seed_decides_the_dataset():
    results = [betatron.run("simulate.spectra", samples=100, seed=seed) for seed in (1, 1, 2)]
    first, again, other = (read_dataset(result.folder)[1].windows for result in results)
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize("simulator", ["second-order", "beam"])
def test_the_labels_are_on_the_peaks(simulator):
    result = betatron.run("simulate.spectra", simulator=simulator, samples=5000)
    shift, contrast = peak_profile(read_dataset(result.folder)[1])
    assert abs(shift) < 0.3
    assert contrast > 0.2


def test_a_fill_comes_with_the_true_tune_of_each_frame(fills):
    truth = fills.table("fill1.csv")
    found = betatron.estimate_tune(fills.folder / "fill1.npy", window=fills.summary["window"], method="wma30")
    np.testing.assert_allclose(truth["time"], found.table["time"])
    assert np.nanmedian(np.abs(found.table["tune"] - truth["tune"])) < 2 / 2048
    assert np.abs(truth["tune"] - fills.table("fill0.csv")["tune"]).max() > 2 / 2048


def test_an_unknown_scenario_is_refused_with_the_choices():
    with pytest.raises(InputError, match="choose from fill, steady, ramp"):
        betatron.run("simulate.beam", scenario="calm", frames=1)
