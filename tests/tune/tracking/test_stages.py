"""Each stage of the tracker by itself, on spectra whose truth is drawn at random."""

import numpy as np
import pytest
from numba import njit

from betatron.tune.frames.analyser import Analyser
from betatron.tune.options import TrackingOptions
from betatron.tune.scenarios import WINDOW
from betatron.tune.tracking import motion
from betatron.tune.tracking.cleaning import Cleaner
from betatron.tune.tracking.kernels import filters
from betatron.tune.tracking.kernels.comb import FRAME
from betatron.tune.tracking.kernels.levels import BURST, FIRST, MISSING, NEW
from betatron.tune.tracking.spectrum import companions, interference
from betatron.tune.tracking.spectrum.band import Band, Spectrum
from betatron.tune.tracking.spectrum.lines import find_lines, usable_beside
from betatron.tune.tracking.spectrum.peak import Shape, fit
from betatron.tune.tracking.spectrum.search import search
from tests.support.recordings import TURNS, frames_of, length_of

BAND = Band.of(TURNS, TrackingOptions(window=WINDOW))
SEEDS = range(5)


def clean(turns):
    block = Analyser("turns", TURNS).analyse(frames_of(turns))
    return Cleaner(BAND, has_phases=True).clean(block, np.ones(len(block.amplitudes), bool))


def lorentzian(centre, width, height):
    return height / (1 + ((BAND.bins - centre) / width) ** 2)


def mean_spectrum(rng, expected, count):
    """The mean of `count` spectra with independent bins."""
    return Spectrum(expected * rng.gamma(count, 1 / count, BAND.size), count * 1.0 * BAND.inside)


def test_cleaning_marks_gaps_and_bursts():
    turns = np.random.default_rng(0).standard_normal(length_of(12))
    turns[4 * 1800 : 4 * 1800 + TURNS] = np.nan
    turns[8 * 1800 + 500 : 8 * 1800 + 1500] *= 10
    assert clean(turns).kinds[:, FRAME].tolist() == [
        FIRST,
        NEW,
        NEW,
        NEW,
        MISSING,
        NEW,
        NEW,
        NEW,
        BURST,
        *[NEW] * 3,
    ]


@pytest.mark.parametrize("hertz_a_second", [0, 0.06])
def test_cleaning_takes_a_comb_of_55_db_down_to_the_noise(hertz_a_second):
    rng, seconds = np.random.default_rng(1), np.arange(length_of(12)) / 11245.55
    periods = 49.92 * seconds + hertz_a_second * seconds**2 / 2
    comb = sum(np.cos(2 * np.pi * (number * periods + rng.random())) for number in range(52, 76))
    cleaned = clean(10 ** (55 / 20) * np.sqrt(6 / TURNS) * comb + rng.standard_normal(len(seconds)))
    power, weight = cleaned.powers[4:, FRAME, BAND.inside], cleaned.weights[4:, FRAME, BAND.inside]
    assert weight.mean() > 0.6
    # In noise alone, the mean power is 1 / ln 2 times the median.
    assert np.average(power, weights=weight) < 1.8 * np.median(power[weight == 1])
    assert cleaned.spacings[-1] / BAND.spacing * 50 == pytest.approx(49.92 + hertz_a_second * 1.85, abs=2e-3)


def test_cleaning_leaves_noise_alone():
    cleaned = clean(np.random.default_rng(2).standard_normal(length_of(30)))
    assert not cleaned.spacings.any() and (cleaned.weights[:, FRAME] == 1).all()


def test_the_fit_is_as_precise_as_it_says():
    pulls = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        centre, width = rng.uniform(70, 110), rng.uniform(2, 8)
        spectrum = mean_spectrum(rng, 1 + lorentzian(centre, width, 100), 10)
        found = fit(Shape.guess(BAND, round(centre) + 1, 4, 60, 2), spectrum, BAND)
        reading = companions.read(found, np.array([True]))
        assert found.shape.width == pytest.approx(width, rel=0.3)
        pulls.append((reading.tune - centre) / np.sqrt(np.linalg.inv(found.information)[-2, -2]))
    assert 0.7 < np.sqrt(np.mean(np.square(pulls))) < 1.4


