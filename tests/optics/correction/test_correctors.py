"""Which circuits a correction takes, by default and from omc3's lists."""

import json

import numpy as np
import pandas as pd
import pytest

from betatron import InputError, Measurement, Ring, find_magnet_errors
from betatron.optics.correction.circuit_files import read_circuits
from betatron.optics.correction.correctors import permitted
from betatron.optics.lattice import lhc
from betatron.optics.lattice.madx.sequences import load_beam, open_beam, resolve_beams
from betatron.optics.lattice.madx.sources import find_source
from betatron.optics.lattice.ring import TWISS_COLUMNS
from tests.support.optics import lhc_beam

CELL = """
qf{n}: quadrupole, l=1, k1=0.13, at={s}+2; p{n}: monitor, at={s}+4;
tilted{n}: quadrupole, l=0.2, tilt=pi/4, at={s}+5; skew{n}: quadrupole, l=0.2, k1s:=ks, at={s}+6;
extract{n}: quadrupole, l=0.5, k1:=ke, at={s}+8;
qd{n}: quadrupole, l=1, k1=0.128, tilt=pi/2, at={s}+12; r{n}: monitor, at={s}+14;
"""


@pytest.fixture(scope="module")
def tilted_ring(tmp_path_factory):
    path = tmp_path_factory.mktemp("tilted") / "ring.madx"
    cells = "".join(CELL.format(n=n, s=20 * n) for n in range(13))
    path.write_text(f"ks=0; ke=0; ring: sequence, l=260; {cells} endsequence; beam; use, sequence=ring;")
    return path


def test_only_powered_upright_magnets_correct_and_madx_agrees(tilted_ring, tmp_path):
    ring, source = Ring.load(tilted_ring), find_source(tilted_ring)
    with load_beam(source, *resolve_beams(source)) as madx:
        madx.run("qd4->k1 = 0.128 * 1.008;")
        before = madx.twiss([*TWISS_COLUMNS, "TILT"])
        result = find_magnet_errors(ring, Measurement.simulate(Ring.load(before), 5e-5, seed=1))
        result.write(tmp_path)
        madx.run((tmp_path / "correction/changeparameters_iter_correct.madx").read_text())
        after = madx.twiss(["BETY", "R11"])
    assert set(result.correction.table["NAME"].str.rstrip("0123456789")) == {"QF", "QD"}
    assert np.abs(after["R11"]).max() < 1e-10
    beating = [np.std(one["BETY"].to_numpy() / ring.elements["BETY"].to_numpy()) for one in (before, after)]
    assert beating[1] < beating[0] / 8


def test_a_table_may_wire_an_idle_magnet_but_no_skew_one(tilted_ring):
    rings = [Ring.load(tilted_ring)]

    def wired(name):
        return read_circuits(
            [pd.DataFrame({"CIRCUIT": ["k"], "NAME": [name]})], lhc.named_circuits(rings), rings
        )

    assert wired("extract3").effects[0].sum() == pytest.approx(0.5)
    assert wired("qd3").effects[0].sum() == pytest.approx(-1)
    for name, message in (("tilted3", "skew quadrupole"), ("p3", "no quadrupole")):
        with pytest.raises(InputError, match=message):
            wired(name)


def test_the_sps_keeps_its_skew_and_extraction_quadrupoles_off(reference_data):
    case = reference_data / "optics/sps2024_q20"
    names = find_magnet_errors(case / "model", case / "measurement").correction.table["NAME"]
    assert set(names.str.partition(".")[0]) == {"QF", "QD", "QFA", "QDA"}


TELESCOPE = {f"kq{cell}.{side}{point}" for cell in "456" for side in "lr" for point in "15"}


