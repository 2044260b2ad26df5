"""From files to results and to the fit, as users call it."""

import shutil

import numpy as np
import pytest
import tfs
import turn_by_turn

import betatron
from betatron.arrays import robust_rms, wrap
from betatron.examples import BAD_MAGNET, DEAD_BPM, LATE_BPM, REVERSED_BPM, SPIKY_BPM


@pytest.mark.parametrize(
    ("beam", "faulty"), [(1, {LATE_BPM: True, DEAD_BPM: False, SPIKY_BPM: True}), (2, {REVERSED_BPM: True})]
)
def test_the_examples_kicks_give_madxs_phases_and_beta(example, tmp_path, beam, faulty):
    result = betatron.run("kicks", tmp_path, file=example / f"kicks_b{beam}", model="collider")
    assert result.table().columns[:6].tolist() == ["FILE", "BUNCH", "Q1", "ERRQ1", "Q2", "ERRQ2"]
    assert result.table()["FILE"].tolist() == ["kick1.sdds", "kick2.sdds", "kick3.sdds"]
    assert {one["name"]: one["repaired"] for one in result.summary["faulty_bpms"]} == faulty
    truth = tfs.read(example / f"true_optics_b{beam}.tfs", index="NAME")
    for letter in "XY":
        table, phase = tfs.read(tmp_path / f"phase_{letter.lower()}.tfs"), truth[f"MU{letter}"]
        misses = table[f"PHASE{letter}"] - phase[table["NAME2"]].to_numpy() + phase[table["NAME"]].to_numpy()
        assert 0.7 < np.std(wrap(misses) / table[f"ERRPHASE{letter}"]) < 1.25
        beta = tfs.read(tmp_path / f"beta_phase_{letter.lower()}.tfs", index="NAME")
        misses = beta[f"BET{letter}"] - truth[f"BET{letter}"][beta.index]
        assert 0.7 < np.std(misses / beta[f"ERRBET{letter}"]) < 1.25
        assert np.std(misses / beta[f"BET{letter}"]) < 0.008 < beta[f"DELTABET{letter}"].std() / 1.5
    shown = {section.title for section in result.report.sections}
    assert {"Spectra", "Phase beating", "β-beating from phases"} <= shown


def test_magnets_are_found_from_a_folder_and_an_archive_of_kicks(example, tmp_path):
    archive = shutil.make_archive(str(tmp_path / "b2"), "zip", example, "kicks_b2")
    result = betatron.find_magnet_errors("collider", [example / "kicks_b1", archive], correct=False)
    assert [suspect.name for suspect in result.summary.suspects] == [BAD_MAGNET]
    assert f"b2.zip: BPMs repaired: {REVERSED_BPM} (reversed)." in result.summary.warnings
    truth = tfs.read(example / "true_optics_b2.tfs", index="NAME")["BETX"]
    assert np.std(result.twiss(2).set_index("NAME")["BETX"][truth.index] / truth) < 0.006


def test_an_exciter_with_no_telling_name_is_found_from_the_phases(example):
    model = tfs.read(example / "model_b1.tfs").replace({"MKQA.6L5.B1": "SHAKER"})
    summary = betatron.analyse_kicks(example / "kicks_b1", model).summary
    assert [plane.exciter for plane in summary.planes] == ["SHAKER", "SHAKER"]


def test_a_bunch_that_was_not_kicked_is_left_out(example):
    kicked = turn_by_turn.read_tbt(example / "kicks_b1/kick1.sdds").matrices[0]
    noise = 0 * kicked.X + np.random.default_rng(0).normal(size=kicked.X.shape)
    data = turn_by_turn.TbtData([turn_by_turn.TransverseData(noise, noise), kicked], noise.shape[1], [3, 40])
    result = betatron.analyse_kicks(data)
    assert result.table["BUNCH"].tolist() == [40]
    assert "Bunch 3 is left out" in result.summary.warnings[0]


def test_refusals_name_the_file_and_the_cause(example, tmp_path):
    def refused(cause, *given, **options):
        with pytest.raises(betatron.InputError, match=cause):
            betatron.analyse_kicks(*given, **options)

    refused("kick1.sdds: is of another beam", example / "kicks_b2", example / "model_b1.tfs")
    refused("is of another beam than that of", [example / "kicks_b1", example / "kicks_b2"], "collider")
    refused("holds no turn-by-turn files", example / "b1")
    refused("the exciter MKQ is no element", example / "kicks_b1", "collider", exciter="mkq")
    shutil.copytree(example / "kicks_b1", tmp_path / "kicks")
    (cut := tmp_path / "kicks/kick2.sdds").write_bytes(cut.read_bytes()[:-5000])
    refused("kick2.sdds: .* cut off", tmp_path / "kicks")


def test_workers_give_the_librarys_result_and_the_tunes_join_the_history(example, client):
    files = sorted((example / "kicks_b1").iterdir())
    job = client.submit("kicks", file=files, model="collider", tags=["kicked"])
    table, local = (
        client.download(client.wait(job.id)).table(),
        betatron.analyse_kicks(files, "collider").table,
    )
    assert table["FILE"].tolist() == local["FILE"].tolist()
    np.testing.assert_allclose(table["Q2"], local["Q2"], atol=1e-9)
    history = client.tune_history(tag="kicked", label="plane=V")
    np.testing.assert_allclose(history["tune"], local["NATQ2"], atol=1e-9)


def test_the_real_lhc_kicks_agree_with_omc3(reference_data):
    theirs = reference_data / "optics/lhc2024_injection"
    result = betatron.analyse_kicks(reference_data / "kicks/lhc2024_injection", theirs / "model_b1")
    for name, column, keys, within in (
        ("phase_driven_x", "PHASEX", ["NAME", "NAME2"], 1.4e-3),
        ("phase_driven_y", "PHASEY", ["NAME", "NAME2"], 1.1e-3),
        ("beta_phase_x", "DELTABETX", ["NAME"], 0.05),
        ("normalised_dispersion_x", "NDX", ["NAME"], 4e-3),
        *((term, part, ["NAME"], 0.01) for term in ("f1001", "f1010") for part in ("REAL", "IMAG")),
    ):
        ours, omc3 = result.tables[name], tfs.read(theirs / f"b1/{name}.tfs")
        both = ours.merge(omc3, on=keys)
        assert len(ours) > len(omc3)
        assert robust_rms(wrap(both[f"{column}_x"] - both[f"{column}_y"])) < within


def test_the_real_sps_and_superkekb_files(reference_data):
    folder = reference_data / "kicks"
    sps = betatron.analyse_kicks(folder / "sps2024_q20.sdds", reference_data / "optics/sps2024_q20/model")
    assert sps.table[["Q1", "Q2"]].iloc[0].tolist() == pytest.approx([0.11997, 0.17008], abs=1e-4)
    assert len(sps.tables["phase_y"]) > 100
    synced, unsynced = betatron.analyse_kicks(sorted(folder.glob("superkekb*"))).table.to_dict("records")
    assert synced["Q2"] == pytest.approx(0.40024, abs=5e-5)
    assert all(abs(synced[tune] - unsynced[tune]) < synced[f"ERR{tune}"] for tune in ("Q1", "Q2"))