@pytest.mark.parametrize("seed", SEEDS)
def test_the_search_finds_a_resonance_beside_a_stronger_line(seed):
    rng = np.random.default_rng(seed)
    centre, line = rng.uniform(60, 80), rng.integers(95, 120)
    spectrum = mean_spectrum(rng, 1 + lorentzian(centre, 5, 10), 8)
    spectrum.power[line - 1 : line + 2] += [250, 1000, 250]
    lines = find_lines(spectrum.power, 8, BAND)
    assert [one.position for one in lines if one.is_significant] == pytest.approx([line], abs=0.1)
    assert not usable_beside(lines, BAND)[line - 1 : line + 2].any()
    assert search(spectrum, lines, BAND, lambda _: True).best.shape.middle == pytest.approx(centre, abs=1.5)


@pytest.mark.parametrize("count", [1, 20])
def test_the_search_keeps_its_false_alarm_rate(count):
    alarms = 0
    for seed in range(300):
        spectrum = mean_spectrum(np.random.default_rng(seed), np.exp(BAND.bins / 200), count)
        lines = find_lines(spectrum.power, count, BAND)
        alarms += any(line.is_significant for line in lines) or bool(search(spectrum, lines, BAND, bool).best)
    assert alarms <= 2


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "heights",
    [{0: 100}, {0: 100, 1: 30}, {-2: 30, -1: 100, 0: 50, 1: 100, 2: 30}],
    ids=["alone", "the other plane", "sidebands above their carrier"],
)
def test_the_tune_is_told_from_its_companions(heights, seed):
    rng = np.random.default_rng(seed)
    centre, apart = rng.uniform(80, 100), rng.uniform(7, 12)
    expected = 1 + sum(lorentzian(centre + order * apart, 1.5, height) for order, height in heights.items())
    spectrum = mean_spectrum(rng, expected, 30)
    start = search(spectrum, [], BAND, bool).best.shape
    (_, (found, _)), *_ = companions.explain(start, spectrum, [], BAND)
    assert companions.read(found, BAND.holds(found.shape.centres)).tune == pytest.approx(centre, abs=0.3)


def test_pulses_tie_phases_together_and_noise_does_not():
    noise, turn = np.random.default_rng(3).standard_normal((40, TURNS)), np.arange(TURNS)
    steady, pulsed = (
        np.mean(
            [interference.pulsing(row[500:540]) for row in np.fft.rfft(noise * level * np.hanning(TURNS))]
        )
        for level in (1, np.abs(turn - 1000) < 50)
    )
    assert steady < 1.1 and pulsed > 4


@pytest.mark.parametrize("gain", [1e-3, 1, 1e3])
def test_a_peak_belongs_to_the_plane_that_shows_it_more_whatever_the_gains(gain):
    horizontal, vertical = lorentzian(60, 2, 100), lorentzian(120, 2, 10_000)
    here, there = 1 + horizontal + 0.05 * vertical, gain * (1 + vertical + 0.05 * horizontal)
    assert interference.other_planes_bins(here, there, BAND)[[60, 120]].tolist() == [False, True]
    assert interference.other_planes_bins(there, here, BAND)[[60, 120]].tolist() == [True, False]


def test_with_one_mode_the_filter_is_a_kalman_filter():
    @njit
    def step(beliefs, modes, curve):
        filters.predict(beliefs, modes)
        filters.update(beliefs[0], curve, 51.0, 0.5)

    modes, beliefs = np.array([[1.0, 0.04, 0.01, 1.0, 1.0]]), np.zeros((2, 1, filters.COLUMNS))
    beliefs[0, 0] = 1, 50, 0.2, 0.5, 0, 0.02
    step(
        beliefs, modes, (-((0.5 * (np.arange(filters.NODES) - filters.MIDDLE)) ** 2) / 0.6).astype(np.float32)
    )
    move = np.array([[1.0, 1.0], [0.0, 1.0]])
    covariance = move @ np.diag([0.2, 0.02 + 0.01]) @ move.T + np.diag([0.04, 0])
    gain = covariance[0] / (covariance[0, 0] + 0.3)
    assert beliefs[0, 0, [filters.TUNE, filters.RATE]] == pytest.approx([50.5, 0.5] + gain * 0.5, rel=1e-3)
    assert beliefs[0, 0, filters.TUNE_VARIANCE] == pytest.approx((1 - gain[0]) * covariance[0, 0], rel=2e-3)


def test_the_modes_share_all_probability():
    modes = motion.table_of_modes(1.0)
    np.testing.assert_allclose(modes[:, filters.SOURCES :].sum(axis=0), 1)
    assert modes[:, filters.FIRST_PROBABILITY].sum() == pytest.approx(1)
