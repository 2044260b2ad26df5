"""Rolls, the closest tune approach and its correction, on machines that MAD-X simulates."""

import json
import shutil

import numpy as np
import pytest
import tfs

from betatron import BetatronError, InputError, Measurement, Ring, find_magnet_errors
from betatron.files.tfs import read_table
from betatron.optics.lattice.loading import load_rings
from betatron.optics.lattice.madx.sequences import open_beam, set_errors
from betatron.optics.lattice.madx.tables import COLUMNS
from betatron.optics.lattice.recipe import BUILT_IN, BeamRecipe, Recipe, read_recipe
from tests.support.coupling import coupled_twiss, measure_coupled, rolled_machine, set_machine
from tests.support.optics import lhc_beam

CELL = """qf{0}: qf, at={1}+0.5; bpm{0}a: monitor, at={1}+1.2; b, at={1}+3;
qd{0}: qd, at={1}+5.5; bpm{0}b: monitor, at={1}+6.2; {2} b, at={1}+8;"""


def small_ring(folder, bv):
    """Tunes 5.27 and 4.32, and a skew quadrupole that is switched off in every third cell."""
    skews = [f"qs{n}: quadrupole, l=0.2, tilt=pi/4, at={10 * n}+6.6;" * (n % 3 == 0) for n in range(24)]
    (folder / "ring.madx").write_text(
        f"qf: quadrupole, l=1, k1={bv}*0.2583; qd: quadrupole, l=1, k1=-({bv})*0.2353; "
        f"b: sbend, l=2, angle={bv}*pi/24; ring: sequence, l=240;"
        f"{''.join(CELL.format(n, 10 * n, skew) for n, skew in enumerate(skews))} endsequence;"
    )
    beam = BeamRecipe(sequence="ring", bv=bv)
    (folder / "lattice.toml").write_text(
        f'files=["ring.madx"]\nenergy=450\n[[beams]]\nsequence="ring"\nbv={bv}'
    )
    return open_beam(folder, Recipe(files=["ring.madx"], energy=450, beams=[beam]), beam), Ring.load(folder)


def f1001(table):
    return table["F1001R"] + 1j * table["F1001I"]


@pytest.mark.parametrize("bv", [1, -1])
def test_a_small_rings_coupling_is_found_and_corrected(tmp_path, bv, rng):
    (tmp_path / "model").mkdir()
    opened, ring = small_ring(tmp_path / "model", bv)
    k1l, rolls = rolled_machine(ring, rng, 0.02)
    with opened as madx:
        set_machine(madx, ring, k1l, rolls)
        true = coupled_twiss(madx, ring)
        result = find_magnet_errors(ring, measure_coupled(true, rng, term_noise=3e-4), max_change=0.1)
        result.write(tmp_path / "out")
        madx.run((tmp_path / "out/correction/coupling_correct.madx").read_text())
        corrected = coupled_twiss(madx, ring)
    [found], written = result.summary.coupling, tfs.read(tmp_path / "out/beam1/twiss.tfs", index="NAME")
    assert found.c_minus == pytest.approx(0.02, abs=4e-4 + 3 * found.c_minus_sigma)
    assert pytest.approx(found.c_minus) == written.CMINUS
    assert np.abs(f1001(written) - f1001(true)).max() < 1e-3 < 0.2 * np.abs(f1001(true)).mean()
    assert np.abs(f1001(corrected)).mean() < 0.15 * np.abs(f1001(true)).mean()
    pulls = (result.table["ROLL"] - rolls[ring.magnets]) / result.table["ROLL_SIGMA"]
    assert 0.6 < pulls.std() < 1.4 and result.table["ROLL_RESOLVED"].mean() > 0.3
    assert result.report().facts["|C⁻|, beam 1"].startswith(f"{found.c_minus:.4f}")


