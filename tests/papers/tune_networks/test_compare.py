import re
import shutil

import numpy as np
import pytest

import betatron
from betatron.errors import InputError
from betatron.papers.tune_networks.truth import read_truth

TIMES = np.array([0.1, 0.3, 0.5])


def scores(result):
    return {score["method"]: score for score in result.summary["scores"]}


def test_on_the_simulator_the_true_model_wins(ml1, tmp_path):
    model = shutil.copytree(ml1, tmp_path / "ramps")
    result = betatron.run("evaluate.tune", model=[model, model], samples=1000)
    found = scores(result)
    name = list(found)[4]
    assert re.fullmatch(r"ML#1 \(ramps, [0-9a-f]{4}\)", name)
    assert list(found) == ["BQ", "WMA15", "WMA30", "GP70", name, f"{name} (2)", "Least squares"]
    assert min(found, key=lambda method: found[method]["rms"]) == "Least squares"
    assert all(score["rms"] < 1.5 and abs(score["bias"]) < 0.3 for score in found.values())
    assert [section.title for section in result.report.sections] == ["Scores", "Errors", "Errors"]


def test_on_recordings_errors_and_stability_are_scored(ml1, fills):
    files = {
        name: [fills.folder / f"fill{number}.{ending}" for number in range(2)]
        for name, ending in (("recording", "npy"), ("truth", "csv"))
    }
    result = betatron.run("evaluate.tune", model=ml1, **files)
    found = scores(result)
    assert result.summary["spectra"] == 600
    assert result.report.title == "Tune estimators compared on fill0.npy, fill1.npy"
    assert 0.5 < found["WMA30"]["rms"] < found["BQ"]["rms"] < 5
    assert found["True tune"]["feedback_off"] < found["BQ"]["feedback_off"]
    assert {section.title for section in result.report.sections} >= {"Spectrogram", "Stability"}

    unlabelled = scores(betatron.run("evaluate.tune", recording=files["recording"], stability_unit="tune"))[
        "BQ"
    ]
    assert (unlabelled["rms"], unlabelled["feedback_off"]) == (None, 0)
    assert unlabelled["fast"] == pytest.approx(found["BQ"]["fast"] * 100 / 2048)


def test_each_recording_needs_its_own_truth(fills):
    with pytest.raises(InputError, match="one truth for each recording"):
        betatron.run("evaluate.tune", truth=fills.folder / "fill0.csv")


@pytest.mark.parametrize(
    "text",
    [
        "time,tune\n0.1,0.28\n0.5,0.30\n",
        "\ufeffTime;Tune\r\n\r\n0.5;0.30\r\n;\r\n0.1;0.28\r\n",
        "Fill 9000\n\ntime;tune\ns;-\n0,1;0,28\n0,5;0,30\n",
        "frame\ttime\ttune\n0\t0.1\t0.28\n1\t0.5\t0.30\n",
    ],
)
def test_a_truth_table_is_read_however_it_was_saved(text, tmp_path):
    (tmp_path / "truth.csv").write_text(text)
    np.testing.assert_allclose(read_truth(tmp_path / "truth.csv", TIMES), [0.28, 0.29, 0.30])


def test_the_truth_is_not_extended_past_its_table(tmp_path):
    (tmp_path / "truth.csv").write_text("time,tune\n0.1,0.28\n0.3,0.29\n")
    np.testing.assert_allclose(read_truth(tmp_path / "truth.csv", TIMES), [0.28, 0.29, np.nan])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("time,q\n0.1,0.28\n", "tune"),
        ("time,tune\n1.7e9,0.28\n", "none of its times"),
        ("time,tune\n0.1,62.28\n", "fractional"),
    ],
)
def test_a_truth_table_that_cannot_be_right_is_refused(text, cause, tmp_path):
    (tmp_path / "truth.csv").write_text(text)
    with pytest.raises(InputError, match=rf"truth\.csv: .*{cause}"):
        read_truth(tmp_path / "truth.csv", TIMES)
