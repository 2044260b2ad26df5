import shutil
import subprocess
import sys

import numpy as np
import pytest

import betatron
from betatron.errors import InputError
from betatron.tune.frames.spectra import Spectra
from betatron.tune.learning.model import TuneModel


def resonance(tune, turns=2048, frames=4):
    tunes = np.arange(turns // 2) / turns
    power = np.tile(1 / (1 + ((tunes - tune) / 2.5e-3) ** 2), (frames, 1))
    return Spectra(power, tunes, 0.16 * np.arange(frames), 11245.55, 50.0)


def test_a_model_records_where_it_came_from(ml1):
    manifest = TuneModel.load(ml1).manifest
    assert (manifest.label, manifest.scale, manifest.parameters) == ("ML#1", "linear", 62_441)
    assert manifest.lineage[0].settings["samples"] == 50_000
    assert manifest.scores["validation_rms"] < 1.5
    assert [trace["name"] for trace in ml1.report.sections[0].traces] == [
        *("training", "validation"),
        *("BQ", "GP70", "WMA30"),
    ]


def test_the_papers_recipe_learns_too_and_repeats_exactly(spectra):
    first, again = (
        betatron.run("train.network", dataset=spectra, recipe="paper", architecture="ml0", batches=1000)
        for _ in range(2)
    )
    assert first.summary["scores"] == again.summary["scores"]
    assert first.summary["scores"]["validation_rms"] < 10  # Guessing the middle gives 29.


@pytest.mark.parametrize(
    ("tune", "window", "turns"),
    [
        (0.2831, (0.26, 0.30), 2048),
        (0.2831, (0.28, 0.29), 2048),
        (0.4100, (0.05, 0.48), 2048),
        (0.0300, (0.00, 0.04), 2048),
        (0.2831, (0.26, 0.30), 8192),
        (0.2831, (0.26, 0.30), 1000),
    ],
)
def test_any_window_and_bin_width_give_the_tune(ml1, tune, window, turns):
    np.testing.assert_allclose(TuneModel.load(ml1).tunes(resonance(tune, turns), window), tune, atol=3 / 2048)


def test_no_tune_is_given_for_an_empty_frame_or_outside_the_window(ml1):
    model, spectra = TuneModel.load(ml1), resonance(0.28)
    spectra.power[1], spectra.power[2] = 0, np.nan
    assert np.isnan(model.tunes(spectra, (0.26, 0.30))).tolist() == [False, True, True, False]
    assert np.isnan(model.tunes(spectra, (0.285, 0.295))).all()


def test_a_model_is_parsed_again_only_if_its_files_differ(ml1, tmp_path):
    model = TuneModel.load(ml1)
    assert TuneModel.load(shutil.copytree(ml1, tmp_path / "copy")).network is model.network
    model.manifest.model_copy(update={"label": "Other"}).write(tmp_path / "copy")
    assert TuneModel.load(tmp_path / "copy").manifest.label == "Other"


def test_the_report_warns_of_a_model_that_is_useless_on_its_recording(ml1, spectra, fills):
    untrained = betatron.run(
        "train.network", dataset=spectra, batches=1, recording=fills.folder / "fill0.npy"
    )
    assert "far from WMA30" in untrained.report.warnings[0]
    assert not ml1.report.warnings


def test_a_folder_that_is_no_model_is_refused(spectra):
    with pytest.raises(InputError, match="not a betatron tune-model, but spectra-dataset"):
        TuneModel.load(spectra)


def test_tune_runs_a_model_without_tensorflow(ml1, fills):
    script = (
        "import sys, betatron;"
        "result = betatron.run('tune', file=sys.argv[1], method=sys.argv[2], window=(0.2595, 0.3083));"
        "print(result.summary['median_tune'], {'tensorflow', 'keras'} & set(sys.modules))"
    )
    line = [sys.executable, "-c", script, fills.folder / "fill0.npy", ml1.folder]
    tune, loaded = subprocess.run(line, capture_output=True, text=True, check=True).stdout.split(maxsplit=1)
    assert float(tune) == pytest.approx(fills.table("fill0.csv")["tune"].median(), abs=4 / 2048)
    assert loaded.strip() == "set()"
