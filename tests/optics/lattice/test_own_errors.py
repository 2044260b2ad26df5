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
