"""The ring model, its derivatives and its wiring, held to MAD-X."""

import numpy as np
import pandas as pd
import pytest

from betatron.optics.lattice.lhc import named_circuits
from betatron.optics.lattice.loading import load_rings
from betatron.optics.lattice.madx.scripts import error_table
from betatron.optics.lattice.madx.sequences import open_beam, set_errors
from betatron.optics.lattice.recipe import BUILT_IN, BeamRecipe, Recipe, read_recipe
from betatron.optics.lattice.ring import TWISS_COLUMNS, ring_from_twiss
from betatron.optics.linear.twiss import nominal_optics, twiss
from tests.support.optics import assert_same_optics, lhc_beam, write_model

COLUMNS = (*TWISS_COLUMNS, "ANGLE", "E2")
MIXED_RING = """
bf: sbend, l=3, angle={bv}*pi/8, e1=0.1, e2=0.15, k1={bv}*0.08;
bd: rbend, l=3, angle={bv}*pi/8, e2=0.05, k1=-{bv}*0.09;
thin: multipole, knl={{0, {bv}*0.01}};
ring: sequence, l=96;
{cells}
endsequence;
"""
CELL = """bf{0}: bf, at={1}+2; h{0}: hmonitor, at={1}+4; t{0}: thin, at={1}+5;
bd{0}: bd, at={1}+8; v{0}: vmonitor, at={1}+11;"""


def collider(number):
    recipe = read_recipe(BUILT_IN["collider"])
    return open_beam(BUILT_IN["collider"], recipe, recipe.beams[number - 1])


def check_against_madx(madx, direction, rng, size=2e-3):
    ring = ring_from_twiss(madx.twiss(COLUMNS), direction)
    change = ring.k1l * rng.normal(0, size, len(ring.s))
    change[ring.b2_nodes] = rng.normal(0, 3e-5, len(ring.b2_nodes))
    nodes = np.flatnonzero(change)
    set_errors(madx, error_table(dict(zip(ring.names[nodes], direction * change[nodes], strict=True))))
    optics = twiss(ring, ring.k1l + change)
    assert np.std(optics.beta / nominal_optics(ring).beta) > 0.005
    assert_same_optics(ring, optics, madx.twiss(COLUMNS))
    return ring


def check_wiring(madx, direction, rng):
    ring = ring_from_twiss(madx.twiss(COLUMNS), direction)
    circuits = named_circuits([ring])
    assert set(ring.magnets) <= set(circuits.effects[0].nonzero()[0])
    # The collider's main quadrupoles have one variable for all arcs.
    changes = pd.Series(rng.normal(0, 1e-7, len(circuits)), circuits.names)
    changes = changes[changes.index.isin(madx.variables()) | ~changes.index.str.match(r"kq[fd]\.")]
    madx.run("".join(f"{name} = {name};" for name in changes.index))
    madx.run("".join(f"{name} = {name} {change:+.9e};" for name, change in changes.items()))
    seen = madx.twiss(["K1L"])["K1L"].to_numpy()[ring.rows] - ring.k1l
    expected = circuits.only(changes.index).effects[0] @ changes.to_numpy()
    np.testing.assert_allclose(seen, expected, atol=1e-12)


@pytest.mark.parametrize("number", [1, 2])
def test_collider_matches_madx(number, rng):
    with collider(number) as madx:
        check_wiring(madx, 3 - 2 * number, rng)
        check_against_madx(madx, 3 - 2 * number, rng)


@pytest.mark.parametrize("number", [1, 2])
def test_lhc_matches_madx(reference_data, number, rng):
    files = ["main.seq", "opticsfile.24_ctpps2"]
    with open_beam(reference_data / "lattices/lhc2018", *lhc_beam(number, files)) as madx:
        check_wiring(madx, 3 - 2 * number, rng)
        ring = check_against_madx(madx, 3 - 2 * number, rng, size=2e-4)
    assert len(ring.b2_nodes) > 350


