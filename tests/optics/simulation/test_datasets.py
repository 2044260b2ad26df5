import json

import numpy as np
import pytest

import betatron
from betatron.errors import InputError
from betatron.files.tfs import write_table
from betatron.jobs import local
from betatron.optics.lattice.loading import load_rings
from betatron.optics.simulation.dataset import Dataset
from betatron.optics.simulation.manifest import SHARD_SIZES
from tests.support.lattices import SMALL_RING

SAMPLES = SHARD_SIZES["fast"] + 50


def simulate(out, model, samples=SAMPLES, **options):
    betatron.run("simulate.optics", model=[str(model)], samples=samples, out=out, **options)
    return Dataset(out)


def shards(dataset):
    return {path.name: path.read_bytes() for path in (dataset.folder / "shards").iterdir()}


@pytest.fixture(scope="module")
def ring(tmp_path_factory):
    path = tmp_path_factory.mktemp("ring") / "ring.madx"
    path.write_text(SMALL_RING)
    return path


@pytest.fixture(scope="module")
def table(ring):
    write_table(ring.with_name("twiss.tfs"), load_rings(ring)[0].elements)
    return ring.with_name("twiss.tfs")


@pytest.fixture(scope="module")
def dataset(ring):
    return simulate(ring.with_name("dataset"), ring, seed=3)


def test_the_gap_to_madx_is_recorded(dataset):
    (gap,) = dataset.manifest.madx_gaps
    assert 0 < gap.phase < 1e-7 and 0 < gap.beta < 1e-6 and gap.machines == 2


def test_bpms_that_share_a_name_are_told_apart(dataset):
    assert dataset.features[["NAME", "NAME2"]].iloc[1].tolist() == ["BPM[2]", "BPM[3]"]


def test_rows_read_across_shards(dataset):
    whole, rows = dataset.measured(range(SAMPLES)), range(SAMPLES - 60, SAMPLES - 40)
    assert np.array_equal(dataset.measured(rows, np.array([1, 5])), whole[rows][:, [1, 5]])
    assert len(np.unique(dataset.errors(range(SAMPLES)), axis=0)) == SAMPLES
    noise = whole - dataset.optics(range(SAMPLES))
    assert noise.std(axis=0) == pytest.approx(dataset.features["NOISE"], rel=0.08)
    quiet = dataset.measured(rows, noise={"dispersion": 0}) - dataset.optics(rows)
    assert np.array_equal(quiet.any(axis=0), dataset.features["KIND"] != "dispersion")


def test_the_seed_alone_decides_the_samples(table, tmp_path, monkeypatch):
    first, other = simulate(tmp_path / "a", table), simulate(tmp_path / "b", table, seed=1)
    monkeypatch.setattr(local, "usable_cores", lambda: 1)
    assert shards(simulate(tmp_path / "c", table)) == shards(first) != shards(other)
    assert "Not checked against MAD-X" in first.manifest.notes[-1]


def test_workers_make_the_same_dataset_from_a_registered_lattice(dataset, ring, client, tmp_path):
    client.wait(client.submit("register.lattice", "small-ring", model=[str(ring)]).id)
    job = client.wait(client.submit("simulate.optics", model=["small-ring"], samples=SAMPLES, seed=3).id)
    client.download(job.id, tmp_path)
    assert shards(Dataset(tmp_path)) == shards(dataset)


def test_both_engines_make_the_same_samples(dataset, ring, tmp_path):
    madx, rows = simulate(tmp_path, ring, samples=5, seed=3, engine="madx"), range(5)
    assert madx.manifest.engine == "madx" and madx.features.equals(dataset.features)
    assert madx.errors(rows) == pytest.approx(dataset.errors(rows), abs=1e-9)
    assert madx.optics(rows) == pytest.approx(dataset.optics(rows), abs=1e-6)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('[[effects]]\nkind = "dx"\npattern = "QF"\nrms = 1e-3', "the dx of QF"),
        ('[[effects]]\nkind = "roll"\npattern = "QD"\nrms = 3e-2', "the roll of QD"),
        ("[knobs]\non_bump = 1", "the knob on_bump"),
    ],
)
def test_what_the_kernel_leaves_out_is_refused_by_it_and_done_by_madx(dataset, tmp_path, text, named):
    (tmp_path / "errors.toml").write_text(text)
    bump = "on_bump = 0; kick: hkicker, kick := 1e-3 * on_bump; ring: line=(kick, 8*cell);"
    (tmp_path / "ring.madx").write_text(SMALL_RING.replace("ring: line=(8*cell);", bump))
    options = {"samples": 3, "seed": 3, "errors": str(tmp_path / "errors.toml")}
    with pytest.raises(InputError, match=f"can't simulate {named}: use --engine madx"):
        simulate(tmp_path / "fast", tmp_path / "ring.madx", **options)
    madx, rows = simulate(tmp_path / "madx", tmp_path / "ring.madx", engine="madx", **options), range(3)
    assert madx.errors(rows)[:, :-2] == pytest.approx(dataset.errors(rows)[:, :-2])
    assert np.abs(madx.optics(rows) - dataset.optics(rows)).max() > 1e-4
    tune_shifts = madx.optics(rows)[:, madx.features["KIND"] == "phase_x"].sum(axis=1)
    assert tune_shifts == pytest.approx(0, abs=2e-5)


def test_madx_refuses_tables_and_unknown_knobs(ring, table, tmp_path):
    with pytest.raises(InputError, match="not twiss tables"):
        simulate(tmp_path / "out", table, 2, engine="madx")
    (tmp_path / "errors.toml").write_text("[knobs]\non_nothing = 1")
    with pytest.raises(InputError, match="no knob on_nothing"):
        simulate(tmp_path / "out", ring, 2, engine="madx", errors=str(tmp_path / "errors.toml"))


def test_a_damaged_or_newer_dataset_is_refused(table, tmp_path):
    dataset = simulate(tmp_path, table, 20)
    shard = next((tmp_path / "shards").glob("*optics*"))
    shard.write_bytes(shard.read_bytes()[:500])
    with pytest.raises(InputError, match=shard.name):
        dataset.optics(range(20))
    (tmp_path / "summary.json").write_text(json.dumps(dataset.manifest.model_dump() | {"version": 2}))
    with pytest.raises(InputError, match="newer betatron"):
        len(Dataset(tmp_path))
