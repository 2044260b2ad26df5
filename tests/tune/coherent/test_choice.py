"""Kicks and drives through `estimate_tune`, with default options unless they are the subject."""

import numpy as np
import pytest

from benchmarks.tune_campaign.__main__ import draw, families
from benchmarks.tune_campaign.scoring import figures, score
from betatron import InputError, estimate_tune
from betatron.tune.beam import Beam
from betatron.tune.options import LHC_REVOLUTION_FREQUENCY as FREV


def noise(turns, seed=0):
    return np.random.default_rng(seed).normal(0, 0.02, turns)


def kick(turns, tune, damping_turns=np.inf, start=0):
    since = np.arange(turns) - start
    return (since >= 0) * np.exp(-np.abs(since) / damping_turns) * np.cos(2 * np.pi * (tune * since + 0.1))


def assert_right(result, tune, most_sigma=2e-5):
    answers = result.table.dropna(subset="tune")
    assert len(answers)
    assert ((answers["tune"] - tune).abs() < 4 * answers["sigma"]).all()
    assert answers["sigma"].max() < most_sigma
    assert any(abs(peak.tune - tune) < 1e-4 for peak in result.summary.channels[0].candidates)


def test_a_few_records_of_each_family_are_answered_honestly():
    found = figures([score(draw(name, 7, number)) for name in families(["coherent"]) for number in range(3)])
    assert found["Answered"] == 1
    assert found["Within 2σ"] > 0.85
    assert found["Beyond 5σ"] < 0.03
    assert found["Of the bound"] < 1.4


@pytest.mark.parametrize(
    ("turns", "tune"), [(256, 0.28), (6600, 0.2837), (1024, 3150 / FREV), (70_000, 3190 / FREV), (1024, 0.03)]
)
def test_a_lone_line_is_the_tune_wherever_it_lies(turns, tune):
    result = estimate_tune(kick(turns, tune) + noise(turns))
    assert_right(result, tune)
    assert (result.summary.method, result.summary.frames_ok) == ("harmonics", result.summary.frames)


def test_lines_of_a_comb_and_listed_lines_are_no_tune():
    comb = sum(kick(6600, hertz / FREV) for hertz in (2000, 3000, 4000))
    assert not estimate_tune(comb + noise(6600)).summary.channels[0].lines
    assert not estimate_tune(kick(6600, 0.2837) + noise(6600), ignore=[0.2837 * FREV]).summary.frames_ok


def test_a_line_that_stays_beside_a_kick_is_no_tune():
    result = estimate_tune(0.2 * kick(12_000, 0.24) + kick(12_000, 0.31, 300, start=5000) + noise(12_000))
    assert_right(result, 0.31)


def test_a_kick_after_the_last_whole_frame_gets_a_frame_and_its_amplitude_and_damping_time():
    result = estimate_tune(3 * kick(6600, 0.31, 80, start=6000) + noise(6600))
    assert_right(result, 0.31)
    assert list(result.table["status"]) == ["no_peak"] * 3 + ["ok"]
    (line,) = result.summary.channels[0].lines
    assert line.first_turn == 6000
    assert abs(line.amplitude - 3) < 4 * line.amplitude_sigma < 0.04
    assert abs(line.damping_turns - 80) < 4 * line.damping_turns_sigma < 2


def test_each_kick_of_a_record_and_each_row_has_its_own_tune():
    record = kick(9000, 0.27, 200, start=500) + kick(9000, 0.29, 200, start=6000) + noise(9000)
    assert estimate_tune(record).table["tune"].dropna().iloc[[0, -1]].tolist() == pytest.approx(
        [0.27, 0.29], abs=1e-5
    )
    tunes = np.random.default_rng(0).uniform(0.1, 0.4, 6)
    rows = np.array([kick(512, tune, 100) + noise(512, seed) for seed, tune in enumerate(tunes)])
    assert estimate_tune(rows).table["tune"].tolist() == pytest.approx(tunes, abs=4e-5)