@pytest.mark.parametrize("number", [1, 2])
def test_strong_coupling_makes_no_suspect_and_a_rolled_magnet_does(rings, number, tmp_path):
    ring, recipe, rng = rings[number - 1], read_recipe(BUILT_IN["collider"]), np.random.default_rng(number)
    k1l, rolls = rolled_machine(ring, rng, 0.02)
    rolls[ring.node_of[name := f"MQ.20R5.B{number}"]] = 12 * rolls[ring.magnets].std()
    with open_beam(BUILT_IN["collider"], recipe, recipe.beams[number - 1]) as madx:
        set_machine(madx, ring, k1l, rolls)
        true = coupled_twiss(madx, ring)
        result = find_magnet_errors(ring, measure_coupled(true, rng, term_noise=5e-4))
        result.write(tmp_path)
        madx.run(f"use, sequence=colliderb{number};")
        set_errors(madx, read_table(tmp_path / "beam1/errors.tfs").rows)
        rebuilt = coupled_twiss(madx, ring)
    fitted = result.twiss().set_index("NAME").loc[true.index]
    assert not result.summary.suspects and result.summary.roll_suspects[0].name == name
    assert result.table.set_index("NAME")["ROLL_RANK"][name] == 1
    assert 0.5 < ((fitted["BETX"] - true["BETX"]) / fitted["ERRBETX"]).std() < 1.6
    np.testing.assert_allclose(f1001(rebuilt), f1001(fitted), atol=1e-5)
    assert any("no skew quadrupoles" in warning for warning in result.summary.warnings)


def test_coupling_that_only_the_phases_show_is_named(reference_data):
    ring, rng = (
        load_rings(reference_data / "optics/lhc2016_40cm_models/model_b1")[0],
        np.random.default_rng(0),
    )
    rolls = {"MQXA.1R1": 4e-4, "MQXA.3L5": -3e-4, "MQXB.A2R5": 3e-4}
    table = ring.twiss(rolls=rolls)
    tunes, table = (table.Q1, table.Q2), table.loc[ring.bpm_names]
    with pytest.raises(BetatronError, match="phases show strong coupling"):
        find_magnet_errors(ring, measure_coupled(table, rng, term_noise=0, tunes=tunes))
    assert not find_magnet_errors(
        ring, measure_coupled(table, rng, tunes=tunes), correct=False
    ).summary.suspects


def test_the_lhcs_skew_circuits_come_from_omc3s_list(reference_data, tmp_path, rng):
    lists = reference_data / "optics/circuits/correctors_b2/coupling_correctors.json"
    with open_beam(reference_data / "lattices/lhc2018", *lhc_beam(2, ["main.seq", "opticsfile.1"])) as madx:
        ring = Ring.load(
            madx.twiss(
                [
                    "NAME",
                    "KEYWORD",
                    "S",
                    "L",
                    "BETX",
                    "ALFX",
                    "MUX",
                    "BETY",
                    "ALFY",
                    "MUY",
                    "DX",
                    "DPX",
                    "K1L",
                ]
            ).pipe(_backwards)
        )
        set_machine(madx, ring, *rolled_machine(ring, rng, 0.007))
        true = coupled_twiss(madx, ring)
        result = find_magnet_errors(ring, measure_coupled(true, rng), circuits=lists)
        result.write(tmp_path)
        madx.run((tmp_path / "correction/coupling_correct.madx").read_text())
        alone = coupled_twiss(madx, ring)
        madx.run((tmp_path / "correction/changeparameters_iter_correct.madx").read_text())
        corrected = coupled_twiss(madx, ring)
    assert set(result.correction.coupling.table["NAME"]) <= set(json.loads(lists.read_text())["MQS"])
    left = np.sqrt(np.mean(np.abs(f1001(corrected)) ** 2))
    assert left == pytest.approx(result.summary.coupling[0].f1001_corrected, abs=1e-3)
    assert max(left, np.abs(f1001(alone)).mean()) < 0.15 * np.abs(f1001(true)).mean()
    with pytest.raises(InputError, match="no coupling was measured"):
        find_magnet_errors(ring, measure_coupled(corrected, rng, term_noise=0), circuits=lists)


