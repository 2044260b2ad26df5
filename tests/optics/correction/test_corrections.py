"""The written files, loaded into MAD-X."""

import json

import numpy as np
import pandas as pd
import pytest
import tfs

from betatron import InputError, Measurement, find_magnet_errors
from betatron.files.tfs import write_table
from betatron.optics.lattice.lhc import named_circuits
from betatron.optics.lattice.loading import load_rings
from betatron.optics.lattice.madx.scripts import error_table
from betatron.optics.lattice.madx.sequences import load_beam, open_beam, resolve_beams, set_errors
from betatron.optics.lattice.madx.sources import find_source
from betatron.optics.lattice.recipe import BUILT_IN, read_recipe
from betatron.optics.lattice.ring import TWISS_COLUMNS, ring_from_twiss
from betatron.optics.linear.twiss import nominal_optics, twiss
from tests.support.lattices import SMALL_RING, THIN_RING
from tests.support.optics import assert_same_optics, beta_error, measure, optics_with, random_errors


def test_correction_does_in_madx_what_was_predicted(collider_case, command, tmp_path):
    folder, hidden = collider_case
    beams = ("--measurement", folder / "b1", "--measurement", folder / "b2")
    finished = command("magnets", "--model", "collider", *beams, "--out", tmp_path)
    assert finished.returncode == 0, finished.stderr
    result = find_magnet_errors("collider", [folder / "b1", folder / "b2"])
    pd.testing.assert_frame_equal(
        pd.DataFrame(tfs.read(tmp_path / "magnets.tfs")),
        result.table,
        check_dtype=False,
        check_column_type=False,
    )
    assert json.loads((tmp_path / "summary.json").read_text())["correctors"] == len(result.correction.table)
    titles = {section["title"] for section in json.loads((tmp_path / "report.json").read_text())["sections"]}
    assert titles >= {"β-beating", "Phase beating", "Gradient errors", "Largest corrections"}
    knob = tfs.read(tmp_path / "correction/changeparameters_iter.tfs", index="NAME")
    assert {"ktqx2.r1", "kq4.r1b1", "kq4.r1b2"} <= set(knob.index)

    recipe = read_recipe(BUILT_IN["collider"])
    for number, (beam, ring) in enumerate(zip(recipe.beams, result.problem.rings, strict=True)):
        with open_beam(BUILT_IN["collider"], recipe, beam) as madx:
            set_errors(madx, tfs.read(tmp_path / f"beam{number + 1}/errors.tfs"))
            assert_same_optics(ring, result.estimate.optics[number], madx.twiss(TWISS_COLUMNS))
            start = madx.evaluate("kq4.r1b1")[0]
            madx.run((tmp_path / "correction/changeparameters_iter_correct.madx").read_text())
            assert madx.evaluate("kq4.r1b1")[0] - start == pytest.approx(knob["DELTA"]["kq4.r1b1"])
            assert_same_optics(ring, result.correction.optics[number], madx.twiss(TWISS_COLUMNS))

            true = pd.Series(ring.direction * ring.k1l, ring.names).mul(hidden).dropna()
            madx.run(f"use, sequence={beam.sequence};")
            set_errors(madx, error_table(true.to_dict()))
            after = madx.twiss(TWISS_COLUMNS)
            madx.run((tmp_path / "correction/changeparameters_iter.madx").read_text())
            before = madx.twiss(TWISS_COLUMNS)
        rows, nominal = ring.rows[ring.bpms], nominal_optics(ring).beta[:, ring.bpms].T
        beating = [np.std(one[["BETX", "BETY"]].to_numpy()[rows] / nominal) for one in (before, after)]
        promised = [one.beta_beating_corrected for one in result.summary.planes if one.beam == number + 1]
        assert beating[1] == pytest.approx(np.mean(promised), rel=0.2)
        assert beating[1] < 0.6 * beating[0]
        np.testing.assert_allclose(after[["MUX", "MUY"]].iloc[-1], before[["MUX", "MUY"]].iloc[-1], atol=5e-4)


@pytest.mark.parametrize("max_change", [1e-5, 3e-4, 0.01, 0.5])
def test_limits_and_tunes_hold(ring, machine, rng, max_change):
    result = find_magnet_errors([ring], [measure(ring, machine, rng)], max_change=max_change)
    table, after = result.correction.table, result.correction.optics[0]
    assert (table["DELTA"].abs() <= table["LIMIT"]).all()
    assert np.abs(after.k1l - result.estimate.optics[0].k1l).max() <= max_change * np.abs(ring.k1l).max()
    np.testing.assert_allclose(after.tunes, result.estimate.optics[0].tunes, atol=1e-6)
    assert result.summary.beta_beating_corrected < result.summary.beta_beating
    # The other beam wasn't measured, so nothing that it shares may change.
    assert table["NAME"].str.endswith("b1").all()