def test_a_deep_ripple_or_a_steep_orbit_does_not_move_the_tune():
    n = np.arange(6600)
    rippled = np.cos(2 * np.pi * 0.28 * n + 1.8 * np.sin(2 * np.pi * 0.005 * n)) + noise(6600)
    assert_right(estimate_tune(rippled), 0.28)
    assert_right(estimate_tune(n[:1024] / 50 + kick(1024, 0.31) + noise(1024)), 0.31)


def test_a_range_of_turns_picks_one_part():
    record = np.append(kick(3000, 0.27), kick(3000, 0.29)) + noise(6000)
    result = estimate_tune(record, turns=(3000, 4000))
    assert_right(result, 0.29)
    assert result.table["time"][0] == pytest.approx(3500 / FREV)
    with pytest.raises(InputError, match="--turns leaves 0 of its 6,000 turns"):
        estimate_tune(record, turns=(7000, 8000))


def test_a_tune_above_half_is_answered_there():
    assert_right(estimate_tune(kick(1000, 0.69, 400) + noise(1000), window=(0.6, 0.75)), 0.69)
    assert_right(estimate_tune(np.exp(2j * np.pi * 0.69 * np.arange(1000)) + noise(1000)), 0.69)
    tracked = estimate_tune(Beam().simulate(60_000, 1), window=(0.69, 0.74))
    assert tracked.summary.method == "tracker"
    assert tracked.summary.last_tune == pytest.approx(1 - 0.2822, abs=1e-3)
    assert "Window" in tracked.report().facts


def test_the_natural_tune_is_listed_beside_a_drive():
    ramps = np.interp(np.arange(8000), [0, 1500, 6500, 8000], [0, 1, 1, 0])
    result = estimate_tune(ramps * kick(8000, 0.27) + 0.01 * kick(8000, 0.28) + noise(8000))
    assert_right(result, 0.27)
    natural = result.summary.channels[0].lines[1]
    assert (natural.role, natural.tune) == ("natural tune", pytest.approx(0.28, abs=2e-5))
    assert result.report().facts["Natural tune"].startswith(("0.2799", "0.2800"))


def test_amplitude_detuning_gives_the_mean_tune_of_the_particles():
    rng, n = np.random.default_rng(0), np.arange(1000)
    # A grid in action and angle stands for a Gaussian bunch, kicked by three beam sizes.
    actions, weights = np.polynomial.laguerre.laggauss(40)
    starts = (3 + np.sqrt(2 * actions)[:, None] * np.exp(2j * np.pi * np.arange(40) / 40)).ravel()
    weights, tunes = np.repeat(weights, 40) / 40, 0.3 + 6e-5 * np.abs(starts) ** 2
    record = ((weights * starts) @ np.exp(2j * np.pi * tunes[:, None] * n)).real + rng.normal(0, 0.02, 1000)
    # The centroid weighs each particle by its part in the kick.
    assert_right(estimate_tune(record), (weights * starts @ tunes).real / 3)


def test_each_plane_reports_its_own_line_though_the_other_is_stronger(tmp_path):
    horizontal, vertical = kick(2000, 0.28, 900), kick(2000, 0.31, 900)
    h, v = 0.2 * horizontal + 0.3 * vertical + noise(2000), 0.05 * horizontal + vertical + noise(2000, 1)
    np.savez(tmp_path / "planes.npz", H=h, V=v)
    summary = estimate_tune(tmp_path / "planes.npz", channel=["H", "V"]).summary
    assert [channel.last_tune for channel in summary.channels] == pytest.approx([0.28, 0.31], abs=2e-5)
    assert summary.tune_distance == pytest.approx(0.03, abs=2e-5)


def test_a_resonance_is_left_to_the_tracker():
    records = [Beam(comb=0).simulate(turns, turns) for turns in (1024, 2048, 6600)]
    assert [estimate_tune(record).summary.method for record in records] == ["tracker"] * 3


