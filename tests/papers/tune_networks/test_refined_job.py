from dataclasses import replace

import numpy as np
import psutil
import pytest

import betatron
from betatron.cli.stack import configure
from betatron.errors import InputError
from betatron.papers.tune_networks.datasets import read_dataset
from betatron.papers.tune_networks.options import RecordingOptions
from betatron.papers.tune_networks.recordings import random_windows, read_recording
from betatron.tune.scenarios import SCENARIOS, WINDOW
from tests.support.servers import wait_for

HANDFUL = {"refiners": 4, "starts": 1, "start_steps": 5, "steps": 10, "samples": 2000, "batches": 300}


@pytest.fixture(scope="module")
def refined(fills):
    return betatron.run("train.refined", recording=fills.folder / "fill0.npy", keep_dataset=True, **HANDFUL)


def test_the_job_makes_a_model_that_reads_another_fill(refined, fills):
    summary = refined.summary
    assert (summary["label"], summary["scale"], summary["ensemble"]["kept"]) == ("ML-Refined", "db", 4)
    assert summary["ensemble"]["difference_same_start"] > 1e-3
    assert [(source["role"], source["name"]) for source in summary["lineage"]] == [("recording", "fill0.npy")]
    assert len(read_dataset(refined.folder / "dataset")[1]) == 2000
    assert refined.report.title == "ML-Refined trained on fill0.npy"
    titles = {section.title for section in refined.report.sections}
    assert titles == {"Loss", "Refined spectra", "SimGAN losses", "Screening", "Refiners"}
    unseen = {"recording": fills.folder / "fill1.npy", "truth": fills.folder / "fill1.csv"}
    scores = betatron.run("evaluate.tune", model=refined, **unseen).summary["scores"]
    assert next(score["answered"] for score in scores if score["method"].startswith("ML-Refined (")) > 0.9
    assert summary["scores"]["validation_rms"] < 15  # Guessing the middle gives 29.


def test_a_model_in_db_is_not_scored_on_the_linear_simulator(refined):
    with pytest.raises(InputError, match="trained on spectra in dB"):
        betatron.run("evaluate.tune", model=refined)


def test_independent_starts_share_nothing(fills):
    options = HANDFUL | {"refiners": 2, "starts": 0, "start_steps": 1, "steps": 1, "batches": 1}
    result = betatron.run("train.refined", recording=fills.folder / "fill0.npy", **options)
    assert result.summary["ensemble"]["difference_same_start"] is None
    assert result.summary["ensemble"]["difference_other_start"] > 1e-3
    assert result.files == ["network.npz", "report.html", "report.json", "summary.json"]


def test_a_killed_worker_redoes_no_finished_refiner_and_changes_no_result(refined, fills, tmp_path):
    stack = configure(tmp_path, port=0)
    del stack.commands["inference"], stack.commands["evaluation"]
    with stack.running(), betatron.Client(stack.url, stack.key) as client:
        job = client.submit("train.refined", recording=fills.folder / "fill0.npy", **HANDFUL)

        def refiners():
            steps = client.connection.items(f"jobs/{job.id}/steps")
            return [step for step in steps if step["stage"] == "refiners"]

        finished = wait_for(lambda: [step for step in refiners() if step["state"] == "done"], seconds=900)
        for process in psutil.Process(stack.processes["training"].pid).children():
            process.kill()
        summary = client.wait(job.id).summary
        assert all(step in refiners() for step in finished)
    assert summary["scores"] == pytest.approx(refined.summary["scores"], rel=0.02)
    for key in ("kept", "change", "difference_same_start"):
        assert summary["ensemble"][key] == pytest.approx(refined.summary["ensemble"][key], rel=0.02)


def test_real_windows_hold_the_peak_at_every_position():
    beam = replace(SCENARIOS["steady"], damping=1e-3)
    spectra = read_recording(beam.simulate(200_000, 0), RecordingOptions())
    first_tunes = random_windows(spectra, WINDOW, 2000, np.random.default_rng(0))[1]
    counts = np.histogram((0.2822 - first_tunes) * 2048, np.linspace(0, 99, 6))[0]
    assert counts.sum() > 1950
    assert counts.min() > 320


@pytest.mark.parametrize(
    ("scenario", "frames", "cause"),
    [
        ("noise", 200, "no lasting peak"),
        ("interference", 200, "no lasting peak"),
        ("steady", 5, "only 5 frames"),
    ],
)
def test_a_recording_with_nothing_to_learn_is_refused_before_any_training(scenario, frames, cause):
    recording = betatron.run("simulate.beam", scenario=scenario, frames=frames)
    with pytest.raises(InputError, match=rf"fill0\.npy: .*{cause}"):
        betatron.run("train.refined", recording=recording.folder / "fill0.npy", **HANDFUL)
