import numpy as np
import pytest

from betatron import InputError, estimate_tune
from betatron.tune import methods
from betatron.tune.baselines import baseline_tunes
from betatron.tune.beam import Beam
from betatron.tune.frames.recording import read_spectra
from betatron.tune.options import BASELINES, TuneOptions
from betatron.tune.scenarios import WINDOW
from tests.support.recordings import frames_of, length_of

TURNS = Beam(dropouts=((0.5, 0.53),)).simulate(length_of(200), 2)


@pytest.mark.parametrize("method", BASELINES)
def test_a_baseline_run_in_pieces_equals_one_run_whole(method, monkeypatch):
    monkeypatch.setattr(methods, "BATCH_FRAMES", 50)
    table = estimate_tune(TURNS, window=WINDOW, method=method).table
    whole = baseline_tunes(method, read_spectra(TURNS, TuneOptions(window=WINDOW)))
    np.testing.assert_allclose(table["tune"], whole, atol=1e-8)
    assert set(table["status"][np.isnan(whole)]) == {"gap"}


@pytest.mark.parametrize("missing", [np.s_[-1], np.s_[:, 700]], ids=["last row", "a bin"])
def test_both_halves_of_an_fft_are_recognised_with_values_missing(missing):
    spectra = np.abs(np.fft.fft(frames_of(TURNS)[:20] * np.hanning(2048)))
    spectra[missing] = np.nan
    summary = estimate_tune(spectra, scale="amplitude").summary
    assert summary.median_tune == pytest.approx(0.2822, abs=1e-3)


def test_one_channel_written_over_two_leaves_no_second_table(tmp_path):
    planes = np.column_stack([TURNS[:9000], TURNS[9000:18000]])
    estimate_tune(planes, channel=["0", "1"]).write(tmp_path)
    assert (tmp_path / "tune2.csv").exists()
    estimate_tune(planes, channel="0").write(tmp_path)
    assert [path.name for path in tmp_path.glob("*.csv")] == ["tune.csv"]


def test_a_function_can_be_the_method():
    def middle(spectra, window):
        return np.full(len(spectra.times), np.mean(window))

    summary = estimate_tune(TURNS, window=(0.2, 0.3), method=middle).summary
    assert (summary.method, summary.median_tune) == ("middle", 0.25)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": (0.45, 0.55)}, "window: must lie on one side of 0.5"),
        ({"method": "best"}, "no method 'best'; choose from auto, tracker, harmonics, bq"),
        ({"method": "bq", "smooth": True}, "only the tracker can smooth"),
        ({"second_window": (0.1, 0.2)}, "needs a second channel"),
        ({"channel": "nothing"}, "no channels match 'nothing'; it has: 0"),
        ({"timezone": "Geneva"}, "timezone: must be a time zone"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(InputError, match=message):
        estimate_tune(TURNS, **options)