def test_a_resonance_too_narrow_to_resolve_gets_the_sigma_of_one():
    beam = Beam(comb=0, damping=3e-4, noise=0.3)
    tables = [estimate_tune(beam.simulate(4400, seed)[4000:], method="harmonics").table for seed in range(12)]
    pulls = np.concatenate([((table["tune"] - beam.tune) / table["sigma"]).dropna() for table in tables])
    assert len(pulls) >= 10
    assert np.sqrt(np.mean(pulls**2)) < 1.8


def test_a_weak_kick_late_in_a_long_record_is_fitted():
    result = estimate_tune(kick(50_000, 0.074, 1500, start=24_000) + 10 * noise(50_000), window=(0.03, 0.13))
    assert_right(result, 0.074)


@pytest.mark.parametrize(("turns", "synchrotron_tune"), [(480, 0.0027), (650, 0.003), (667, 0.00151)])
def test_one_or_two_echoes_sharpen_the_tune(turns, synchrotron_tune):
    echoes = np.exp(-7 * (1 - np.cos(2 * np.pi * synchrotron_tune * np.arange(turns))))
    assert_right(estimate_tune(echoes * kick(turns, 0.13, 900) + noise(turns)), 0.13, most_sigma=1e-5)


def test_a_drift_too_small_to_be_fitted_widens_the_sigma_of_the_end_frames():
    n = np.arange(9248) - 4624
    # 3.5 times the error of a fitted drift, which is √360 · noise / (π N^2.5).
    drift, pulls = 3.5 * np.sqrt(360) * 0.02 / (np.pi * len(n) ** 2.5), []
    for seed in range(10):
        table = estimate_tune(np.cos(2 * np.pi * (0.31 + drift * n / 2) * n) + noise(len(n), seed)).table
        pulls.append((table["tune"] - 0.31 - drift * (table["time"] * FREV + n[0])) / table["sigma"])
    assert np.median(np.abs(pulls).max(axis=1)) < 3


def test_the_overtones_of_a_henon_map_are_no_tune_and_no_comb():
    rng = np.random.default_rng(0)
    for tune, x in zip(rng.uniform(0.1, 0.45, 12), rng.uniform(0.03, 0.15, 12), strict=True):
        turn = np.exp(2j * np.pi * tune)
        orbit = [complex(x)]
        for _ in range(8000):
            orbit.append(turn * (orbit[-1] - 1j * orbit[-1].real ** 2))
        # The mean advance of phase, under weights that make it converge faster than any power.
        weights = np.exp(-1 / ((places := (np.arange(8000) + 0.5) / 8000) * (1 - places)))
        truth = np.average(np.angle(np.divide(orbit[1:], orbit[:-1])), weights=weights) / (2 * np.pi)
        assert estimate_tune(np.real(orbit[:1024])).summary.last_tune == pytest.approx(truth, abs=1e-8)


def test_a_weaker_line_that_fades_a_little_more_is_not_the_tune():
    assert_right(estimate_tune(kick(1300, 0.167, 4500) + 0.6 * kick(1300, 0.16, 3000) + noise(1300)), 0.167)


@pytest.mark.parametrize(
    ("family", "number"),
    [
        pytest.param("recohering", 67, id="sidebands on the mains grid"),
        pytest.param("faulty_pickup", 114, id="a low tune with a broad overtone"),
    ],
)
def test_the_other_lines_of_a_kick_are_not_its_tune(family, number):
    pulls = score(draw(family, 5000, number)).pulls
    assert len(pulls) and np.abs(pulls).max() < 5


@pytest.mark.parametrize(("family", "number"), [("comb_on_any_ring", 59), ("comb_on_any_ring", 104)])
def test_what_a_comb_leaves_is_no_tune(family, number):
    assert score(draw(family, 5000, number)).beamless_answers == 0
