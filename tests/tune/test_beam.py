from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from betatron.tune import beam as beam_module
from betatron.tune.beam import Beam
from betatron.tune.scenarios import HAZARDS, NO_TUNE, SCENARIOS, WINDOW, random_fill

TURNS = 400_000
QUIET = Beam(comb=0, noise=0)


def spectrum(beam, length=2048):
    return signal.welch(beam.simulate(TURNS, 0).astype(float), nperseg=length)


def power_at(beam, tune, length=2048):
    tunes, power = spectrum(beam, length)
    return power[np.abs(tunes - tune).argmin()]


def test_the_resonance_has_the_given_tune_and_width():
    tunes, power = spectrum(replace(QUIET, tune=0.31, damping=2e-3))
    near = np.abs(tunes - 0.31) < 0.01
    # The reciprocal of a Lorentzian is a parabola.
    a, b, c = np.polyfit(tunes[near] - 0.31, 1 / power[near], 2, w=power[near])
    assert -b / (2 * a) == pytest.approx(0, abs=1e-4)
    assert np.sqrt(c / a) == pytest.approx(2e-3, rel=0.1)


def test_the_oscillation_follows_the_tune_path():
    beam = replace(QUIET, tune=((0.2, 0.27), (0.8, 0.30)), damping=0, drive=0, kicks=((0, 1),))
    phase = np.unwrap(np.angle(signal.hilbert(beam.simulate(TURNS, 0).astype(float))))
    turns = np.arange(10_000, TURNS - 10_000, 10_000)
    measured = (phase[turns + 50] - phase[turns - 50]) / (200 * np.pi)
    np.testing.assert_allclose(measured, beam.true_tunes(TURNS, turns / beam.frev), atol=1e-5)


def test_the_comb_is_on_the_mains_grid_and_amplified_near_the_tune():
    beam = Beam(drive=0, noise=0, wander=0)
    tunes, power = spectrum(beam, 1 << 14)
    peaks = signal.find_peaks(power, height=power.max() * 1e-3)[0]
    assert len(peaks) > 10
    assert np.abs((tunes[peaks] * beam.frev + 25) % 50 - 25).max() < 0.5
    assert abs(tunes[power.argmax()] - 0.2822) < 0.007


def test_the_mains_wander_by_the_given_amount():
    beam = Beam(drive=0, comb=0, noise=0, pickup_comb=1, wander=0.03)
    turns = np.arange(3_000_000)
    mixed = beam.simulate(len(turns), 0) * np.exp(-2j * np.pi * 50 / beam.frev * turns)
    phase = np.unwrap(np.angle(mixed.reshape(-1, 10_000) @ np.hanning(10_000)))
    assert np.std(np.diff(phase) / (2 * np.pi) * beam.frev / 10_000) == pytest.approx(0.03, rel=0.4)


@pytest.mark.parametrize(
    ("change", "where"),
    [
        ({"lines": ((3400, 1),)}, 3400 / 11245.55),
        ({"pickup_lines": ((2000, 1),)}, 2000 / 11245.55),
        ({"other_plane": (0.32, 0.5)}, 0.32),
        ({"synchrotron": (0.01, 1.0)}, 0.2922),
        ({"slope": 1}, 0.02),
        ({"bursts": (1, 30)}, 0.45),
    ],
)
def test_each_disturbance_shows_where_it_should(change, where):
    plain = Beam(comb=0, damping=5e-4)
    assert power_at(replace(plain, **change), where) > 8 * power_at(plain, where)


def test_the_pickup_clips_rounds_and_drops_out():
    counts = HAZARDS["raw_counts"].simulate(100_000, 0)
    assert not counts[40_000:45_000].any()
    assert np.unique(counts[:40_000]).tolist() == list(range(99_996, 100_005))


def test_chunks_join_without_a_seam(monkeypatch):
    beam = Beam(drive=0, noise=0, wander=0, tune=((0, 0.28), (1, 0.29)), lines=((3190, 1),))
    whole = beam.simulate(20_000, 3)
    monkeypatch.setattr(beam_module, "CHUNK_TURNS", 999)
    np.testing.assert_allclose(beam.simulate(20_000, 3), whole, atol=1e-4)


@pytest.mark.parametrize("name", SCENARIOS | HAZARDS | NO_TUNE)
def test_a_scenario_depends_on_its_seed_alone(name):
    beam = (SCENARIOS | HAZARDS | NO_TUNE)[name]
    first = beam.simulate(5000, 1)
    np.testing.assert_array_equal(first, beam.simulate(5000, 1))
    assert np.isfinite(first).all()
    assert (first != beam.simulate(5000, 2)).any()


@given(st.integers(0, 2**63 - 1))
def test_a_fill_stays_ten_bins_inside_the_window(seed):
    fractions, tunes = np.transpose(random_fill(seed).tune)
    assert (np.diff(fractions) >= 0).all()
    assert WINDOW[0] + 10 / 2048 < tunes.min() < tunes.max() < WINDOW[1] - 10 / 2048
