"""One study of the collider trains every model; MAD-X machines that it never saw then test them."""

import shutil
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

import betatron
from betatron.errors import InputError
from betatron.files.tfs import read_table
from betatron.optics.lattice.loading import load_rings
from betatron.optics.lattice.magnets import Magnets
from betatron.optics.lattice.recipe import BUILT_IN
from betatron.optics.learning.model import load_model
from betatron.optics.learning.predictor import Predictor
from betatron.optics.linear.twiss import nominal_optics, twiss
from betatron.optics.observations.measurement import Measurement
from tests.support.madx_machines import load_ensemble, madx_machines, simulate_measurement


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return betatron.run(
        "study.magnets", model=["collider"], samples=4000, out=tmp_path_factory.mktemp("study")
    )


@pytest.fixture(scope="module")
def models(study):
    return study.folder / "models"


@pytest.fixture(scope="module")
def rings():
    return load_rings("collider")


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """Machines, each with its two beams' measurements, which lack a tenth of the BPMs."""
    ensemble, rng, made = load_ensemble("collider"), np.random.default_rng(0), []
    for machine in islice(madx_machines(["collider"], ensemble, seed=77), 4):
        folder = tmp_path_factory.mktemp("machine")
        for beam, table in enumerate(machine.twiss):
            simulate_measurement(folder / str(beam), table, ensemble.model.measured, rng, missing=0.1)
        made.append((machine, [Measurement.load(folder / str(beam)) for beam in (0, 1)]))
    return made


def predicted_strengths(*arguments):
    return Predictor(*arguments).predict()[0][1]


def beating_left(machine, rings, strengths):
    """rms Δβ/β between the machine and the rings with these strengths."""
    left = [
        twiss(ring, k1l).beta[:, ring.bpms] / table[["BETX", "BETY"]].to_numpy()[ring.rows[ring.bpms]].T - 1
        for ring, k1l, table in zip(rings, strengths, machine.twiss, strict=False)
    ]
    return np.sqrt(np.mean(np.square(left)))


def test_the_study_reproduces_the_papers_findings(study):
    ours = {row["quantity"]: row["ours"][0] for row in study.summary["table"]}
    assert ours["Bias, Q2A+Q2B, %"] < 5 < ours["Bias, triplet magnet, %"] < ours["Bias, arc quadrupole, %"]
    assert ours["Bias, arc quadrupole, without noise, %"] < 0.7 * ours["Bias, arc quadrupole, %"]
    assert ours["β-beating rebuilt to, mean rms, %"] < ours["β-beating of the machines, mean rms, %"] / 5
    before, after = (ours[f"Phase error {when} the autoencoder, 10⁻³ × 2π"] for when in ("before", "after"))
    assert after < before / 2
    assert ours["β at the IPs rebuilt to, %"] < 1
    assert ours["A sextupole offset's β-beating that a quadrupole can't match, %"] < 20
    assert len((study.folder / "table.md").read_text("utf-8").splitlines()) == len(ours) + 2
    titles = {section.title for section in study.report.sections}
    assert {"Learning curve", "Dispersion noise", "Phase noise, with phases only"} <= titles


def test_every_fill_finds_the_beating_and_regression_does_best(models, rings, cases):
    def left(fill):
        found = [predicted_strengths(models / "phases", rings, measured, fill) for _, measured in cases]
        return np.mean([beating_left(case[0], rings, one) for case, one in zip(cases, found, strict=True)])

    nominal = np.mean([beating_left(machine, rings, [ring.k1l for ring in rings]) for machine, _ in cases])
    assert left("regression") < left(models / "autoencoder") < left("zero") < nominal / 2


@pytest.mark.parametrize("beams", [[0, 1], [1]])
def test_sigma_covers_the_true_errors(models, rings, cases, beams):
    chosen, pulls = [rings[beam] for beam in beams], []
    for machine, measured in cases:
        found = Predictor(models / "ridge", chosen, [measured[beam] for beam in beams])
        pulls.append((found.predict()[0][0] - machine.errors[Magnets.of(chosen).names]) / found.sigma())
    assert np.std(pulls) == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize("fill", ["regression", "zero", "autoencoder"])
def test_hiding_bpms_is_as_good_as_leaving_them_out(models, rings, cases, fill):
    # Without error bars, since a joined pair gets the larger of its two, where hiding adds them.
    measured = [replace(one, phases=[table.assign(ERROR=0.0) for table in one.phases]) for one in cases[2][1]]
    fill = models / fill if fill == "autoencoder" else fill
    hidden = [one.phases[0]["NAME"].tolist()[3::10] for one in measured]
    (whole, _), (blind, _) = Predictor(models / "ridge", rings, measured, fill).predict([(), hidden])
    shown = [one.without(names) for one, names in zip(measured, hidden, strict=True)]
    [(anew, _)] = Predictor(models / "ridge", rings, shown, fill).predict()
    assert np.std(blind - anew) < 0.02 * np.std(whole - anew)


