"""What the default method does with each kind of beam, and with none."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import signal

from betatron import estimate_tune
from betatron.tune.beam import Beam
from betatron.tune.scenarios import HAZARDS, NO_TUNE, SCENARIOS, WINDOW
from betatron.tune.stability import Stability, switched_off
from tests.support import second_beam
from tests.support.recordings import (
    BIN,
    STEP,
    TURNS,
    amplitude_spectra,
    answered,
    frames_of,
    length_of,
    rms_bins,
    with_comb,
    within_two_sigma,
)


def track(beam, frames=150, seed=11, **options):
    turns = beam.simulate(length_of(frames), seed)
    table = estimate_tune(turns, **{"window": WINDOW, "frev": beam.frev} | options).table
    return table, beam.true_tunes(len(turns), table["time"].to_numpy())


def noise(frames, seed=0):
    return np.random.default_rng(seed).standard_normal(length_of(frames))


def tone(tune, frames):
    return np.cos(2 * np.pi * np.cumsum(np.broadcast_to(tune, length_of(frames))))


@pytest.mark.parametrize("case", SCENARIOS)
def test_has_a_third_of_the_error_of_bq(case):
    table, truth = track(SCENARIOS[case], 300)
    assert rms_bins(table, truth) < rms_bins(*track(SCENARIOS[case], 300, method="bq")) / 3
    assert answered(table) > 0.9
    assert within_two_sigma(table, truth) > 0.85
    assert table["sigma"].median() < 4 * rms_bins(table, truth) * BIN


def test_beats_bq_on_a_simulator_that_is_built_differently():
    ratios = []
    for case in second_beam.CASES:
        fill = second_beam.simulate(case, seed=50, frames=200)
        table = estimate_tune(fill.turns, window=fill.window).table
        bq = estimate_tune(fill.turns, window=fill.window, method="bq").table
        ratios.append(rms_bins(table, fill.truth) / rms_bins(bq, fill.truth))
        assert answered(table) > 0.85, case
    assert np.exp(np.mean(np.log(ratios))) < 1 / 3


@pytest.mark.parametrize("case", sorted(set(HAZARDS) - {"kicked"}))
def test_copes_with_what_real_recordings_do(case):
    table, truth = track(HAZARDS[case])
    assert rms_bins(table, truth) < 0.8
    assert answered(table) > 0.85


@pytest.mark.parametrize("window", [WINDOW, None])
@pytest.mark.parametrize("case", NO_TUNE)
def test_finds_no_tune_without_a_beam(case, window):
    table, _ = track(NO_TUNE[case], 300, window=window)
    assert answered(table) < 0.01
    assert table["tune"][table["status"] != "ok"].isna().all()


def test_finds_no_tune_in_a_comb_that_breathes():
    for seed in range(50, 53):
        fill = second_beam.simulate("bursts", seed, 120, beam=0, breathing=0.1, comb_db=25)
        assert answered(estimate_tune(fill.turns, window=fill.window).table) < 0.02


def test_finds_no_tune_in_a_comb_of_the_wrong_mains():
    table, _ = track(replace(NO_TUNE["interference"], mains=60, pickup_lines=()))
    assert answered(table) < 0.02


def test_finds_no_tune_in_coloured_noise():
    for shaped in (
        signal.lfilter([1], [1, -0.95], noise(100)),
        signal.lfilter(*signal.butter(2, (0.2, 0.8), "band"), noise(100)),
    ):
        assert answered(estimate_tune(shaped + 0.05 * noise(100, 1)).table) < 0.02


def test_finds_no_tune_in_pulses_whose_spectrum_is_a_weak_peak():
    turn = np.arange(length_of(40))
    pulses = 0.8 * np.exp(-(turn % 815) / 30) * np.cos(2 * np.pi * 0.283 * (turn % 815))
    assert answered(estimate_tune(pulses + 0.04 * noise(40), window=WINDOW).table) > 0.8  # A kicked beam.
    assert answered(estimate_tune(pulses + 0.3 * noise(40), window=WINDOW).table) == 0


def test_rarely_finds_a_tune_in_one_frame_of_noise():
    assert sum(estimate_tune(noise(1, seed)).summary.frames_ok for seed in range(150)) <= 2


def test_uses_only_the_past():
    turns = SCENARIOS["trim"].simulate(length_of(150), 3)
    whole, start = (estimate_tune(part, window=WINDOW).table for part in (turns, turns[: length_of(90)]))
    pd.testing.assert_frame_equal(whole[:90], start)


@pytest.mark.parametrize("case", ["steady", "ramp", "trim"])
def test_the_smoother_is_more_accurate_and_knows_it(case):
    (causal, truth), (smoothed, _) = track(SCENARIOS[case], 300), track(SCENARIOS[case], 300, smooth=True)
    assert rms_bins(smoothed, truth) < 0.9 * rms_bins(causal, truth)
    assert smoothed["sigma"].mean() < causal["sigma"].mean()
    assert within_two_sigma(smoothed, truth) > 0.8


@pytest.mark.parametrize("damping", [3e-4, 3e-3])
@pytest.mark.parametrize("bins", [12, -35, 70])
def test_relocks_within_a_few_frames_of_a_trim(damping, bins):
    beam = Beam(tune=((0.5, 0.28), (0.50001, 0.28 + bins * BIN)), damping=damping)
    table, truth = track(beam, 100, window=(0.25, 0.33))
    errors = np.abs(table["tune"] - truth) / BIN
    assert (errors[54:] < 2.5).mean() > 0.95
    assert (errors[48:54] > 6).sum() <= 1


def test_stops_when_the_beam_goes_and_starts_when_it_comes():
    there = ((0.33, 1), (0.3301, 0), (0.66, 0), (0.6601, 1))
    table, truth = track(Beam(drive=there, comb=0, pickup_comb=0.3, lines=(), noise=3))
    assert answered(table[52:98]) == 0
    assert answered(table[:48]) > 0.9 and answered(table[108:]) > 0.9
    assert rms_bins(table, truth) < 1


def test_remembers_a_fixed_line_after_the_beam_has_gone():
    beam = Beam(drive=((0.5, 1), (0.5001, 0)), comb=0, noise=5, pickup_lines=((3321, 10),))
    table, truth = track(beam)
    assert answered(table[78:]) == 0
    assert rms_bins(table, truth) < 1


@pytest.mark.parametrize("case", ["steady", "ramp"])
def test_never_switches_the_feedback_off(case):
    table, _ = track(SCENARIOS[case], 300)
    assert not switched_off(Stability(STEP / 11245.55, unit=100 * BIN).update(table["tune"].to_numpy())).any()


@pytest.mark.parametrize(
    ("case", "seed"),
    [("ramp", 1009), ("bursts", 2027)],
    ids=["narrow, passing harmonics", "broad, first frames"],
)
def test_keeps_the_feedback_on_in_hard_fills(case, seed):
    fill = second_beam.simulate(case, seed)
    table = estimate_tune(fill.turns, window=fill.window).table
    assert rms_bins(table, fill.truth) < 0.6
    assert not switched_off(Stability(STEP / 11245.55, unit=100 * BIN).update(table["tune"].to_numpy())).any()


@pytest.mark.parametrize("amplitude", [0.3, 30, 1e6])
def test_measures_a_driven_line_to_a_fraction_of_a_bin(amplitude):
    table = estimate_tune(amplitude * tone(0.2731, 40) + noise(40), method="tracker").table
    assert answered(table) > 0.9
    assert rms_bins(table, 0.2731) < max(0.03 / amplitude, 0.002)
    assert within_two_sigma(table, 0.2731) > 0.8


@pytest.mark.parametrize("tune", [0.25 + BIN, 0.31, 0.1234])
@pytest.mark.parametrize("frames", [1, 30])
def test_measures_a_line_without_any_noise(tune, frames):
    table = estimate_tune(tone(tune, frames)).table
    assert answered(table) > 0.9
    assert rms_bins(table, tune) < 0.002


def test_follows_a_line_that_sweeps():
    tunes = np.linspace(0.27, 0.29, length_of(100))
    table = estimate_tune(tone(tunes, 100) + noise(100), window=WINDOW).table
    assert answered(table) > 0.85
    assert rms_bins(table, tunes[TURNS // 2 :: STEP][:100]) < 0.1


@pytest.mark.parametrize("tune", [0.28, 0.2805, 0.2822])
@pytest.mark.parametrize("mains", [50, 50.03])
def test_finds_a_line_under_a_comb_that_is_ten_times_stronger(tune, mains):
    tune += (mains - 50) * 63 / 11245.55
    table = estimate_tune(with_comb(tone(tune, 40) + noise(40), WINDOW, 10, 1, mains), window=WINDOW).table
    assert answered(table[10:]) > 0.9
    assert rms_bins(table, tune) < 0.15


@pytest.mark.parametrize(
    ("turns", "decay", "start"),
    [(128, 60, 0), (512, 100, 20), (1024, 2000, 0), (2048, 50, 0), (2048, 300, 400), (6600, 200, 10)],
)
def test_finds_a_single_decaying_kick(turns, decay, start):
    since = np.arange(turns) - start
    kick = (since >= 0) * np.exp(-np.abs(since) / decay) * np.sin(2 * np.pi * 0.3127 * since)
    first = estimate_tune(kick + 0.02 * noise(4)[:turns] + 3).table.iloc[0]
    assert first["tune"] == pytest.approx(0.3127, abs=max(0.2 / turns, 0.015 / decay))
    assert abs(first["tune"] - 0.3127) < 3 * first["sigma"]


def test_finds_the_stronger_plane_without_a_window_and_lists_both():
    result = estimate_tune(Beam(tune=0.31, other_plane=(0.27, 0.4)).simulate(length_of(80), 2))
    assert rms_bins(result.table, 0.31) < 0.8
    listed = [candidate.tune for candidate in result.summary.channels[0].candidates]
    assert listed[:2] == pytest.approx([0.31, 0.27], abs=2 * BIN)


def test_finds_a_weak_peak_without_a_window():
    table, truth = track(SCENARIOS["weak_peak"], window=None)
    assert answered(table) > 0.85
    assert rms_bins(table, truth) < 1.5


def test_reports_nothing_from_outside_the_window():
    table, _ = track(Beam(tune=0.312, noise=3), window=(0.26, 0.30))
    assert answered(table) < 0.02


@pytest.mark.parametrize(
    ("ring", "options"),
    [
        ({"frev": 43375, "tune": 0.13}, {"frame_turns": 8192, "step_turns": 7000}),
        ({"frev": 43375, "tune": 0.18, "comb": 0.03}, {}),
        ({"frev": 9383, "mains": 60, "tune": 0.41}, {"mains": 60}),
        (
            {"frev": 1e6, "comb": 0, "tune": 0.22, "damping": 6e-3},
            {"mains": 0, "frame_turns": 255, "step_turns": 255},
        ),
        ({"comb": 0, "damping": 6e-3}, {"frame_turns": 256, "step_turns": 256}),  # On a listed line.
        ({}, {"frame_turns": 4096, "step_turns": 512}),
    ],
)
def test_works_on_any_ring(ring, options):
    beam = Beam(**ring)
    table, truth = track(beam, 100, window=None, **options)
    assert answered(table) > 0.9
    assert rms_bins(table, truth) < 1
    assert within_two_sigma(table, truth) > 0.8


@pytest.mark.parametrize("tune", [0.1, 0.41, 0.46])
def test_the_mirror_image_of_the_peak_does_not_pull_the_tune(tune):
    table, truth = track(Beam(tune=tune), window=None)
    assert abs((table["tune"] - truth)[100:].mean()) < 0.3 * BIN


@pytest.mark.parametrize("averaging", [1, 0.5])
def test_tracks_logged_spectra(averaging):
    beam = SCENARIOS["ramp"]
    decibels = 20 * np.log10(amplitude_spectra(beam.simulate(length_of(300), 5)))
    decibels = pd.DataFrame(decibels).ewm(alpha=averaging).mean().to_numpy()
    table = estimate_tune(decibels, window=WINDOW).table
    truth = beam.true_tunes(length_of(300), table["time"].to_numpy())
    assert rms_bins(table, truth) < 0.8
    assert within_two_sigma(table, truth) > 0.85


def test_overlapping_frames_give_what_their_record_does():
    turns = SCENARIOS["ramp"].simulate(length_of(80), 4)
    from_frames, from_turns = (estimate_tune(data, window=WINDOW).table for data in (frames_of(turns), turns))
    pd.testing.assert_frame_equal(from_frames, from_turns, atol=1e-7)


@pytest.mark.parametrize("factor", [1e-15, 1e15])
def test_the_unit_does_not_matter(factor):
    turns = Beam().simulate(length_of(30), 4).astype(float)
    plain, scaled = (estimate_tune(data, window=WINDOW).table for data in (turns, factor * (turns + 1e6)))
    pd.testing.assert_frame_equal(plain, scaled, atol=1e-5)


def test_gaps_are_marked_and_cost_nothing_else():
    turns = Beam().simulate(length_of(60), 4).astype(float)
    turns[20 * STEP : 25 * STEP] = np.nan
    turns[40 * STEP :: 997] = np.inf
    turns[10 * STEP + 1000] = 1e30
    table = estimate_tune(turns, window=WINDOW).table
    assert list(table.index[table["status"] == "gap"]) == [20, 21, 22, 23, 24]
    assert answered(table[26:]) == 1
    assert rms_bins(table, 0.2822) < 0.8
