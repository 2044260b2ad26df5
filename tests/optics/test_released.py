"""What release 0.1.0 stored still opens. `released/` holds its files, less each `report.html`.

They are of a ring of four cells, `lattice/ring.madx`, with a simulated `measurement`.
"""

from pathlib import Path

import numpy as np
import pytest

import betatron
from betatron.optics.lattice.loading import load_rings
from betatron.optics.lattice.madx import tables
from betatron.optics.learning.model import load_model
from betatron.optics.output.summary import MagnetsSummary
from betatron.optics.simulation.dataset import Dataset

RELEASED = Path(__file__).with_name("released")


def test_lattices_open_without_madx(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(tables, "load_beam", None)
    [with_madx], [only_tables] = (load_rings(RELEASED / name) for name in ("lattice", "dataset/lattice"))
    assert len(with_madx.bpms) == 12
    np.testing.assert_array_equal(with_madx.k1l, only_tables.k1l)


def test_a_seed_gives_the_same_dataset(tmp_path):
    stored = Dataset(RELEASED / "dataset")
    betatron.run("simulate.optics", tmp_path, model=stored.folder / "lattice", samples=len(stored), seed=1)
    for part in (Dataset.measured, Dataset.errors):
        then, now = (part(one, range(len(stored))) for one in (stored, Dataset(tmp_path)))
        np.testing.assert_allclose(now, then, atol=1e-7)


def test_a_ridge_keeps_its_score_and_its_answer():
    scored = betatron.run("evaluate.optics", method=RELEASED / "ridge", dataset=RELEASED / "dataset").summary
    assert scored["scores"][0]["r2"] == pytest.approx(load_model(RELEASED / "ridge").manifest.scores[0].r2)
    now = betatron.find_magnet_errors(
        RELEASED / "lattice", RELEASED / "measurement", method=RELEASED / "ridge"
    )
    then = betatron.Result(RELEASED / "errors").table()
    np.testing.assert_allclose(now.table[["ERROR", "SIGMA"]], then[["ERROR", "SIGMA"]], atol=1e-6)


def test_an_autoencoder_keeps_its_answer():
    now = betatron.run("rebuild", method=RELEASED / "autoencoder", measurement=RELEASED / "measurement")
    then = betatron.Result(RELEASED / "rebuilt")
    assert now.summary == then.summary
    np.testing.assert_allclose(now.table()["VALUE"], then.table()["VALUE"], atol=1e-7)


def test_a_result_opens():
    result = betatron.Result(RELEASED / "errors")
    assert MagnetsSummary.model_validate(result.summary).magnets == len(result.table()) == 8
    assert result.report.title == "Magnet errors"
    assert len(result.table("beam1/twiss.tfs")) == 12
