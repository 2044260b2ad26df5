"""Rings, measurements and fits as objects, with no file in between."""

import numpy as np
import pandas as pd
import pytest
import tfs
from cpymad.madx import Madx

import betatron
from betatron import InputError, Measurement, Ring, find_magnet_errors
from betatron.files.tfs import write_table

pytestmark = pytest.mark.filterwarnings("error")
OPTICS = ["BETX", "BETY", "ALFX", "MUX", "MUY", "DX", "K1L"]
CELL = """qf{0}: qf, at={1}+0.5; pu{0}a: pickup, at={1}+1.2; b, at={1}+3;
qd{0}: qd, at={1}+5.5; pu{0}b: pickup, at={1}+6.2; b, at={1}+8;"""


def small_ring(pickup="monitor", errors=""):
    madx = Madx(stdout=False)
    madx.input(
        "qf: quadrupole, l=1, k1=0.27; qd: quadrupole, l=1, k1=-0.25; b: sbend, l=2, angle=pi/12;"
        f"pickup: {pickup}; ring: sequence, l=120; {''.join(CELL.format(n, 10 * n) for n in range(12))}"
        f"endsequence; {errors} beam, particle=electron, energy=45; use, sequence=ring;"
    )
    return madx


def as_xsuite(table):
    """Optics at the entries, and no element type for a BPM."""
    frame = table.dframe(index="name")
    optics = frame[["s", "betx", "bety", "alfx", "alfy", "mux", "muy", "dx", "dpx"]].reset_index(drop=True)
    types = frame["keyword"].map({"quadrupole": "Quadrupole", "sbend": "Bend"}).fillna("Drift")
    elements = {"name": frame.index, "element_type": types, "length": frame["l"], "k1l": frame["k1l"]}
    ahead = {
        key: [*list(values)[1:], end]
        for (key, values), end in zip(elements.items(), ("_end_point", "", 0, 0), strict=True)
    }
    return optics.assign(**ahead)


@pytest.mark.parametrize("form", ["cpymad", "dframe", "tfs", "xsuite"])
def test_a_table_in_memory_gives_madxs_optics(form, tmp_path):
    with small_ring() as madx, small_ring(errors="qf3, k1=0.27*1.02; qd7, k1=-0.25*0.99;") as spoiled:
        table = madx.twiss(file=str(tmp_path / "twiss.tfs"))
        forms = {"cpymad": lambda: table, "dframe": table.dframe, "xsuite": lambda: as_xsuite(table)}
        ring = Ring.load(forms.get(form, lambda: tfs.read(tmp_path / "twiss.tfs", index="NAME"))())
        theirs = spoiled.twiss()
        expected, tune = (
            theirs.dframe(index="name").rename(str.upper).rename(columns=str.upper),
            theirs.summary.q1,
        )
    ours = ring.twiss(errors={"qf3": 0.02, "QD7": -0.01})
    names = [name for name in expected.index if name.startswith(("PU", "Q"))]
    assert isinstance(ours, tfs.TfsDataFrame)
    assert pytest.approx(tune, abs=1e-7) == ours.Q1
    np.testing.assert_allclose(ours.loc[names, OPTICS], expected.loc[names, OPTICS], atol=1e-5)


@pytest.mark.parametrize("xsuite", [False, True])
def test_the_measurement_says_which_elements_are_bpms(xsuite):
    with small_ring() as madx, small_ring("instrument") as unmarked:
        machine = Ring.load(madx.twiss()).with_errors({"QF3": 0.03})
        model = Ring.load(as_xsuite(unmarked.twiss()) if xsuite else unmarked.twiss())
    fit = find_magnet_errors(model, Measurement.simulate(machine, 1e-4, seed=0))
    assert fit.table.set_index("NAME")["ERROR"]["QF3"] == pytest.approx(0.03, abs=2e-3)


def test_from_a_spoiled_ring_to_its_correction(ring):
    machine = ring.with_errors({"MQ.20R5.B1": 0.02})
    fit = find_magnet_errors(ring, Measurement.simulate(machine, seed=1), correct=False)
    assert fit.correction is None and fit.summary.beta_beating_corrected is None

    def beating(one, other):
        return (one.twiss()["BETY"] / other.twiss()["BETY"] - 1)[ring.bpm_names].std()

    correction = fit.correct()
    assert beating(fit.ring, machine) < 0.1 * beating(machine, ring)
    promised = fit.with_correction(correction).summary.planes[1].beta_beating_corrected
    assert beating(correction.apply(machine), ring) == pytest.approx(promised, abs=2e-3)
    assert promised < 0.6 * beating(machine, ring)
    assert fit.with_correction(correction).summary.correctors == len(correction.table)
    again = find_magnet_errors(
        ring, Measurement.simulate(correction.apply(machine), seed=2), applied=correction
    )
    assert again.summary.suspects[0].name == "MQ.20R5.B1"
    assert all(len(repr(one)) < 100 for one in (ring, fit, correction, Measurement.simulate(ring)))


def test_frames_give_what_their_files_give(collider_case, tmp_path):
    folder = collider_case[0] / "b1"
    frames = {
        "prior": pd.DataFrame({"pattern": ["MQ"], "rms": [3e-3]}),
        "circuits": pd.DataFrame({"CIRCUIT": ["kq4.r5b1", "kqtf.a56b1", "kqtd.a56b1"], "LIMIT": 2e-4}),
    }
    for name, frame in frames.items():
        write_table(tmp_path / name, frame)
    measured = Measurement.from_tables(**{path.stem: tfs.read(path) for path in folder.iterdir()})
    ours = find_magnet_errors("collider", measured, **frames)
    theirs = find_magnet_errors("collider", folder, **{name: tmp_path / name for name in frames})
    pd.testing.assert_frame_equal(ours.table, theirs.table)
    pd.testing.assert_frame_equal(ours.correction.table, theirs.correction.table)
    with pytest.raises(InputError, match="phase_z is not one of omc3's tables"):
        x, y = (tfs.read(folder / f"phase_{plane}.tfs") for plane in "xy")
        Measurement.from_tables(phase_x=x, phase_y=y, phase_z=y)


def test_many_machines_are_each_machines_twiss(ring, rng):
    errors = pd.DataFrame(rng.normal(0, 1e-3, (300, len(ring.magnet_names))), columns=ring.magnet_names)
    errors.iloc[5] = 1.0
    many = betatron.twiss_many(ring, errors)
    assert np.isnan(many.betx[5]).all()
    for row in (0, 299):
        one = ring.twiss(errors.iloc[row])
        assert (many.qx[row], many.qy[row]) == pytest.approx((one.Q1, one.Q2), abs=1e-6)
        for name in ("betx", "bety", "mux", "muy", "dx"):
            np.testing.assert_allclose(
                getattr(many, name)[row], one.loc[many.names, name.upper()], 1e-5, 1e-5
            )


def test_mistakes_are_named(ring):
    with pytest.raises(InputError, match=r"MQ\.99 is no powered magnet"):
        ring.twiss({"MQ.99": 0.01})
    with pytest.raises(InputError, match="no stable optics"):
        ring.twiss(dict.fromkeys(ring.magnet_names, 1.0))
    with pytest.raises(InputError, match="no beam 3"):
        Ring.load("collider", beam=3)