@pytest.mark.parametrize(
    ("model", "ruled_out"),
    [
        ("lhc2015_injection/model_b1", {"kq4.l6", "kq5.l2"}),
        ("lhc2015_injection/model_b2", {"kq4.r6", "kq5.r8"}),
        # These say 450 GeV, and have no lengths.
        ("lhc2025_30cm_models/model_b1", {"kq4.l6", *TELESCOPE}),
        ("lhc2025_30cm_models/model_b2", {"kq4.r6", *TELESCOPE}),
    ],
)
def test_the_lhcs_reserved_circuits_follow_its_optics(reference_data, model, ruled_out):
    rings, beam = [Ring.load(reference_data / "optics" / model)], model[-2:]
    known = lhc.named_circuits(rings)
    usual = lhc.usual_correctors(known)
    assert set(usual.names) - set(permitted(usual, rings).names) == {name + beam for name in ruled_out}

    path = reference_data / f"optics/circuits/correctors_{beam}/beta_correctors_2025.json"
    lists = {name: set(own) & set(known.names) for name, own in json.loads(path.read_text()).items()}
    chosen = set(read_circuits([path], known, rings).names)
    assert chosen == lists["MQM_INJ" if "injection" in model else "MQM_TOP"] - {
        one + beam for one in ruled_out
    }
    assert set(read_circuits([path], known, rings, ["mqm_inj"]).names) == lists["MQM_INJ"]


def test_a_real_correction_spares_the_dump_unless_told(reference_data):
    case = reference_data / "optics/lhc2018_injection"
    result = find_magnet_errors(case / "model_b1", case / "b1")
    assert not {"kq4.l6b1", "kq5.l2b1"} & set(result.correction.table["NAME"])
    asked = result.correct(pd.DataFrame({"CIRCUIT": ["kq4.l6b1", *result.correction.circuits.names]}))
    assert (
        "kq4.l6b1, which the LHC's operation rules out" in result.with_correction(asked).summary.warnings[-1]
    )


def test_lists_are_chosen_by_name_and_alternatives_never_merged(ring, tmp_path):
    known, path = lhc.named_circuits([ring]), tmp_path / "lists.json"
    path.write_text(json.dumps({"A_INJ": ["kq4.r1b1"], "A_TOP": ["kq5.r1b1"], "B": ["kq6.r1b1"]}))
    assert read_circuits([path], known, [ring], ["a_top", "B"]).names == ["kq5.r1b1", "kq6.r1b1"]
    for lists, message in (
        ([], "choose from A_INJ, A_TOP, B"),
        (["A_INJ", "A_TOP"], "alternatives"),
        (["C"], "named C"),
    ):
        with pytest.raises(InputError, match=message):
            read_circuits([path], known, [ring], lists)
    path.write_text(json.dumps({"A": ["kq4.r1b1"], "B": ["kq5.r1b1"]}))
    assert len(read_circuits([path], known, [ring])) == 2
    path.write_text(json.dumps({"A": ["kq4.r1b1"], "ALL": ["kq4.r1b1", "kq5.r1b1"]}))
    with pytest.raises(InputError, match="alternatives"):
        read_circuits([path], known, [ring])


@pytest.mark.parametrize("number", [1, 2])
def test_skew_circuits_are_wired_as_in_the_sequence(reference_data, number, rng):
    recipe, beam = lhc_beam(number, ["main.seq", "opticsfile.1"])
    with open_beam(reference_data / "lattices/lhc2018", recipe, beam) as madx:
        ring = Ring.load(madx.twiss(TWISS_COLUMNS))
        circuits = lhc.skew_circuits([ring])
        changes = rng.normal(0, 1e-7, len(circuits))
        madx.run("".join(f"{name} = {change};" for name, change in zip(circuits.names, changes, strict=True)))
        k1sl = madx.twiss(["K1SL"])["K1SL"].to_numpy()
    assert len(circuits) == 20 and all(map(lhc.SKEW.fullmatch, circuits.names))
    np.testing.assert_allclose(circuits.effects[0] @ changes, np.append(k1sl, 0)[ring.rows], atol=1e-15)
