"""Where the tracker could claim too much: without a beam, in its own estimates, and between planes."""

import h5py
import numpy as np
import pytest

from benchmarks.tune_campaign.__main__ import draw
from benchmarks.tune_campaign.scoring import figures, score
from betatron import estimate_tune
from betatron.tune.beam import Beam
from betatron.tune.live import LiveTracker
from betatron.tune.scenarios import WINDOW
from tests.support.recordings import (
    BIN,
    STEP,
    TURNS,
    answered,
    frames_of,
    length_of,
    rms_bins,
    within_two_sigma,
)

FREV = 11245.55


def track(turns, **options):
    return estimate_tune(turns, method="tracker", **options).table


@pytest.mark.parametrize(("frame", "step"), [(2048, 128), (2048, 16), (16384, 1800)])
def test_frames_that_overlap_find_nothing_in_noise(frame, step):
    for seed in range(3):
        noise = np.random.default_rng(seed).standard_normal(frame + 400 * step)
        assert answered(track(noise, frame_turns=frame, step_turns=step)) == 0


def test_frames_that_overlap_are_no_more_precise_than_their_turns():
    turns = Beam().simulate(length_of(40), 1)
    usual, dense = (track(turns, window=WINDOW, step_turns=step) for step in (STEP, 128))
    assert answered(dense) > 0.9 and within_two_sigma(dense, 0.2822) > 0.9
    assert dense["sigma"].iloc[-1] == pytest.approx(usual["sigma"].iloc[-1], rel=0.4)


@pytest.mark.parametrize(("swing", "period"), [(0.08, 8), (0.03, 45)])
def test_a_strong_comb_whose_mains_wander_is_no_beam(swing, period):
    rng, seconds = np.random.default_rng(period), np.arange(length_of(60)) / FREV
    periods = 50 * seconds + swing * period / (2 * np.pi) * np.sin(2 * np.pi * seconds / period)
    comb = sum(rng.uniform(0.5, 2) * np.cos(2 * np.pi * (k * periods + rng.random())) for k in range(52, 76))
    assert answered(track(30 * comb + rng.standard_normal(len(seconds)), window=WINDOW)) == 0


@pytest.mark.parametrize("hertz", [3150, 3190])
def test_a_line_alone_is_the_tune_at_any_frequency_that_is_not_listed(hertz):
    turns = np.cos(2 * np.pi * hertz / FREV * np.arange(length_of(12)))
    turns += 0.02 * np.random.default_rng(0).standard_normal(len(turns))
    table = track(turns)
    assert answered(table) == 1 and rms_bins(table, hertz / FREV) < 0.01
    assert answered(track(turns, ignore=[hertz])) == 0


def test_a_clear_resonance_below_the_usual_range_needs_no_window():
    table = track(Beam(tune=0.045, damping=1.5e-3, comb=0).simulate(length_of(50), 1))
    assert answered(table) > 0.8 and rms_bins(table, 0.045) < 0.5


@pytest.mark.parametrize(("damping", "swing", "frames"), [(1e-4, 2e-4, 1500), (2e-3, 2e-3, 800)])
@pytest.mark.parametrize("smooth", [False, True])
def test_the_raw_tune_keeps_the_size_of_a_modulation(damping, swing, frames, smooth):
    seconds = np.linspace(0, length_of(frames) / FREV, 20 * frames)
    path = tuple(zip(seconds / seconds[-1], 0.2822 + swing * np.sin(np.pi / 2 * seconds), strict=True))
    turns = Beam(tune=path, damping=damping, comb=0).simulate(length_of(frames), 1)
    table = track(turns, window=WINDOW, smooth=smooth).dropna()
    modulation = swing * np.sin(np.pi / 2 * table["time"])
    size = np.polyfit(modulation, table["raw_tune"], 1, w=1 / table["raw_sigma"])[0]
    assert len(table) > 0.95 * frames and size == pytest.approx(1, abs=0.05)
    assert 0.92 < (np.abs(table["raw_tune"] - 0.2822 - modulation) < 2 * table["raw_sigma"]).mean() < 0.995