def test_a_model_is_read_once_wherever_it_is(models, tmp_path):
    first = load_model(shutil.copytree(models / "ridge", tmp_path / "first"))
    again = load_model((tmp_path / "first").rename(tmp_path / "again"))
    assert again.function is first.function and again.lattice.is_dir()
    shutil.copyfile(models / "phases/regression.npz", tmp_path / "again/regression.npz")
    with pytest.raises(InputError, match="its weights don't belong"):
        load_model(tmp_path / "again")


def test_reversed_and_faulty_bpms_do_no_harm(models, rings, cases):
    machine, (first, second) = cases[0]
    phases = first.phases[0].copy()
    phases.loc[[10, 11], "PHASE"] += 0.5
    phases.loc[[30, 31], "PHASE"] += [0.1, -0.1]
    faulty = replace(first, phases=(phases, first.phases[1]))
    left = [
        beating_left(machine, rings, predicted_strengths(models / "ridge", rings, [one, second]))
        for one in (first, faulty)
    ]
    assert left[1] < 1.2 * left[0]


def test_other_optics_are_refused(models, rings, cases, tmp_path):
    shutil.copytree(BUILT_IN["collider"], tmp_path / "other")
    recipe = tmp_path / "other/lattice.toml"
    recipe.write_text(
        recipe.read_text().replace("energy = 450", 'energy = 450\nsettings = {"kq5.r1b1" = -0.02}')
    )
    other, measured = load_rings(tmp_path / "other")[0], cases[0][1][0]
    with pytest.raises(InputError, match="lattice given as the model: has other optics"):
        Predictor(models / "ridge", [other], [measured])
    phase, table = nominal_optics(other).phase[0], measured.phases[0]
    advance = phase[table["NAME2"].map(other.node_of)] - phase[table["NAME"].map(other.node_of)]
    analysed = replace(measured, phases=(table.assign(MODEL=advance % 1), measured.phases[1]))
    with pytest.raises(InputError, match=f"{measured.folder}: has other optics"):
        Predictor(models / "ridge", rings[:1], [analysed])


def test_unsuitable_models_are_refused(models, rings, cases):
    measured = cases[0][1]
    with pytest.raises(InputError, match="predicts beta, not magnet errors"):
        Predictor(models / "beta", rings, measured)
    with pytest.raises(InputError, match="beam 2, which wasn't measured"):
        Predictor(models / "ridge", rings[:1], measured[:1], "zero")
    with pytest.raises(InputError, match="not an autoencoder"):
        Predictor(models / "phases", rings, measured, models / "beta")


def test_a_pickle_in_a_model_is_not_loaded(models, rings, cases, tmp_path):
    shutil.copytree(models / "ridge", tmp_path / "model")
    np.savez(tmp_path / "model/regression.npz", weights=np.array([{}], object))
    with pytest.raises(InputError, match=r"regression\.npz.*allow_pickle=False"):
        Predictor(tmp_path / "model", rings, cases[0][1])


def test_beta_is_rebuilt_from_a_measurements_phases(models, rings, cases):
    machine, measured = cases[1]
    folders = [str(one.folder) for one in measured]
    table = betatron.run("rebuild", method=str(models / "beta"), measurement=folders).table("rebuilt.tfs")
    rows = table[(table["BEAM"] == 2) & (table["KIND"] == "beta_y")]
    true = machine.twiss[1].set_index("NAME")["BETY"][rows["NAME"]].to_numpy()
    assert len(rows) == 4 and (np.abs(rows["VALUE"] - true) < 4 * rows["SIGMA"]).all()
    assert (rows["SIGMA"] < 0.015 * true).all()


def test_a_model_trained_on_a_server_is_applied_and_scored_by_name(client, cases, tmp_path):
    def run(kind, name=None, **params):
        return client.wait(client.submit(kind, name, **params).id)

    run("simulate.optics", "collider-machines", model=["collider"], samples=3000)
    trained = run("train.ridge", "collider-ridge", dataset="collider-machines", features="phases").summary
    assert (trained["training_samples"], trained["features"], trained["dataset"]["samples"]) == (
        2400,
        336,
        3000,
    )
    scored = run("evaluate.optics", method="collider-ridge", dataset="collider-machines").summary
    assert scored["samples"] == 600 and scored["scores"][0]["r2"] == pytest.approx(trained["scores"][0]["r2"])
    machine, measured = cases[0]
    job = run(
        "magnets", model=["collider"], measurement=[str(m.folder) for m in measured], method="collider-ridge"
    )
    client.download(job.id, tmp_path)
    table = read_table(tmp_path / "magnets.tfs").rows
    pulls = (table["ERROR"] - machine.errors[table["NAME"]].to_numpy()) / table["SIGMA"]
    assert pulls.std() == pytest.approx(1, abs=0.2) and table["ERROR"].std() > 3e-4
