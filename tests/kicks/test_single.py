"""One kick, with no model."""

import numpy as np
import pytest

from betatron.errors import InputError
from betatron.kicks.single.kick import Kick, analyse_kick
from betatron.recordings.bpm_turns import BpmTurns
from tests.support.kicks import Toy


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def toy(rng):
    return Toy.draw(rng, tunes=(0.28, 0.31))


def motions(toy, positions, rng, noise=0.05):
    return analyse_kick(toy.record(positions, rng, noise)).facts.motions


def test_free_tunes_have_honest_error_bars_and_the_right_damping():
    pulls = []
    for seed in range(10):
        toy = Toy.draw(rng := np.random.default_rng(seed), bpms=30)
        spread = rng.uniform(5e-4, 2e-3)
        kick = analyse_kick(toy.record(toy.free(spread=spread), rng, 0.1))
        assert 40 <= kick.facts.turns[0] <= 45
        for motion, tune in zip(kick.facts.motions, toy.tunes % 1, strict=True):
            assert not motion.driven
            assert motion.damping_turns == pytest.approx(1 / (2**0.5 * np.pi * spread), rel=0.07)
            pulls.append((motion.tune - tune) / motion.sigma)
    assert 0.6 < np.std(pulls) < 1.3


@pytest.mark.parametrize(
    "turns", [slice(None), slice(430, 1430), slice(430, None), slice(1000, None), slice(1200)]
)
def test_a_drive_and_the_natural_tune_beside_it(toy, rng, turns):
    found = motions(toy, toy.driven(sizes=(1, 2))[..., turns], rng)
    for motion, drive, natural, size in zip(found, (0.27, 0.322), (0.28, 0.31), (1, 2), strict=True):
        assert motion.driven
        assert abs(motion.tune - drive) < 4 * motion.sigma < 1e-5
        assert abs(motion.natural_tune - natural) < 4 * motion.natural_sigma < 2e-4
        assert motion.amplitude == pytest.approx(size, rel=0.15)


def test_sidebands_of_a_drive_are_no_natural_tune(toy, rng):
    # After ramps of whole beats, no free oscillation is left.
    positions = toy.driven(ramp=500)[..., 500:1500] * (1 + 0.02 * np.cos(2 * np.pi * 0.005 * np.arange(1000)))
    assert [motion.natural_tune for motion in motions(toy, positions, rng)] == [None, None]


def test_a_plane_without_decoherence_is_free_like_the_other(toy, rng):
    positions = np.array([toy.free(at=0, spread=0)[0], toy.free(at=0)[1]])
    assert [motion.driven for motion in motions(toy, positions, rng)] == [False, False]


def test_a_kick_that_recoheres_is_free(toy, rng):
    positions = toy.free(1500, at=0, spread=2e-4) * np.exp(-6 * np.sin(np.pi * 0.005 * np.arange(1500)) ** 2)
    for motion, tune in zip(motions(toy, positions, rng), (0.28, 0.31), strict=True):
        assert not motion.driven
        assert motion.tune == pytest.approx(tune, abs=1e-5)


def test_the_other_planes_line_may_be_the_stronger(toy, rng):
    x, y = toy.free(sizes=(10, 0.5))
    found = motions(toy, np.array([x, y + 0.2 * x]), rng)
    assert [motion.tune for motion in found] == pytest.approx([0.28, 0.31], abs=1e-4)


def test_coupling_and_harmonics_make_no_tune_in_a_plane_that_was_not_kicked(toy, rng):
    x = toy.free()[0]
    found = motions(toy, np.array([x, 0.1 * x + 0.05 * x**2]), rng, noise=0.01)
    assert found[0].tune == pytest.approx(0.28, abs=1e-4)
    assert found[1] is None


def test_lines_that_do_not_travel_round_the_ring_are_passed_over(toy, rng):
    turns, dispersion = np.arange(600), rng.uniform(1, 3, (len(toy.names), 1))
    standing = dispersion * np.cos(2 * np.pi * 0.03 * turns) + 2 * np.cos(2 * np.pi * 0.2 * turns)
    found = motions(toy, toy.free(at=0) + standing, rng)
    assert [motion.tune for motion in found] == pytest.approx([0.28, 0.31], abs=1e-3)
    with pytest.raises(InputError, match="no oscillation"):
        motions(toy, np.array([standing, standing]), rng)


