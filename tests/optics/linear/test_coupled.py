"""Coupled and driven optics, held to MAD-X and to plain tracking."""

import numpy as np
import pytest

from betatron.optics.lattice.madx.sequences import open_beam
from betatron.optics.lattice.recipe import BUILT_IN, read_recipe
from betatron.optics.lattice.ring import TWISS_COLUMNS, ring_from_twiss
from betatron.optics.linear.coupled import coupled_magnets
from betatron.optics.linear.motion import Drive
from betatron.optics.linear.resonances import closest_approach
from betatron.optics.linear.strengths import Strengths
from betatron.optics.linear.twiss import nominal_optics, twiss
from tests.support.coupling import COUPLING_COLUMNS, driving_terms_of, set_machine
from tests.support.optics import lhc_beam


def check_rolls(madx, direction, rng, size, shift=0.0):
    """`shift` scales the focusing gradients, which moves the tunes. Returns the largest |f1001|."""
    ring = ring_from_twiss(madx.twiss((*TWISS_COLUMNS, "ANGLE", "E2")), direction)
    rolls = dict(zip(ring.magnet_names, rng.normal(0, size, len(ring.magnet_names)).tolist(), strict=True))
    errors = {name: shift for name in ring.magnet_names if ring.k1l[ring.node_of[name]] > 0}
    angles = np.array([rolls.get(name, 0.0) for name in ring.names.tolist()])
    set_machine(madx, ring, ring.k1l + shift * ring.k1l.clip(min=0), angles)
    ours, theirs = ring.twiss(errors, rolls), madx.twiss((*TWISS_COLUMNS, *COUPLING_COLUMNS))
    np.testing.assert_allclose(ours[["BETX", "BETY"]], theirs[["BETX", "BETY"]], rtol=1e-6)
    np.testing.assert_allclose(ours[["MUX", "MUY"]], theirs[["MUX", "MUY"]], atol=1e-6, rtol=0)
    np.testing.assert_allclose(ours[["DX", "DY"]], theirs[["DX", "DY"]], atol=1e-4, rtol=0)
    np.testing.assert_allclose(
        ours[["R11", "R12", "R21", "R22"]], theirs[["R11", "R12", "R21", "R22"]], 1e-4, 1e-4
    )
    for name, term in driving_terms_of(theirs).items():
        np.testing.assert_allclose(ours[f"{name}R"] + 1j * ours[f"{name}I"], term, atol=1e-6, rtol=0)
    return np.hypot(ours["F1001R"], ours["F1001I"]).max()


@pytest.mark.parametrize("number", [1, 2])
@pytest.mark.parametrize("near_resonance", [False, True])
def test_rolled_collider_matches_madx(number, near_resonance, rng):
    recipe = read_recipe(BUILT_IN["collider"])
    with open_beam(BUILT_IN["collider"], recipe, recipe.beams[number - 1]) as madx:
        largest = check_rolls(madx, 3 - 2 * number, rng, 1e-3, 0.9e-3 * near_resonance)
    assert largest > (0.2 if near_resonance else 0.01)


@pytest.mark.parametrize("number", [1, 2])
def test_rolled_lhc_matches_madx(reference_data, number, rng):
    with open_beam(
        reference_data / "lattices/lhc2018", *lhc_beam(number, ["main.seq", "opticsfile.1"])
    ) as madx:
        assert check_rolls(madx, 3 - 2 * number, rng, 3e-4) > 0.01


@pytest.fixture
def rolled(ring, rng):
    return Strengths(ring.k1l).rolled(rng.normal(0, 5e-4, len(ring.s)))


def test_c_minus_is_the_closest_approach_of_the_tunes(ring, rolled):
    focusing = ring.k1l.clip(min=0)
    scan = [
        twiss(ring, Strengths(rolled.k1l + size * focusing, rolled.k1sl))
        for size in np.linspace(0, 3e-3, 300)
    ]
    closest = min(abs(optics.tunes[0] - optics.tunes[1]) for optics in scan if optics)
    assert closest > 2e-3
    assert abs(closest_approach(twiss(ring, rolled), ring.s)) == pytest.approx(closest, rel=0.02)


@pytest.mark.parametrize("plane", [0, 1])
def test_driven_motion_is_what_a_slowly_ramped_exciter_leaves(ring, rolled, plane):
    optics, ramp = twiss(ring, rolled), 20_000
    drive = Drive(len(ring.s) // 3, optics.tunes[plane] % 1 + (-0.012, 0.015)[plane])
    steps = (
        coupled_magnets(rolled.k1l, rolled.k1sl, ring.length, ring.angle)[..., :4]
        @ ring.coupled_maps[..., :4]
    )
    to_exciter, to_end = (np.linalg.multi_dot(part[::-1]) for part in np.split(steps, [drive.node + 1]))
    state, kick = np.zeros(4, complex), np.eye(4)[2 * plane + 1]
    for turn in range(ramp):
        size = np.sin(np.pi / 2 * turn / ramp) ** 2 * np.exp(2j * np.pi * drive.tune * turn)
        state = to_end @ (to_exciter @ state + size * kick)
    tracked = []
    for node, step in enumerate(steps):
        state = step @ state + (node == drive.node) * np.exp(2j * np.pi * drive.tune * ramp) * kick
        tracked.append(state)
    ours = np.transpose([optics.oscillation(plane, drive).at(row, np.arange(len(steps))) for row in range(4)])
    factor = ours[0, 2 * plane] / tracked[0][2 * plane]
    np.testing.assert_allclose(factor * np.array(tracked), ours, atol=1e-3)


def test_without_skew_gradients_both_solutions_agree(ring):
    plain, coupled = nominal_optics(ring), nominal_optics(ring, coupled=True)
    np.testing.assert_allclose(coupled.basis, plain.basis, atol=1e-8)
    np.testing.assert_allclose(coupled.dispersion[:2], plain.dispersion, atol=1e-9)