def test_nothing_calls_beam_2_beam_1(collider_case, tmp_path):
    result = find_magnet_errors("collider", collider_case[0] / "b2")
    result.write(tmp_path)
    [beam], [warning] = result.summary.beams, result.summary.warnings
    assert (beam.folder, beam.name, beam.measurement) == ("beam1", "Beam 2", "b2")
    assert warning.startswith("beam1/ holds beam 2")
    assert {tfs.read(path).headers["BEAM"] for path in (tmp_path / "beam1").iterdir()} == {"Beam 2"}
    assert result.correction.table["NAME"].str.endswith("b2").all()
    for path in [*(tmp_path / "correction").iterdir(), tmp_path / "report.json"]:
        text = path.read_text("utf-8").lower()
        assert "beam 2" in text and "beam 1" not in text


def test_a_circuit_that_the_unmeasured_beam_shares_gets_a_warning(ring, machine, rng, tmp_path):
    (tmp_path / "circuits.json").write_text('["kq4.r1b1", "ktqx1.r1", "kqtf.a12b1", "kqtd.a12b1"]')
    result = find_magnet_errors([ring], [measure(ring, machine, rng)], circuits=tmp_path / "circuits.json")
    [warning] = result.summary.warnings
    assert "ktqx1.r1, which also acts on the beam that wasn't measured" in warning


@pytest.mark.parametrize("text", [SMALL_RING, THIN_RING], ids=["thick", "thin"])
def test_other_rings_are_corrected_magnet_by_magnet(text, rng, tmp_path):
    (tmp_path / "ring.madx").write_text(text)
    source = find_source(tmp_path / "ring.madx")
    [ring], [beam] = load_rings(source.origin), resolve_beams(source)
    [true] = optics_with([ring], random_errors([ring], rng))
    measured = measure(ring, true, rng, noise=2e-5)
    result = find_magnet_errors([ring], [measured])
    result.write(tmp_path / "out")
    assert result.summary.beta_beating_corrected < result.summary.beta_beating / 3
    assert all(name.startswith("Q") for name in result.correction.table["NAME"])
    with load_beam(source, beam) as madx:
        for file, optics in (
            ("beam1/errors.madx", result.estimate.optics[0]),
            ("correction/changeparameters_iter_correct.madx", result.correction.optics[0]),
        ):
            madx.run((tmp_path / "out" / file).read_text())
            beta = madx.twiss(["BETX", "BETY"]).to_numpy()[ring.rows[ring.bpms]]
            np.testing.assert_allclose(beta.T, optics.beta[:, ring.bpms], rtol=1e-6)
    change = result.correction.optics[0].k1l - result.estimate.optics[0].k1l
    for file in ("changeparameters_iter_correct.madx", "changeparameters_iter.tfs"):
        again = find_magnet_errors([ring], [measured], applied=tmp_path / "out/correction" / file)
        np.testing.assert_allclose(again.problem.beams[0].setting - ring.k1l, change, atol=1e-12)


@pytest.mark.parametrize("name", ["Q;STOP", "QF:0"])
def test_names_that_madx_does_not_take_get_a_table_and_no_script(ring, rng, tmp_path, name):
    names = ring.elements["NAME"].str.replace("MQ", "Q").replace("Q.12R1.B1", name)
    odd = ring_from_twiss(ring.elements.assign(NAME=names))
    measured = Measurement.simulate(odd.with_errors({name: 0.008}), 1e-4, seed=1)
    result = find_magnet_errors(odd, measured)
    result.write(tmp_path)
    assert not list(tmp_path.rglob("*.madx"))
    assert f"MAD-X doesn't take names like {name}" in result.summary.warnings[1]
    knob = tmp_path / "correction/changeparameters_iter.tfs"
    assert tfs.read(knob, index="NAME")["DELTA"].abs().idxmax() == name
    again = find_magnet_errors(odd, measured, applied=knob, correct=False)
    change = result.correction.optics[0].k1l - result.estimate.optics[0].k1l
    np.testing.assert_allclose(again.problem.beams[0].setting - odd.k1l, change, atol=1e-12)


