"""Driven phases. The truth is MAD-X's ring with a thin lens that moves its tunes to the drive's."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from betatron import InputError, Measurement, Ring, find_magnet_errors
from betatron.optics.lattice.madx.session import start_madx
from betatron.optics.lattice.madx.tables import COLUMNS

CELL = """qf{0}: quadrupole, l=1, k1={2}, at={1}+0.5; bpm{0}a: monitor, at={1}+1.2; b, at={1}+3;
kicker{0}: tkicker, at={1}+4.5; {4} qd{0}: quadrupole, l=1, k1={3}, at={1}+5.5; bpm{0}b: monitor, at={1}+6.2;
b, at={1}+8;"""
OFFSETS, EXCITER = np.array([-0.012, 0.015]), 7


def twiss(errors, lens=(0.0, 0.0)):
    k1 = np.array([0.2583, -0.2353]) * (1 + errors)
    matrix = f"lens: matrix, rm21={lens[0]}, rm43={lens[1]}, at={10 * EXCITER}+4.5;"
    cells = "".join(CELL.format(n, 10 * n, *k1[n], matrix * (n == EXCITER)) for n in range(len(k1)))
    with start_madx() as madx:
        madx.run(f"b: sbend, l=2, angle=pi/24; ring: sequence, l=240; {cells} endsequence;")
        madx.run("beam, energy=450; use, sequence=ring;")
        return madx.twiss(COLUMNS).set_index("NAME")


def free_and_driven(errors):
    free = twiss(errors)
    tunes, beta = free[["MUX", "MUY"]].iloc[-1].to_numpy(), free.loc["LENS", ["BETX", "BETY"]].to_numpy(float)
    turn = 2 * np.pi * tunes
    return (
        free,
        twiss(errors, 2 * (np.cos(turn + 2 * np.pi * OFFSETS) - np.cos(turn)) / (beta * np.sin(turn))),
        tunes,
    )


@pytest.fixture(scope="module")
def case():
    errors = np.random.default_rng(3).normal(0, 1e-3, (24, 2))
    return free_and_driven(0 * errors), free_and_driven(errors)


def phases(table, tunes, model=None, **headers):
    rng, bpms, found = np.random.default_rng(0), table.index[table["KEYWORD"] == "MONITOR"], {}
    for letter in "XY":
        columns = {
            f"PHASE{letter}": np.diff(rng.normal(table.loc[bpms, f"MU{letter}"], 1e-4)),
            f"ERRPHASE{letter}": 1.4e-4,
        }
        columns |= {} if model is None else {f"PHASE{letter}MDL": np.diff(model.loc[bpms, f"MU{letter}"])}
        found[letter.lower()] = pd.DataFrame({"NAME": bpms[:-1], "NAME2": bpms[1:]} | columns)
        found[letter.lower()].attrs = {"Q1": tunes[0], "Q2": tunes[1]} | headers
    return found


def fit(design, driven, free=None, **options):
    tables = {f"phase_driven_{plane}": table for plane, table in driven.items()}
    tables |= {f"phase_{plane}": table for plane, table in (free or {}).items()}
    return find_magnet_errors(Ring.load(design), Measurement.from_tables(**tables), **options)


def beta_error(result, true):
    ours = result.twiss().set_index("NAME").filter(like="BPM", axis=0)[["BETX", "BETY"]]
    return np.sqrt(np.mean((ours / true.loc[ours.index, ours.columns] - 1).to_numpy() ** 2))


@pytest.mark.parametrize(
    "known", ["by option", "by header", "by model columns", "by the data", "as omc3 writes"]
)
def test_the_free_optics_follow_from_driven_phases(case, known):
    (design, driven_design, _), (true, driven, tunes) = case
    tables, options = phases(driven, tunes + OFFSETS), {}
    if known == "by option":
        options = {"exciter": f"kicker{EXCITER}"}
    elif known == "by header":
        tables = phases(driven, tunes + OFFSETS, EXCITER_X=f"KICKER{EXCITER}", EXCITER_Y=f"KICKER{EXCITER}")
    elif known == "by model columns":
        tables = phases(driven, tunes + OFFSETS, driven_design)
    elif known == "as omc3 writes":
        tables = phases(driven, tunes, driven_design, **{"Measure_optics:version": "0.29.0"})
    result = fit(design, tables, phases(true, tunes) if known == "by the data" else None, **options)
    assert result.problem.beams[0].measurement.driven.exciters == (f"KICKER{EXCITER}",) * 2
    assert beta_error(result, true) < 2e-3 < 0.1 * (driven["BETX"] / true["BETX"]).std()
    assert result.estimate.optics[0].tunes == pytest.approx(tunes, abs=5e-4)
    assert not result.summary.suspects


def test_wrong_natural_tunes_blame_no_magnet(case):
    (design, _, _), (true, driven, tunes) = case
    stated = phases(true, tunes + np.array([0.005, -0.001]))
    result = fit(design, phases(driven, tunes + OFFSETS), stated, exciter=f"kicker{EXCITER}")
    assert not result.summary.suspects
    assert result.estimate.optics[0].tunes == pytest.approx(tunes, abs=5e-4)
    assert beta_error(result, true) < 2e-3


def test_the_exciters_neighbour_is_no_suspect_in_real_data(reference_data):
    case = reference_data / "optics/lhc2012_40cm"
    summary = find_magnet_errors(case / "model_b1", case / "b1").summary
    assert not summary.suspects and "kq6.l4b1" not in summary.at_limit
    assert any("the exciter acts unlike" in warning for warning in summary.warnings)
    assert summary.coupling[0].residual_held_out < 0.005 < 0.05 * summary.coupling[0].f1001


def test_nor_is_it_with_only_the_free_phases_that_were_derived(reference_data):
    case = reference_data / "optics/lhc2012_40cm"
    ring, free = Ring.load(case / "model_b1"), Measurement.load(case / "b1").free_and_uncoupled()
    summary = find_magnet_errors(ring, free, correct=False).summary
    assert not summary.suspects
    assert any("a trained model can't use f1001 and f1010" in warning for warning in free.warnings)
    unmarked = find_magnet_errors(ring, replace(free, is_compensated=False), correct=False).summary
    assert any("MQY.6L4.B1 stands beside MKQA.6L4.B1" in warning for warning in unmarked.warnings)


def test_what_a_driven_measurement_lacks_is_named(case):
    (design, _, _), (_, driven, tunes) = case
    with pytest.raises(InputError, match="no element nowhere"):
        fit(design, phases(driven, tunes + OFFSETS), exciter="nowhere")
    with pytest.raises(InputError, match="name the element as `exciter`"):
        fit(design, phases(driven, (0, 0)))
    with pytest.raises(InputError, match="no file gives the drive's tunes"):
        fit(design, phases(driven, (0, 0)), exciter=f"kicker{EXCITER}")
