"""Local corrections, and corrections that are held to a region or to a few circuits."""

import json

import numpy as np
import pandas as pd
import pytest
import tfs

from betatron import InputError, Measurement, find_magnet_errors
from betatron.optics.lattice.madx.scripts import error_table
from betatron.optics.lattice.madx.sequences import open_beam, set_errors
from betatron.optics.lattice.recipe import BUILT_IN, read_recipe
from betatron.optics.lattice.ring import TWISS_COLUMNS
from tests.support.optics import measure, optics_with, random_errors

FAULTS = {"MQM.5R1.B1": 0.008, "MQXB.A2L5": -0.004}


def fitted(rings, errors, **options):
    machines = [
        ring.with_errors({name: errors[name] for name in errors if name in ring.node_of}) for ring in rings
    ]
    measured = [Measurement.simulate(machine, 1e-4, seed=seed) for seed, machine in enumerate(machines)]
    return find_magnet_errors(rings, measured, **options)


@pytest.fixture(scope="module")
def faulty(rings):
    return fitted(rings, FAULTS)


def test_the_local_correction_undoes_the_faults_in_madx(faulty, rings, tmp_path):
    faulty.write(tmp_path)
    names = set(tfs.read(tmp_path / "correction/local.tfs")["NAME"])
    assert {"kq5.r1b1", "ktqx2.l5"} <= names and len(names) <= 10
    recipe, left = read_recipe(BUILT_IN["collider"]), []
    for beam, ring in zip(recipe.beams, rings, strict=True):
        with open_beam(BUILT_IN["collider"], recipe, beam) as madx:
            true = pd.Series(ring.direction * ring.k1l, ring.names).mul(pd.Series(FAULTS)).dropna()
            set_errors(madx, error_table(true.to_dict()))
            before = madx.twiss(TWISS_COLUMNS)
            madx.run((tmp_path / "correction/local_correct.madx").read_text())
            after = madx.twiss(TWISS_COLUMNS)
        left.append(
            (after[["BETX", "BETY"]].to_numpy() / ring.elements[["BETX", "BETY"]].to_numpy())[
                ring.rows[ring.bpms]
            ]
        )
        np.testing.assert_allclose(after[["MUX", "MUY"]].iloc[-1], before[["MUX", "MUY"]].iloc[-1], atol=3e-4)
    main, local = faulty.summary.corrections
    assert (main.name, local.name, local.circuits) == ("main", "local", len(names))
    assert np.std(left) < faulty.summary.beta_beating / 5
    assert np.std(left) == pytest.approx(local.beta_beating, abs=1e-3)
    assert "Local correction" in {section.title for section in faulty.report().sections}


def test_with_free_tunes_only_the_faults_circuits_change(faulty):
    result = faulty.with_correction(faulty.correct(hold_tunes=False))
    assert set(result.correction.local.circuits.names) == {"kq5.r1b1", "ktqx2.l5"}
    assert "moves a tune by" in result.summary.warnings[0]


def test_a_sound_machine_gets_no_local_correction(ring, machine, rng):
    assert find_magnet_errors(ring, measure(ring, machine, rng)).correction.local is None


def test_fewer_circuits_cost_beating_and_the_summary_shows_it(faulty):
    left = []
    for count in (4, 8, 20):
        result = faulty.with_correction(faulty.correct(max_circuits=count))
        main, unrestricted = result.summary.corrections
        assert main.circuits <= count < unrestricted.circuits and main.tune_shift < 5e-4
        assert unrestricted.beta_beating == faulty.summary.corrections[0].beta_beating
        left.append(main.beta_beating)
    assert faulty.summary.beta_beating > left[0] > left[1] > left[2]


def test_regions_are_insertions_or_lie_between_two_elements(faulty):
    def chosen(*regions):
        return {
            name.removesuffix("b1").removesuffix("b2")
            for name in faulty.correct(region=regions).circuits.names
        }

    assert {name[-1] for name in chosen("ir5")} == {"5"} and "kqt13.r5" in chosen("IR5")
    assert chosen("MQY.4R1.B1/bpm.6r1.b1") == {"kq4.r1", "kq5.r1"}
    # Across the table's start, and two at once.
    assert chosen("MQXA.1L1/MQXA.1R1", "MQY.4R5.B2/MQY.4R5.B2") == {"ktqx1.l1", "ktqx1.r1", "kq4.r5"}
    for region, message in (
        ("IR3", "no insertion"),
        ("IP1/MQ.99", "no element MQ.99"),
        ("IP1/IP1", "no circuit"),
    ):
        with pytest.raises(InputError, match=message):
            faulty.correct(region=region)


def test_the_command_takes_a_region_and_a_count(collider_case, command, tmp_path):
    options = "--region", "IR5", "--max-circuits", "3", "--no-hold-tunes", "--out", tmp_path
    finished = command("magnets", "--model", "collider", "--measurement", collider_case[0] / "b1", *options)
    assert finished.returncode == 0, finished.stderr
    names = tfs.read(tmp_path / "correction/changeparameters_iter.tfs")["NAME"]
    assert len(names) == 3 and names.str.endswith("5b1").all()
    assert json.loads((tmp_path / "summary.json").read_text())["corrections"][1]["name"] == "unrestricted"


def test_no_choice_of_circuits_raises_the_beating(ring, rng):
    idle = 0
    for _ in range(6):
        [true] = optics_with([ring], random_errors([ring], rng))
        fit = find_magnet_errors(ring, measure(ring, true, rng), correct=False)
        for count in (1, 2, 3, 3, 3, 4, 4, 6):
            circuits = fit.problem.circuits.only(rng.choice(fit.problem.circuits.names, count))
            result = fit.with_correction(fit.correct(circuits, max_change=0.1))
            main = result.summary.corrections[0]
            assert main.beta_beating <= result.summary.beta_beating + 1e-12 and main.tune_shift < 1e-4
            if main.beta_beating > 0.99 * result.summary.beta_beating:
                idle += 1
                assert "does next to nothing" in result.summary.warnings[0]
    assert 6 <= idle < 40


def test_circuits_at_their_limit_are_named(rings):
    result = fitted(rings[:1], {"MQM.5R1.B1": 0.03})
    table = result.correction.table
    assert "kq5.r1b1" in result.summary.at_limit
    assert result.summary.at_limit == table["NAME"][table["DELTA"].abs() > 0.99 * table["LIMIT"]].tolist()
    [shown] = (section for section in result.report().sections if section.title == "Largest corrections")
    assert "kq5.r1b1" in shown.caption