def test_circuits_can_be_chosen_and_wired(ring, machine, rng, tmp_path):
    (tmp_path / "omc3.json").write_text(
        json.dumps({"MQ": ["kqf.a12"], "MQY": ["kq4.r1b1", "KQ4.L5B1", "kq9.r8b1"]})
    )
    own = pd.DataFrame(
        {"CIRCUIT": "bump", "NAME": ["mq.12r1.b1", "mq.14r1.b1"], "FACTOR": [1.0, -1.0], "LIMIT": 1e-6}
    )
    write_table(tmp_path / "own.tfs", own)
    write_table(tmp_path / "limits.tfs", {"CIRCUIT": ["kq4.l5b1"], "LIMIT": [2e-6]})
    files = [tmp_path / name for name in ("omc3.json", "own.tfs", "limits.tfs")]
    result = find_magnet_errors([ring], [measure(ring, machine, rng)], circuits=files)
    table = result.correction.table.set_index("NAME")
    assert list(table.index) == ["kq4.r1b1", "kq4.l5b1", "bump"]
    assert table["LIMIT"][["kq4.l5b1", "bump"]].tolist() == [2e-6, 1e-6]
    change = pd.Series(result.correction.optics[0].k1l - result.estimate.optics[0].k1l, ring.names)
    assert change["MQ.12R1.B1"] == pytest.approx(3 * table["DELTA"]["bump"])
    assert change["MQ.14R1.B1"] == pytest.approx(-change["MQ.12R1.B1"])

    for name, message in (("x; system", "not a MAD-X variable"), ("kq9.r8b1", "no circuit of this model")):
        write_table(tmp_path / "bad.tfs", pd.DataFrame({"CIRCUIT": [name]}))
        with pytest.raises(InputError, match=message):
            find_magnet_errors([ring], [measure(ring, machine, rng)], circuits=[tmp_path / "bad.tfs"])


def test_a_knob_table_names_the_circuit_where_a_magnet_has_the_same_name(ring, machine, rng, tmp_path):
    magnets, measured = ["MQ.12R1.B1", "MQ.14R1.B1"], [measure(ring, machine, rng)]
    write_table(tmp_path / "own.tfs", {"CIRCUIT": [magnets[0]] * 2, "NAME": magnets, "FACTOR": [1.0, 1.0]})
    write_table(tmp_path / "knob.tfs", {"NAME": magnets[:1], "DELTA": [1e-6]})
    result = find_magnet_errors(
        [ring], measured, circuits=tmp_path / "own.tfs", applied=tmp_path / "knob.tfs"
    )
    change = pd.Series(result.problem.beams[0].setting - ring.k1l, ring.names)
    assert change[magnets].tolist() == pytest.approx([3e-6, 3e-6])


def test_declared_corrections_are_not_errors(ring, machine, rng, tmp_path):
    effects = named_circuits([ring]).only(["kq5.r1b1", "kqt12.r5b1"]).effects[0]
    true = twiss(ring, machine.k1l + effects @ [-4e-4, 2e-3])
    measured, applied = measure(ring, true, rng), tmp_path / "applied.madx"
    applied.write_text(
        "! In since Monday\nKQ5.R1B1 = kq5.r1b1 -3e-4; kq5.r1b1=kq5.r1b1+(-1e-4);\n"
        "kqt12.r5b1 = kqt12.r5b1 + 2e-3; // trim\nkq5.r1b2 = kq5.r1b2 +1e-4;\nkqs.r1b1 = kqs.r1b1 +1e-4;\n"
    )
    write_table(
        tmp_path / "knob.tfs", pd.DataFrame({"NAME": ["kq5.r1b1", "kqt12.r5b1"], "DELTA": [-4e-4, 2e-3]})
    )
    assert find_magnet_errors([ring], [measured]).summary.suspects
    for file in (applied, tmp_path / "knob.tfs"):
        result = find_magnet_errors([ring], [measured], applied=[file])
        assert not result.summary.suspects
        assert beta_error(ring, result.estimate.optics[0], true) < 0.004
    for text, message in (
        ("kq5.r1b1 = 0.01;", "is not a change"),
        ("kq99 = kq99 + 1;", "kq99 is no circuit"),
        ("kqs1 = kqs1 + 1;", "kqs1 is no circuit"),
    ):
        applied.write_text(text)
        with pytest.raises(InputError, match=message):
            find_magnet_errors([ring], [measured], applied=[applied])