def test_beam_2s_circuits_act_alike_in_a_sequence_that_runs_forwards(rings):
    """As the LHC's beam 4 does: its table has the same K1L, but bv = 1."""
    backwards, forwards = (named_circuits([ring_from_twiss(rings[1].elements, bv)]) for bv in (-1, 1))
    np.testing.assert_array_equal(forwards.effects[0].toarray(), backwards.effects[0].toarray())


@pytest.mark.parametrize("bv", [1, -1])
def test_combined_function_bends_and_thin_lenses_match_madx(tmp_path, bv, rng):
    cells = "\n".join(CELL.format(cell, 12 * cell) for cell in range(8))
    (tmp_path / "ring.madx").write_text(MIXED_RING.format(bv=f"({bv})", cells=cells))
    beam = BeamRecipe(sequence="ring", bv=bv)
    with open_beam(tmp_path, Recipe(files=["ring.madx"], energy=450, beams=[beam]), beam) as madx:
        ring = check_against_madx(madx, bv, rng, size=1e-2)
    assert len(ring.magnets) == 24


def as_omc3_writes(table):
    return table[~table["KEYWORD"].isin(["DRIFT", "SBEND"])].drop(columns=["L", "ANGLE", "E2"])


def check_bare_table(full, bare, rng):
    for name in full.names[full.magnets]:
        assert bare.length[bare.node_of[name]] == pytest.approx(full.length[full.node_of[name]], abs=2e-3)
    errors = rng.normal(0, 3e-4, len(full.magnets))
    optics = []
    for ring in (full, bare):
        k1l = ring.k1l.copy()
        k1l[ring.magnets] *= 1 + errors
        optics.append(twiss(ring, k1l))
    np.testing.assert_allclose(optics[1].beta[:, bare.bpms], optics[0].beta[:, full.bpms], rtol=1e-5)
    np.testing.assert_allclose(optics[1].phase[:, bare.bpms], optics[0].phase[:, full.bpms], atol=1e-6)


@pytest.mark.parametrize("beam", [0, 1])
def test_lengths_come_back_from_the_optics(rings, beam, tmp_path, rng):
    full = rings[beam]
    # Here the dipoles have edge focusing, so unlike the LHC's they have to stay in the table.
    table = full.elements[full.elements["KEYWORD"] != "DRIFT"][list(TWISS_COLUMNS)].drop(columns="L")
    [bare] = load_rings(write_model(tmp_path / "twiss_elements.dat", table, full.direction))
    assert bare.direction == full.direction
    check_bare_table(full, bare, rng)


@pytest.mark.parametrize("beam", ["b1", "b2"])
def test_lhc_table_needs_neither_lengths_nor_dipoles(reference_data, beam, tmp_path, rng):
    [full] = load_rings(reference_data / f"optics/lhc2016_40cm_models/model_{beam}")
    [bare] = load_rings(write_model(tmp_path / "bare.tfs", as_omc3_writes(full.elements), full.direction))
    check_bare_table(full, bare, rng)
    [new] = load_rings(reference_data / f"optics/lhc2025_30cm_models/model_{beam}")
    lengths = pd.Series(new.length, new.names)
    np.testing.assert_allclose(lengths.filter(regex=r"^MQ\."), 3.1, atol=1e-4)
    np.testing.assert_allclose(lengths.filter(regex=r"^MQT\."), 0.32, atol=2e-3)


def test_old_table_without_keywords_or_the_rings_ends(ring, tmp_path):
    path = write_model(tmp_path / "twiss.tfs", ring.elements[list(TWISS_COLUMNS)].drop(columns="KEYWORD"))
    lines = path.read_text().splitlines()
    kept = [line for line in lines if not any(word in line for word in ("DRIFT", "$START", "$END", '"IP1"'))]
    path.write_text("\n".join(kept))
    [old] = load_rings(path)
    assert list(old.names[old.bpms]) == list(ring.names[ring.bpms])
    assert_same_optics(old, nominal_optics(old), ring.elements)
