import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from betatron import InputError, estimate_tune
from betatron.tune.live import LiveTracker
from betatron.tune.scenarios import SCENARIOS, WINDOW
from tests.support.recordings import amplitude_spectra, frames_of, length_of

TURNS = SCENARIOS["trim"].simulate(length_of(60), 8)


@pytest.mark.parametrize(
    "rows", [frames_of(TURNS), 20 * np.log10(amplitude_spectra(TURNS))], ids=["turns", "dB"]
)
@given(cuts=st.sets(st.integers(1, 59), max_size=6))
def test_stored_and_restored_anywhere_it_answers_as_a_file_does(rows, cuts):
    stored, answers = None, []
    for piece in np.split(rows, sorted(cuts)):
        tracker = LiveTracker(window=WINDOW).restore(stored)
        answers += tracker.update(piece)
        stored = tracker.to_bytes()
    table = estimate_tune(rows, window=WINDOW).table
    assert [answer.status for answer in answers] == list(table["status"])
    np.testing.assert_allclose(np.array([answer.tune for answer in answers], float), table["tune"], atol=1e-7)


def test_a_trim_is_unstable_in_units_of_the_window():
    plain, strict = (
        LiveTracker(window=WINDOW, stability_unit=unit).update(frames_of(TURNS))
        for unit in ("tune", "window")
    )
    assert all(answer.stable == (answer.tune is not None) for answer in plain + strict[:30])
    assert not all(answer.stable for answer in strict[30:])
    assert strict[40].fast > strict[40].slow > 0


def test_noise_is_never_stable():
    noise = np.random.default_rng(0).standard_normal((5, 2048))
    assert not any(answer.stable for answer in LiveTracker().update(noise))


@pytest.mark.parametrize("turns", [256, 2048, 16384])
def test_the_default_step_follows_the_length_of_a_frame(turns):
    times = estimate_tune(TURNS, frame_turns=turns, method="bq").table["time"]
    assert np.diff(times) * 11245.55 == pytest.approx(turns * 1800 / 2048)


def test_state_of_another_version_is_dropped():
    tracker = LiveTracker(window=WINDOW).restore(b'{"version": 99}\nsomething else')
    assert tracker.update(frames_of(TURNS)[:5])[-1].tune == pytest.approx(0.279, abs=2e-3)


def test_bad_options_and_times_are_named():
    with pytest.raises(InputError, match="window: must be two fractional tunes"):
        LiveTracker(window=(0.3, 0.2))
    with pytest.raises(InputError, match="a time for each"):
        LiveTracker().update(frames_of(TURNS)[:3], times=[0.0, 0.16])


def test_empty_frames_decide_nothing_but_a_length_must_hold():
    tracker = LiveTracker()
    assert tracker.update(np.zeros(100))[0].status == "gap"
    tracker.update(frames_of(TURNS)[0])
    with pytest.raises(InputError, match="frames have 2048 numbers, and this one 100"):
        tracker.update(np.zeros(100))


@given(st.integers(0, 10_000), st.sampled_from([64, 65, 300, 2048]), st.sampled_from(["turns", "spectra"]))
def test_any_numbers_get_an_answer(seed, length, content):
    rng = np.random.default_rng(seed)
    low = rng.uniform(0, 0.45)
    options = {
        "window": (low, rng.uniform(low + 1e-4, 0.5)),
        "frev": 10 ** rng.uniform(2, 5),
        "content": content,
    }
    rows = np.cos(np.arange(length) * rng.uniform(0, 3.2, (30, 1)).round(seed % 2)) * 10.0 ** rng.uniform(
        -3, 3
    )
    rows += rng.standard_cauchy(rows.shape) * 10.0 ** rng.choice(
        [-30, -3, 0, 20], (30, 1), p=[0.2, 0.5, 0.25, 0.05]
    )
    rows[rng.integers(30, size=5), rng.integers(length, size=5)] = np.nan, np.inf, 0, 1e300, -1e38
    for answer in LiveTracker(**options, scale="power" if content == "spectra" else None).update(rows):
        assert (answer.status == "ok") == (answer.tune is not None)
        assert answer.tune is None or (
            options["window"][0] <= answer.tune <= options["window"][1] and answer.sigma > 0
        )


def test_repr_shows_the_window_the_frames_and_the_last_tune():
    tracker = LiveTracker(window=(0.26, 0.31))
    assert repr(tracker) == "<LiveTracker: tunes 0.26 to 0.31, no frames yet>"

    turns = np.arange(12 * 2048)
    positions = np.sin(2 * np.pi * 0.2823 * turns) + np.random.default_rng(0).normal(0, 0.01, len(turns))
    tracker.update(positions.reshape(12, 2048))
    assert repr(tracker) == "<LiveTracker: tunes 0.26 to 0.31, frames of 2048 turns, last tune 0.28230>"
