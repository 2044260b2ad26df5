import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from betatron.reports import band, heatmap


@given(st.lists(st.booleans(), max_size=30))
def test_a_band_outlines_each_run_of_known_values(known):
    x = np.arange(len(known), dtype=float)
    trace = band("tune", x, np.where(known, 10 * x, np.nan), 1.0)
    expected, run = [], []
    for at, is_known in enumerate([*known, False]):
        if is_known:
            run.append(at)
        elif run:
            expected += (
                [(i, 10 * i + 1) for i in run] + [(i, 10 * i - 1) for i in run[::-1]] + [(np.nan,) * 2]
            )
            run = []
    np.testing.assert_array_equal(np.column_stack([trace["x"], trace["y"]]), np.reshape(expected, (-1, 2)))


def test_a_long_spectrogram_is_averaged_down_and_its_line_stays_in_place():
    times, tunes = 0.16 * np.arange(10_001), np.linspace(0, 0.5, 1025)
    power = np.random.default_rng(0).exponential(size=(len(times), len(tunes))).astype(np.float32)
    power[5000:, 600] *= 1000
    trace = heatmap(times, tunes, power)
    assert trace["z"].shape == (len(trace["y"]), len(trace["x"]))
    assert trace["z"].nbytes <= 600_000
    assert max(np.ptp(np.diff(trace[axis])) for axis in "xy") < 1e-9
    row = trace["z"].mean(axis=1).argmax()
    assert abs(trace["y"][row] - tunes[600]) < 1e-3
    assert abs(trace["x"][(trace["z"][row] > 200).argmax()] - times[5000]) < 1.5


def test_the_colour_bar_reads_in_decibels():
    decibels = np.linspace(-20, 40, 6000).reshape(60, 100)
    trace = heatmap(np.arange(60), np.arange(100), 10 ** (decibels / 10))
    bar = trace["colorbar"]
    for level, text in zip(bar["tickvals"], bar["ticktext"], strict=True):
        assert abs(decibels.T[trace["z"] == round(level)].mean() - float(text)) < 0.3


def test_gaps_and_silence_are_drawn_dark():
    power = np.ones((4, 3))
    power[1], power[2], power[3] = np.nan, 0, 100
    assert heatmap(np.arange(4), np.arange(3), power)["z"][0].tolist() == [0, 0, 0, 255]
    assert not heatmap([0], [0, 1], np.zeros((1, 2)))["z"].any()
