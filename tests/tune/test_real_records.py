"""The public LHC records. None has a true tune, so the expected values are the peaks in their spectra."""

import h5py
import numpy as np
import pytest

from betatron import estimate_tune
from tests.support.recordings import BIN, answered, with_comb

PLANES = [("hor", (0.26, 0.30), 0.270, 0.27999), ("ver", (0.30, 0.33), 0.322, 0.31000)]


@pytest.mark.parametrize(("plane", "window", "driven", "free"), PLANES)
def test_doros_is_driven_and_then_free(reference_data, plane, window, driven, free):
    record, channel = reference_data / "tune/doros_2024-09-29.h5", f"1L1.B1_DOROS/{plane}Osc"
    for chosen in (window, None):
        tunes = estimate_tune(record, channel=channel, window=chosen).table["tune"]
        assert tunes[1:4].median() == pytest.approx(driven, abs=5e-5)
        assert (np.abs(tunes[8:] - free) < 1e-4).mean() > 0.85


@pytest.mark.parametrize(("plane", "window", "driven", "free"), PLANES)
def test_a_comb_above_the_doros_line_does_not_move_it(reference_data, plane, window, driven, free):
    with h5py.File(reference_data / "tune/doros_2024-09-29.h5") as file:
        turns = file[f"LHC.BPM.1L1.B1_DOROS/{plane}OscillationData"][()].astype(float)
    for record in (turns, turns[10_000:]):
        tunes = estimate_tune(with_comb(record, window, 10, seed=1), window=window).table["tune"]
        assert tunes[-10:].notna().mean() >= 0.8
        assert np.abs(tunes[-10:] - free).max() < BIN / 2


@pytest.mark.parametrize("plane", ["hor", "ver"])
@pytest.mark.parametrize("window", [(0.26, 0.30), (0.29, 0.34), (0.15, 0.20)])
def test_interference_at_whole_kilohertz_is_no_tune(reference_data, plane, window):
    record = reference_data / "tune/doros_2024-08-20.h5"
    assert answered(estimate_tune(record, channel=f"1L1.B1_DOROS/{plane}Osc", window=window).table) < 0.1


@pytest.mark.parametrize("bpm", ["1L1.B1", "1R1.B2", "1R8.B2"])
@pytest.mark.parametrize("signal", ["horOsc", "verOsc", "horPos", "verPos"])
def test_vibrations_and_humps_of_the_floor_are_no_tune(reference_data, bpm, signal):
    result = estimate_tune(reference_data / "tune/doros_2024-08-20.h5", channel=f"{bpm}_DOROS/{signal}")
    assert result.summary.frames_ok <= 1


@pytest.mark.parametrize("window", [(0.2, 0.4), (0.19, 0.24), (0.1, 0.16)])
def test_the_humps_that_pulses_make_are_no_tune(reference_data, window):
    record = reference_data / "tune/doros_2024-08-20.h5"
    assert estimate_tune(record, channel="1R8.B2_DOROS/verOsc", window=window).summary.frames_ok == 0


def test_the_damper_peak_moves(reference_data):
    result = estimate_tune(reference_data / "tune/damper_spectra_2012.csv")
    tunes = result.table["tune"]
    assert [tunes[0], tunes.min(), tunes[46]] == pytest.approx([0.313, 0.309, 0.323], abs=1.2e-3)
    assert result.summary.frames_ok >= 45


def test_the_injection_kick_lies_between_its_two_peaks(reference_data):
    assert 0.263 < estimate_tune(reference_data / "tune/bbq_injection_turns.dat").summary.last_tune < 0.269


def test_a_comb_does_not_move_the_injection_kick_to_another_peak(reference_data):
    turns, window = (
        np.loadtxt(reference_data / "tune/bbq_injection_turns.dat", skiprows=1)[:, 1],
        (0.24, 0.29),
    )
    clean, combed = (
        estimate_tune(one, window=window).summary.last_tune
        for one in (turns, with_comb(turns, window, 10, 1))
    )
    assert combed == pytest.approx(clean, abs=BIN)
    assert 0.263 < clean < 0.269
