"""Phases that were measured off momentum, with MAD-X as the truth, or that run backwards."""

from dataclasses import replace
from importlib.resources import files

import numpy as np
import pytest
from cpymad.madx import Madx

from betatron import InputError, Ring, find_magnet_errors
from betatron.optics.linear.twiss import nominal_optics
from tests.support.optics import beta_error, measure, optics_with, random_errors

OFFSET = 2e-3


@pytest.fixture(scope="module", params=[1, -1])
def case(request):
    """A ring, its true optics on momentum, and a measurement whose MODEL column is off momentum too."""
    rng, sequence = np.random.default_rng(3), f"colliderb{1 if request.param > 0 else 2}"
    with Madx(stdout=False) as madx:
        madx.call(str(files("betatron.optics.lattice") / "built_in/collider/collider.madx"))
        madx.beam(sequence=sequence, bv=request.param, energy=450)
        madx.use(sequence)
        ring = Ring.load(madx.twiss())

        def off_momentum():
            table = madx.twiss(deltap=str(OFFSET))
            return np.array([table.mux, table.muy])[:, ring.rows.clip(max=len(table.mux) - 1)]

        model = np.diff(off_momentum()[:, ring.bpms]) % 1
        errors = random_errors([ring], rng, 0.3)
        for name, error in errors.items():
            madx.elements[name].k1 *= 1 + error
        [true] = optics_with([ring], errors)
        measured = measure(ring, replace(true, phase=off_momentum()), rng, noise=1e-4)
    phases = tuple(pairs.assign(MODEL=one) for pairs, one in zip(measured.phases, model, strict=True))
    return ring, true, replace(measured, phases=phases)


def without_model(measured):
    return replace(measured, phases=tuple(pairs.assign(MODEL=np.nan) for pairs in measured.phases))


@pytest.mark.parametrize("told_by", ["model column", "header", "option", "phases alone"])
def test_the_machine_on_momentum_is_found(case, told_by):
    ring, true, measured = case
    if told_by != "model column":
        measured = replace(
            without_model(measured), headers={"DPP": str(OFFSET)} if told_by == "header" else {}
        )
    options = {"momentum_offset": OFFSET} if told_by == "option" else {}
    result = find_magnet_errors(ring, measured, correct=False, **options)
    summary = result.summary
    assert summary.beams[0].momentum_offset == pytest.approx(OFFSET, rel=0.2)
    assert "was measured off momentum" in summary.warnings[0]
    assert beta_error(ring, result.estimate.optics[0], true) < 2 * summary.beta_sigma
    assert beta_error(ring, result.estimate.as_measured(1), true) > 0.02
    assert max(one.residual_after for one in summary.planes) < 3e-4
    assert not summary.suspects


def test_a_model_without_sextupoles_names_the_offset(case):
    ring, _, measured = case
    plain = Ring.load(ring.twiss().drop(columns="K2L"))
    with pytest.raises(InputError, match=r"off momentum, at Δp/p ≈ 2.0e-03, .* no sextupole strengths"):
        find_magnet_errors(plain, replace(without_model(measured), headers={"DPP": "0.002"}))


def test_weak_gradients_are_not_taken_for_an_offset(ring, rng):
    [true] = optics_with([ring], random_errors([ring], rng, 0.3) - 3e-3)
    result = find_magnet_errors(ring, measure(ring, true, rng, noise=1e-4), correct=False)
    assert result.summary.beams[0].momentum_offset == 0
    assert beta_error(ring, result.estimate.optics[0], true) < 0.002


def test_the_real_offset_is_named(reference_data):
    folder = reference_data / "optics/lhc2012_40cm"
    with pytest.raises(InputError, match=r"off momentum, at Δp/p ≈ [56]\.\de-04"):
        find_magnet_errors(folder / "model_b1", folder / "b1_off_momentum")


def test_the_opposite_direction_is_named(ring, rng):
    good = measure(ring, nominal_optics(ring), rng)
    x, y = good.phases
    mirrored = y.assign(PHASE=-y["PHASE"] % 1)
    backwards = x.assign(NAME=x["NAME2"], NAME2=x["NAME"])[::-1]
    for phases, message in (((x, mirrored), "y phases advance"), ((backwards, y), "x pairs run")):
        with pytest.raises(InputError, match=f"{message} in the opposite direction"):
            find_magnet_errors(ring, replace(good, phases=phases))