def test_feed_down_from_crossing_bumps_makes_no_suspect(reference_data, rng):
    files = ["main.seq", "opticsfile.24_ctpps2"]
    with open_beam(reference_data / "lattices/lhc2018", *lhc_beam(1, files)) as madx:
        flat = Ring.load(madx.twiss(COLUMNS))
        madx.run("on_x1=160; on_x5=160; on_x2=200; on_x8=-250; on_disp=1;")
        k1l, rolls = rolled_machine(flat, rng, 0.002)
        set_machine(madx, flat, flat.k1l + 0.3 * (k1l - flat.k1l), rolls)
        measured = measure_coupled(coupled_twiss(madx, flat), rng)
    summary = find_magnet_errors(flat, measured, correct=False).summary
    assert not summary.suspects and not summary.roll_suspects
    assert any("orbit bumps" in warning for warning in summary.warnings)


def _backwards(table):
    table.attrs["BV_FLAG"] = -1
    return table


@pytest.fixture(scope="module")
def rolled(tmp_path_factory):
    """The small ring, a machine with rolls and one bad magnet, and a way to measure one."""
    opened, ring = small_ring(tmp_path_factory.mktemp("ring"), 1)
    with opened:
        rng = np.random.default_rng(1)

    def measure(machine, term_noise=3e-4):
        table = machine.twiss()
        return measure_coupled(table.loc[ring.bpm_names], rng, 2e-4, term_noise, (table.Q1, table.Q2))

    rolls = {name: rng.normal(0, 3e-3) for name in ring.magnet_names}
    return ring, ring.with_errors({"QF7": 0.02}, rolls), measure


def test_the_local_correction_goes_with_the_couplings(rolled):
    ring, machine, measure = rolled
    local = find_magnet_errors(ring, measure(machine), max_change=0.3).correction.local
    after = local.apply(machine).twiss()
    assert 0.2 * machine.twiss().CMINUS > after.CMINUS
    assert local.optics[0].tunes == pytest.approx([after.Q1, after.Q2], abs=2e-4)


def test_the_coupling_is_corrected_with_no_corrector_for_beta(rolled, tmp_path, monkeypatch):
    ring, machine, measure = rolled
    monkeypatch.setattr(
        "betatron.optics.output.result.default_correctors", lambda problem, _: problem.circuits.only([])
    )
    result = find_magnet_errors(ring, measure(machine), max_change=0.3)
    result.write(tmp_path)
    assert {path.name.split("_")[0].split(".")[0] for path in (tmp_path / "correction").iterdir()} == {
        "coupling"
    }
    assert 0.2 * machine.twiss().CMINUS > result.correction.apply(machine).twiss().CMINUS
    assert result.summary.warnings[-1].startswith("Only the coupling is corrected")


def test_a_later_rounds_coupling_has_its_figures_after_correction(rolled):
    ring, machine, measure = rolled
    result = find_magnet_errors(ring, [measure(machine, 0), measure(machine)], max_change=0.3)
    [found] = result.summary.coupling
    assert found.beam == 2 and found.c_minus_corrected < 0.2 * found.c_minus


def test_an_applied_skew_change_is_no_upright_gradient(rolled, tmp_path):
    ring, machine, measure = rolled
    is_skew = ring.elements["NAME"].str.startswith("QS")
    design = Ring.load(ring.elements.assign(TILT=0.0, K1SL=1e-6 * is_skew))
    measured = measure(machine)
    find_magnet_errors(design, measured, max_change=0.3).write(tmp_path)
    for name in ("coupling.tfs", "coupling_correct.madx"):
        again = find_magnet_errors(design, measured, applied=tmp_path / "correction" / name, correct=False)
        np.testing.assert_array_equal(again.problem.beams[0].setting, design.k1l)


def test_coupling_files_that_cannot_be_used_are_named(reference_data, tmp_path):
    folder = shutil.copytree(
        reference_data / "optics/lhc2012_40cm/b1", tmp_path / "b1", copy_function=shutil.copyfile
    )
    folder.chmod(0o700)
    assert not Measurement.load(folder).warnings
    free = folder / "getcouple_free.out"
    free.write_text(free.read_text().replace(" F1001I", " OTHER"))
    [warning] = Measurement.load(folder).warnings
    assert warning.startswith("b1: f1001 in getcouple_free.out is left out: no row has F1001R and F1001I")
    free.unlink()
    measurement = Measurement.load(folder)
    assert not measurement.others and "driven motion's" in measurement.warnings[0]