@pytest.mark.parametrize("damping", [2e-4, 1e-3])
def test_the_first_frame_after_a_trim_has_the_new_tune(damping):
    when = (30 * STEP + 100) / length_of(34)
    beam = Beam(tune=((when, 0.278), (when + 1e-9, 0.278 + 16 * BIN)), damping=damping, comb=0)
    tunes = np.array([track(beam.simulate(length_of(34), seed), window=WINDOW)["tune"] for seed in range(8)])
    errors = (tunes[:, 30] - 0.278) / BIN - 16
    assert np.isfinite(errors).mean() >= 0.75 and np.nanmax(np.abs(errors)) < 4


def test_follows_a_kicked_booster_ramp_better_than_an_fft():
    kicks = tuple(((turn + 300) / 60_000, 100.0) for turn in range(0, 60_000, 1000))
    beam = Beam(tune=((0, 0.18), (1, 0.3)), damping=5e-4, drive=0, comb=0, kicks=kicks, noise=5, frev=1e6)
    turns = beam.simulate(60_000, 1)
    table = track(turns, frev=1e6)
    truth = beam.true_tunes(len(turns), table["time"].to_numpy())
    fft = np.abs(np.fft.rfft(frames_of(turns) * np.hanning(TURNS))).argmax(axis=1) / TURNS
    assert answered(table) > 0.8
    assert rms_bins(table, truth) < 0.5 * np.sqrt(np.mean((fft - truth) ** 2)) * TURNS


def test_one_plane_never_reports_the_stronger_line_of_the_other(tmp_path):
    horizontal, vertical = (
        Beam(tune=tune, damping=1e-3, drive=drive, comb=0, noise=0).simulate(length_of(40), seed)
        for seed, (tune, drive) in enumerate([(0.28, 1), (0.31, 10)])
    )
    noise = np.random.default_rng(5).standard_normal((2, length_of(40)))
    with h5py.File(tmp_path / "planes.h5", "w") as file:
        file["B1_H"], file["B1_V"] = (
            horizontal + 0.3 * vertical + noise[0],
            vertical + 0.3 * horizontal + noise[1],
        )
    assert estimate_tune(tmp_path / "planes.h5", channel="H").summary.median_tune == pytest.approx(
        0.31, abs=BIN
    )
    result = estimate_tune(tmp_path / "planes.h5", channel=["H", "V"])
    for table, tune in zip(result.tables, (0.28, 0.31), strict=True):
        assert answered(table) > 0.8 and rms_bins(table, tune) < 0.7
    assert result.summary.tune_distance == pytest.approx(0.03, abs=BIN)


def test_a_stream_of_overlapping_frames_answers_as_their_file_does():
    turns = Beam().simulate(TURNS + 59 * 256, 2)
    stored, tunes = None, []
    for start in range(0, 60 * 256, 256):
        tracker = LiveTracker(window=WINDOW, step_turns=256).restore(stored)
        tunes.append(tracker.update(turns[start : start + TURNS])[0].tune)
        stored = tracker.to_bytes()
    table = track(turns, window=WINDOW, step_turns=256)
    np.testing.assert_allclose(np.array(tunes, float), table["tune"], atol=1e-7)


def test_two_sigma_cover_the_tune_of_randomly_drawn_beams():
    families = ["ramp", "modulated", "sidebands", "two_tunes"]
    found = figures([score(draw(name, 7, number, "tracker")) for name in families for number in range(20)])
    assert 0.9 < found["Within 2σ"] < 0.98 and found["Beyond 5σ"] < 0.01


def test_a_narrow_tune_that_jumps_is_not_taken_for_its_own_sideband():
    when = (20 * STEP + 100) / length_of(30)
    beam = Beam(tune=((when, 0.278), (when + 1e-9, 0.278 + 20 * BIN)), damping=5e-5, comb=0)
    for seed in range(10):
        tunes = track(beam.simulate(length_of(30), seed), window=WINDOW)["tune"][22:]
        assert tunes.notna().mean() > 0.7 and np.nanmax(np.abs((tunes - 0.278) / BIN - 20)) < 2
