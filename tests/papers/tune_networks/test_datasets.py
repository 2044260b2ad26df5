import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

import betatron
from betatron.errors import InputError
from betatron.papers.tune_networks.datasets import read_dataset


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
    data = read_dataset(result.folder)[1]
    errors = gaussian_filter1d(data.windows.astype(float), 5).argmax(axis=1) - data.peaks
    assert abs(np.median(errors)) < 1
    assert np.median(np.abs(errors)) < 2


def test_a_fill_comes_with_the_true_tune_of_each_frame(fills):
    truth = fills.table("fill1.csv")
    found = betatron.estimate_tune(fills.folder / "fill1.npy", window=fills.summary["window"], method="wma30")
    np.testing.assert_allclose(truth["time"], found.table["time"])
    assert np.nanmedian(np.abs(found.table["tune"] - truth["tune"])) < 2 / 2048
    assert np.abs(truth["tune"] - fills.table("fill0.csv")["tune"]).max() > 2 / 2048


def test_an_unknown_scenario_is_refused_with_the_choices():
    with pytest.raises(InputError, match="choose from fill, steady, ramp"):
        betatron.run("simulate.beam", scenario="calm", frames=1)