def test_each_faulty_bpm_is_named_with_its_reason(toy, rng):
    record = toy.record(toy.driven()[..., 430:1430], rng)
    x, y = record.samples
    x[1], y[2], x[3] = 0, np.nan, rng.normal(0, 0.05, 1000)
    x[4], y[4] = y[4].copy(), x[4].copy()
    y[5] += rng.normal(0, 2, 1000)
    x[6, [10, 500]], y[7, 20:25], x[8, ::15] = [1e9, -4], np.nan, 9
    y[9, 500:] *= -1
    found = {(one.name, one.plane): (one.reason, one.repaired) for one in analyse_kick(record).facts.faults}
    assert found == {
        ("BPM.1", "x"): ("constant", False),
        ("BPM.2", "y"): ("no data", False),
        ("BPM.3", "x"): ("no oscillation", False),
        ("BPM.4", "x"): ("wrong plane", False),
        ("BPM.4", "y"): ("wrong plane", False),
        ("BPM.5", "y"): ("noisy", False),
        ("BPM.6", "x"): ("bad samples", True),
        ("BPM.7", "y"): ("bad samples", True),
        ("BPM.8", "x"): ("spiky", False),
        ("BPM.9", "y"): ("unsteady", False),
    }


def test_repaired_samples_leave_the_lines_and_the_input_as_they_were(toy, rng):
    record = toy.record(toy.free(), rng)
    clean = analyse_kick(record)
    record.samples[0][6, [50, 90]] = 1e6
    repaired = analyse_kick(record)
    ratios = [kick.phasors[6, 0] / kick.phasors[7, 0] for kick in (clean, repaired)]
    assert abs(ratios[0] - ratios[1]) < clean.errors[6, 0]
    assert record.samples[0][6, 50] == 1e6


@pytest.mark.parametrize("after", [0, np.nan, "noise"])
@pytest.mark.parametrize("driven", [False, True])
def test_the_turns_after_a_loss_of_the_beam_are_not_used(toy, rng, after, driven):
    record = toy.record(toy.driven()[..., 430:1430] if driven else toy.free(1000, spread=2e-4), rng)
    for plane in record.samples:
        plane[:, 700:] = rng.normal(0, 2, (len(plane), 300)) if after == "noise" else after
    facts = analyse_kick(record).facts
    assert 600 < facts.turns[1] <= 700
    assert facts.motions[0].tune == pytest.approx(0.27 if driven else 0.28, abs=2e-5)
    assert not facts.faults


def test_neither_units_nor_offsets_nor_a_lack_of_noise_matter(toy, rng):
    for scale, offset, noise in ((1e-6, 0, 1e-8), (1e3, 1e9, 10), (1, 0, 0)):
        kick = analyse_kick(toy.record(scale * toy.free(at=0) + offset, rng, noise))
        assert kick.facts.motions[1].tune == pytest.approx(0.31, abs=1e-5)
        assert not kick.facts.faults


def test_one_bpm_of_one_plane_gives_its_tune(toy, rng):
    turns = rng.normal(toy.free()[1, :1], 0.05)
    facts = analyse_kick(BpmTurns.checked("one", 0, ([], ["A"]), (np.empty(0), turns))).facts
    assert facts.motions[0] is None
    assert abs(facts.motions[1].tune - 0.31) < 4 * facts.motions[1].sigma < 3e-4


def test_what_has_no_kick_is_refused(toy, rng):
    for seed in range(20):
        with pytest.raises(InputError, match="kick: has no oscillation"):
            motions(toy, np.zeros((2, 60, 300)), np.random.default_rng(seed))
    with pytest.raises(InputError, match="no oscillation: its BPMs read constants"):
        motions(toy, np.zeros((2, 60, 300)), rng, noise=0)
    with pytest.raises(InputError, match="cut off at 50 turns"):
        motions(toy, toy.free(50, at=0), rng)


def test_a_kick_passes_between_workers_whole(toy, rng, tmp_path):
    kick = analyse_kick(toy.record(toy.driven(), rng))
    kick.save(tmp_path / "kick.npz")
    np.testing.assert_equal(vars(Kick.load(tmp_path / "kick.npz")), vars(kick))
