import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from betatron.papers.tune_networks.least_squares import fit_true_model
from betatron.papers.tune_networks.second_order import (
    BIN_HERTZ,
    harmonic_bins,
    outside_notches,
    resonance,
    simulate,
)


def draw(count=300, **options):
    return simulate(count, np.random.default_rng(0), **options)


@given(st.integers(5, 95), st.floats(-2.5, -0.7))
def test_equation_2_puts_the_maximum_on_the_label(peak, log_damping):
    shape = resonance(np.array([550]), np.array([float(peak)]), np.array([10**log_damping]))[0]
    assert shape.argmax() == peak
    assert shape.max() == pytest.approx(1)


def test_spectra_span_zero_to_one_and_tunes_the_window():
    drawn = draw(2000)
    assert (drawn.levels.min(axis=1) == 0).all()
    assert (drawn.levels.max(axis=1) == 1).all()
    assert 0 < drawn.peaks.min() < 1 < 98 < drawn.peaks.max() < 99


def test_harmonics_stand_at_multiples_of_50_hz():
    drawn = draw(noise=0)
    on_line = harmonic_bins(drawn.first_bins)
    hertz = (drawn.first_bins[:, None] + np.arange(100))[on_line] * BIN_HERTZ
    assert np.abs(hertz - 50 * np.rint(hertz / 50)).max() <= BIN_HERTZ / 2
    assert set(on_line.sum(axis=1)) <= {10, 11, 12}
    tops = -np.diff(drawn.levels, 2) > 0.03
    assert tops[on_line[:, 1:-1]].mean() > 0.95
    assert (-np.diff(draw(noise=0, harmonics=False).levels, 2) > 0.03)[on_line[:, 1:-1]].mean() < 0.05
    assert outside_notches(drawn.first_bins).mean() == pytest.approx(1 - 12 / 50, abs=0.02)


def test_smoothing_everything_smooths_the_noise():
    rough, smooth = (
        np.diff(draw(harmonics=False, smooth_all=every).levels, 2).std() for every in (False, True)
    )
    assert smooth < rough / 4


def test_the_fit_finds_the_peak_and_not_merely_its_start():
    exact = draw(noise=0, edge=10)
    started_off = type(exact)(exact.levels, exact.peaks + 1.5, exact.first_bins)
    assert np.abs(fit_true_model(started_off) - exact.peaks).max() < 0.02
    noisy = draw(edge=10)
    assert np.std(fit_true_model(noisy) - noisy.peaks) == pytest.approx(0.21, abs=0.05)
