"""Kicks on a model."""

import numpy as np
import pytest

from betatron.errors import InputError
from tests.support.kicks import EXCITER, Toy, faults, pulls


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture
def toy(rng):
    return Toy.draw(rng, tunes=(0.28, 0.31))


def acquired(positions, first):
    """As if the turn were counted from the BPM `first`."""
    return np.where(
        (np.arange(positions.shape[1]) >= first)[:, None], positions[..., :-1], positions[..., 1:]
    )


@pytest.mark.parametrize("driven", [False, True])
def test_free_advances_are_right_within_their_bars_whatever_the_side_start_and_direction(driven):
    found = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        tunes = np.abs(rng.integers(2, size=2) - rng.uniform((0.12, 0.27), (0.22, 0.42)))
        toy = Toy.draw(rng, 40, tuple(tunes), beating=rng.uniform(0, 0.25))
        positions = acquired(toy.driven() if driven else toy.free(), seed * 5)
        positions = positions[..., :: rng.choice([-1, 1]) if driven else 1]
        records = [toy.record(size * positions, rng, 0.1) for size in (1, -0.7)]
        result = toy.analyse(*records, exciter=[EXCITER] * driven)
        assert not faults(result)
        assert result.optics.naturals == pytest.approx(tunes, abs=2e-4)
        found += [pulls(toy, result, plane) for plane in (0, 1)]
    assert 0.85 < np.std(found) < 1.1


@pytest.mark.parametrize("beating", [0.05, 0.6])
def test_beta_from_the_phases_needs_no_gains_and_holds_at_any_beating(rng, beating):
    toy = Toy.draw(rng, tunes=(0.28, 0.31), beating=beating)
    gains = rng.uniform(0.8, 1.2, (2, len(toy.names), 1))
    table = toy.analyse(toy.record(gains * toy.free(), rng, noise=0.01)).tables["beta_phase_y"]
    # A wave of this size raises the mean of beta, which the toy's amplitudes leave out.
    true = np.delete(toy.beta[1], toy.exciter) / (1 - beating**2 / 4)
    assert table["BETY"].to_numpy() == pytest.approx(true, rel=0.01)


def test_lines_are_what_each_bpm_reads_in_a_turn_from_the_models_start(rng):
    toy = Toy.draw(rng, tunes=(0.72, 0.31))
    x, y = toy.free(at=0, spread=0)[..., 5:]
    result = toy.analyse(toy.record(acquired(np.array([x + 0.1 * y, y - 0.05 * x]), 17), rng, 0.01))
    lines = result.tables["lines"]
    assert [lines.attrs[key] for key in ("Q1", "Q2", "DRIVEN")] == pytest.approx([0.72, 0.31, 0], abs=1e-6)
    for mode, tune, own, shares in (("x", 0.72, x, [1, -0.05]), ("y", 0.31, y, [0.1, 1])):
        rows = lines[lines["MODE"] == mode]
        measured = (rows["REAL"] + 1j * rows["IMAG"]).to_numpy()
        true = np.outer(shares, own @ (np.hanning(595) * np.exp(-2j * np.pi * tune * np.arange(595)))).ravel()
        misses = measured - true * np.vdot(true, measured) / np.vdot(true, true)
        assert np.std(misses / rows["ERROR"]) == pytest.approx(2**0.5, rel=0.2)


def test_reversed_bpms_and_those_that_are_turns_off_are_repaired(toy, rng):
    positions = toy.driven()
    positions[0, 3] *= -1
    positions[:, 12] = np.roll(positions[:, 12], 2, axis=-1)
    positions[:, 40:44] = np.roll(positions[:, 40:44], -1, axis=-1)
    positions[:, 50] = -np.roll(positions[:, 50], 1, axis=-1)
    positions[1, 30] = np.roll(positions[1, 30], 7)
    result = toy.analyse(toy.record(acquired(positions, 22), rng), exciter=[EXCITER])
    reasons = {12: "2 turns behind", 50: "reversed and 1 turn behind"} | dict.fromkeys(
        range(40, 44), "1 turn ahead"
    )
    repaired = {(f"BPM.{bpm}", plane, reason, True) for bpm, reason in reasons.items() for plane in "xy"}
    assert faults(result) == repaired | {
        ("BPM.3", "x", "reversed", True),
        ("BPM.30", "y", "wrong phase", False),
    }
    assert max(np.abs(pulls(toy, result, plane)).max() for plane in (0, 1)) < 4


