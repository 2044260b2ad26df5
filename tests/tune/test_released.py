"""What release 0.1.0 stored opens whole. The files are its own output, without the reports."""

import json
from pathlib import Path

import numpy as np
import pytest

import betatron
from betatron.papers.tune_networks.datasets import read_dataset
from betatron.papers.tune_networks.truth import read_truth
from betatron.tune.beam import Beam
from betatron.tune.learning.manifests import BeamManifest, ComparisonSummary, NetworkManifest, SpectraManifest
from betatron.tune.learning.model import TuneModel
from betatron.tune.live import LiveTracker
from betatron.tune.output.summary import TuneSummary

RELEASED = Path(__file__).with_name("released") / "0.1.0"


@pytest.mark.parametrize(
    ("folder", "schema"),
    [
        ("spectra", SpectraManifest),
        ("fills", BeamManifest),
        ("model", NetworkManifest),
        ("tune", TuneSummary),
        ("comparison", ComparisonSummary),
    ],
)
def test_a_summary_keeps_every_field(folder, schema):
    stored = json.loads((RELEASED / folder / "summary.json").read_text())
    assert schema.model_validate(stored).model_dump(mode="json", exclude_unset=True) == stored


def test_a_model_gives_the_same_answers_on_a_dataset():
    peaks = TuneModel.load(RELEASED / "model").peaks(read_dataset(RELEASED / "spectra")[1].windows[:3])
    np.testing.assert_allclose(peaks, [72.033, 43.785, 30.504], atol=0.01)


def test_a_seed_gives_the_same_spectra(tmp_path):
    again = read_dataset(betatron.run("simulate.spectra", tmp_path, samples=100, seed=3).folder)[1]
    stored = read_dataset(RELEASED / "spectra")[1]
    np.testing.assert_allclose(again.peaks, stored.peaks)
    np.testing.assert_allclose(again.windows, stored.windows, atol=1e-3)


def test_a_fill_gives_its_stored_result_and_its_truth():
    stored = betatron.Result(RELEASED / "tune").table()
    table = betatron.estimate_tune(RELEASED / "fills/fill0.npy", window=(0.26, 0.31)).table
    assert list(table) == [*stored, "raw_tune", "raw_sigma"]
    assert table["tune"][0] == pytest.approx(stored["tune"][0], abs=stored["sigma"][0])
    assert read_truth(RELEASED / "fills/fill0.csv", table["time"].to_numpy()).tolist() == [0.2822]


def test_a_stream_keeps_its_stability_and_locks_again():
    stored = (RELEASED / "stream.bin").read_bytes()
    tracker = LiveTracker(window=(0.2, 0.4), mains=0, step_turns=256).restore(stored)
    before, after = (json.loads(state.partition(b"\n")[0]) for state in (stored, tracker.to_bytes()))
    assert after == before
    frames = Beam(tune=0.31, comb=0, damping=6e-3).simulate(256 * 40, 1).reshape(40, 256)
    assert tracker.update(frames[30:])[-1].tune == pytest.approx(0.31, abs=3e-3)
