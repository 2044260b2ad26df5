"""A lattice is what its files leave in MAD-X: their errors and their direction too."""

import numpy as np
import pytest
from cpymad.madx import Madx

import betatron
from betatron import Ring
from betatron.optics.lattice.madx.sources import find_source

RING = """
qf: quadrupole, l=0.5, k1={bv}*0.61; qd: quadrupole, l=0.5, k1={bv}*0.58, tilt=pi/2;
sf: sextupole, l=0.2, k2=9; b: sbend, l=2, angle={bv}*twopi/16; d: drift, l=0.5; bpm: monitor; middle: marker;
cell: line=(qf, d, bpm, sf, b, d, qd, d, bpm, b, d);
ring: line=(3*cell, middle, 5*cell);
beam, particle=electron, energy=3, bv={bv}; use, period=ring;
"""
ERRORS = """
select, flag=error, range=qf[1]; efcomp, order=1, radius=1, dknr={0, 0.08};
select, flag=error, clear; select, flag=error, range=qd[5]; efcomp, dkn={0, 0.004};
select, flag=error, clear; select, flag=error, range=b[2]; efcomp, dkn={0, 0.002};
select, flag=error, clear; select, flag=error, range=sf[7]; ealign, dx=1e-3;
"""


def beta_at_bpms(text):
    with Madx(stdout=False) as madx:
        madx.input(text)
        table = madx.twiss()
        return np.array([table.betx, table.bety]).T[table.keyword == "monitor"]


@pytest.mark.parametrize("bv", [1, -1])
@pytest.mark.parametrize("beams", ["", '[[beams]]\nsequence = "ring"\nstart = "middle"'])
def test_errors_and_direction_outlast_the_recipe(tmp_path, bv, beams):
    text = RING.format(bv=f"({bv})") + ERRORS
    (tmp_path / "ring.madx").write_text(text)
    (tmp_path / "lattice.toml").write_text(f'files = ["ring.madx"]\nenergy = 3\n{beams}')
    ring, expected = Ring.load(tmp_path), beta_at_bpms(text)
    assert np.std(expected / beta_at_bpms(text.removesuffix(ERRORS))) > 0.02
    found = ring.twiss().loc[ring.bpm_names, ["BETX", "BETY"]]
    np.testing.assert_allclose(found, np.roll(expected, -6 if beams else 0, axis=0), rtol=1e-6)
    assert ring.direction == bv
    assert ring.k1l.max() == pytest.approx(0.305 * 1.08)


def test_madx_simulates_a_lattice_with_errors_and_tilts_as_the_kernel_does(tmp_path):
    (tmp_path / "ring.madx").write_text(RING.format(bv=1) + ERRORS)
    summary = betatron.run(
        "simulate.optics", model=[str(tmp_path / "ring.madx")], samples=8, out=tmp_path / "out"
    ).summary
    [gap] = summary["madx_gaps"]
    assert max(gap["phase"], gap["beta"]) < 1e-4


def test_a_lattice_that_was_registered_without_its_errors_gets_them(tmp_path):
    (tmp_path / "plain.madx").write_text(RING.format(bv=1))
    (tmp_path / "ring.madx").write_text(RING.format(bv=1) + ERRORS)
    folder = betatron.run("register.lattice", model=tmp_path / "ring.madx", out=tmp_path / "lattice").folder
    old = Ring.load(tmp_path / "plain.madx").elements.loc[:, :"K2L"]
    old.attrs = {"version": 1, "beams": 1, "bv": 1, "digest": find_source(folder).digest}
    old.to_parquet(folder / "tables/beam1.parquet")
    assert Ring.load(folder).k1l.max() == pytest.approx(0.305 * 1.08)


@pytest.mark.parametrize("bv", [1, -1])
def test_a_turned_magnets_error_and_its_files_have_the_right_sign(tmp_path, bv):
    """Each name is used once here, so errors.tfs serves, and must carry the lattice's own errors too."""
    cells = "".join(
        f"qf{n}: qf, at={10 * n + 1}; f{n}: monitor, at={10 * n + 2};"
        f"qd{n}: qd, at={10 * n + 6}; d{n}: monitor, at={10 * n + 7};"
        for n in range(13)
    )
    design = (
        f"qf: quadrupole, l=1, k1={bv * 0.27}; qd: quadrupole, l=1, k1={bv * 0.26}, tilt=pi/2;"
        f"ring: sequence, l=130; {cells} endsequence; beam, bv={bv}; use, sequence=ring;"
        "select, flag=error, range=qd2; efcomp, dkn={0, 0.005}; ealign, ds=0.01; select, flag=error, clear;"
    )
    machine = design + f"select, flag=error, range=qd7; efcomp, dkn={{0, {bv * 0.26 * 0.02}}};"
    for name, text in (("design", design), ("machine", machine)):
        (tmp_path / f"{name}.madx").write_text(text)
    measured = betatron.Measurement.simulate(Ring.load(tmp_path / "machine.madx"), 2e-5, seed=0)
    result = betatron.find_magnet_errors(tmp_path / "design.madx", measured, max_change=0.05)
    assert result.table.set_index("NAME")["ERROR"]["QD7"] == pytest.approx(0.02, abs=5e-4)
    result.write(tmp_path / "out")
    fitted = f'{design} readmytable, file="{tmp_path}/out/beam1/errors.tfs", table=t; seterr, table=t;'
    corrected = f'{machine} call, file="{tmp_path}/out/correction/changeparameters_iter_correct.madx";'
    nominal, true = beta_at_bpms(design), beta_at_bpms(machine)
    beating = np.std(true / nominal)
    assert np.std(beta_at_bpms(fitted) / true) < beating / 50
    assert np.std(beta_at_bpms(corrected) / nominal) < beating / 10