def test_kicks_in_one_plane_each_make_one_measurement(toy, rng):
    result = toy.analyse(*(toy.record(toy.free(sizes=sizes), rng) for sizes in ((1, 0), (0, 1))))
    assert result.table[["Q1", "Q2"]].isna().to_numpy().tolist() == [[False, True], [True, False]]
    assert max(np.abs(pulls(toy, result, plane)).max() for plane in (0, 1)) < 4


def test_without_its_exciter_a_drive_gives_no_free_phases(toy, rng):
    result = toy.analyse(toy.record(toy.driven(), rng))
    assert "phase_x" not in result.tables
    assert result.tables["phase_driven_x"].attrs["Q1"] == pytest.approx(0.27)
    assert "exciter" in result.summary.warnings[0]


def test_a_steady_oscillation_on_the_models_tunes_is_free(toy, rng):
    result = toy.analyse(toy.record(toy.free(at=0, spread=0)[..., 5:], rng))
    assert [plane.driven for plane in result.summary.planes] == [False, False]


@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
def test_momenta_give_dispersion_and_chromaticity(toy, rng, unit):
    dispersion, momenta = toy.twiss["DX"][toy.names].to_numpy(), [0, 0, 1e-3, -5e-4]
    kicks = [toy.free(shift=np.array([4, -7]) * momentum) for momentum in momenta]
    for positions, momentum in zip(kicks, momenta, strict=True):
        positions[0] += 1e3 * momentum * dispersion[:, None]
    records = [toy.record(positions, rng) for positions in kicks]
    for record in records:
        for plane in record.samples:
            plane *= unit
    result = toy.analyse(*records)
    assert result.table["DPP"].tolist() == pytest.approx(momenta, abs=2e-6)
    assert [slope.value for slope in result.summary.chromaticity] == pytest.approx([4, -7], abs=0.05)
    table = result.tables["dispersion_x"]
    assert 0.7 < np.std((table["DX"] - dispersion) / table["ERRDX"]) < 1.2
    assert 0.75 < np.std([pulls(toy, result, plane) for plane in (0, 1)]) < 1.25
    assert result.tables["beta_amplitude_x"]["COUNT"].median() == 4


def test_amplitudes_give_the_detuning(toy, rng):
    sizes, detuning = np.array([(1, 1), (2, 1), (3, 1), (1, 2), (1, 3)]), np.array([[5e3, -2e3], [-2e3, 8e3]])
    # A kick of 1 gives 1 mm at a beta of 100 m.
    records = [toy.record(toy.free(sizes=size, shift=detuning @ size**2 * 1e-8), rng) for size in sizes]
    slopes = toy.analyse(*records).summary.detuning
    assert [(slope.plane, slope.against) for slope in slopes] == [(q, f"2J{j}") for q in "xy" for j in "xy"]
    for slope, true in zip(slopes, detuning.ravel(), strict=True):
        assert abs(slope.value - true) < 3 * slope.sigma < 0.3 * abs(true)


@pytest.mark.parametrize(("spread", "warned"), [(1e-3, False), (4e-3, True), (8e-3, True)])
def test_a_kick_that_decays_within_a_beat_shows_no_false_coupling(rng, spread, warned):
    toy = Toy.draw(rng, tunes=(0.31, 0.32))
    result = toy.analyse(toy.record(toy.free(spread=spread), rng, noise=0.01))
    assert (result.tables["f1001"]["AMP"] / result.tables["f1001"]["ERRAMP"]).median() < 2.5
    assert any("decays within one beat" in warning for warning in result.summary.warnings) == warned


def test_the_same_kick_twice_counts_once(toy, rng):
    record = toy.record(toy.free(), rng)
    summary = toy.analyse(record, record).summary
    assert (summary.kicks, "counts once" in summary.warnings[0]) == (1, True)


def test_kicks_that_do_not_belong_together_are_refused(toy, rng):
    free, driven = toy.record(toy.free(), rng, file="a"), toy.record(toy.driven(), rng, file="b")
    with pytest.raises(InputError, match="b is driven and a is free"):
        toy.analyse(free, driven)
    with pytest.raises(InputError, match=r"b is driven at 0\.2700 in x and kick at 0\.2900"):
        toy.analyse(driven, toy.record(toy.driven(offsets=(0.01, 0.012)), rng))
    other = Toy.draw(np.random.default_rng(1), tunes=(0.28, 0.31), beating=0.2)
    with pytest.raises(InputError, match="mixed optics: the x advances of c"):
        toy.analyse(free, toy.record(toy.free(), rng), other.record(other.free(), rng, file="c"))
    with pytest.raises(InputError, match="doesn't advance from BPM to BPM as in the model"):
        toy.analyse(toy.record(toy.free()[:, rng.permutation(60)], rng))
