from dataclasses import replace

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from betatron.tune.baselines import averaged_levels, baseline_tunes, bq, gp, refine_peak
from betatron.tune.frames.spectra import Spectra
from betatron.tune.options import BASELINES

BINS = np.arange(100)


def peaks_at(centres, width=4):
    """Noiseless spectra, each repeated until the exponential average has settled."""
    power = 1 / (1 + ((BINS - np.repeat(centres, 20)[:, None]) / width) ** 2)
    return Spectra(power, (530 + BINS) / 2048, 0.16 * np.arange(len(power)), 11245.55, 50.0)


def errors(method, spectra, centres):
    return baseline_tunes(method, spectra)[19::20] * 2048 - 530 - centres


@pytest.mark.parametrize("method", BASELINES)
def test_no_baseline_reads_high_or_low(method):
    centres = np.linspace(25, 74, 60)
    assert abs(errors(method, replace(peaks_at(centres), mains=0), centres).mean()) < 0.01
    assert np.abs(errors(method, peaks_at(centres), centres)).max() < 1


def test_bq_is_exact_on_a_gaussian_in_either_scale():
    centres = np.linspace(30, 31, 11)
    gaussian = np.exp(-0.5 * ((BINS - centres[:, None]) / 5) ** 2)
    np.testing.assert_allclose(bq(gaussian, "linear"), centres)
    np.testing.assert_allclose(bq(20 * np.log10(gaussian), "db"), centres)


@pytest.mark.parametrize("method", BASELINES)
def test_a_harmonic_above_the_peak_does_not_capture_it(method):
    centres = np.array([50.0])
    spectra = peaks_at(centres)
    spectra.power[:, (spectra.distance_to_comb() < 2.8) & (BINS > 70)] = 100
    assert abs(errors(method, spectra, centres)[0]) < 1


@pytest.mark.parametrize("method", BASELINES)
def test_an_empty_frame_has_no_tune_and_spoils_no_other(method):
    spectra = peaks_at(np.array([40.0]))
    clean = baseline_tunes(method, spectra)
    spectra.power[3], spectra.power[7, 5] = 0, np.nan
    clean[[3, 7]] = np.nan
    np.testing.assert_allclose(baseline_tunes(method, replace(spectra, power=spectra.power * 1e-20)), clean)


def test_the_average_is_taken_in_db():
    np.testing.assert_allclose(averaged_levels(np.array([[1.0], [100], [100]]), "db")[:, 0], [0, 10, 15])


def test_the_gaussian_process_is_scikit_learns():
    rng = np.random.default_rng(0)
    levels = np.exp(-(((BINS - rng.uniform(20, 80, (20, 1))) / 8) ** 2)) + 0.2 * rng.normal(size=(20, 100))
    usable = BINS % 9 > 1
    process = GaussianProcessRegressor(RBF(12.7), alpha=1, optimizer=None, normalize_y=True)
    mean = process.fit(BINS[usable, None], levels[:, usable].T).predict(BINS[:, None]).T
    np.testing.assert_allclose(gp(levels, usable, 12.7), refine_peak(mean, mean.argmax(axis=1)), atol=1e-3)
