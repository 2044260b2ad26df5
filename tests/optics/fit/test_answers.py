"""What the fit finds in machines whose errors are known."""

from dataclasses import replace

import numpy as np
import pytest

import betatron
from betatron import BetatronError, InputError, find_magnet_errors
from betatron.optics.fit import solve
from betatron.optics.linear.twiss import nominal_optics, twiss
from tests.support.optics import (
    beta_error,
    gaussian_sigma,
    held_out,
    measure,
    optics_with,
    random_errors,
    values_at,
)


def fit_both(rings, errors, rng, **how):
    true = optics_with(rings, errors)
    return find_magnet_errors(
        rings, [measure(*beam, rng, **how) for beam in zip(rings, true, strict=True)]
    ), true


@pytest.mark.parametrize(("scale", "stated"), [(1, 1), (1, 0), (1, 0.2), (3, 1)])
def test_error_bars_are_calibrated_whatever_the_files_state(rings, rng, scale, stated):
    magnets, betas, dispersions, sums = [], [], [], []
    while len(magnets) < 16:
        errors = random_errors(rings, rng, scale)
        if not all(optics_with(rings, errors)):
            continue
        result, true = fit_both(rings, errors, rng, stated=stated)
        table, fitted = result.table.set_index("NAME"), result.twiss(2)
        magnets += [(table["ERROR"] - errors).abs() < gaussian_sigma(table)]
        betas += [np.abs(fitted["BETY"] - true[1].beta[1]) < fitted["ERRBETY"]]
        dispersions += [np.abs(fitted["DX"] - true[1].dispersion[0]) < fitted["ERRDX"]]
        for row in result.estimate.combinations.query("NAME.str.startswith('Q2A')").itertuples():
            halves = errors.filter(regex=rf"MQXB\.[AB]2{row.NAME[-2:]}")
            sums.append(abs(row.ERROR - halves.mean()) < row.SIGMA)
        assert beta_error(rings[1], result.estimate.optics[1], true[1]) < 0.005
    assert 0.63 < np.mean(magnets) < 0.75
    assert all(0.5 < np.mean(within) < 0.87 for within in (betas, dispersions, sums))


def test_resolved_tells_measured_magnets_from_guessed_ones(rings, rng):
    result, _ = fit_both(rings, random_errors(rings, rng), rng)
    resolved = result.table.groupby("FAMILY")["RESOLVED"].mean()
    assert resolved["MQ"] > 0.7
    assert resolved["MQT"] < 0.05
    seen = result.table[result.table["RESOLVED"] > 0.5]
    assert np.mean(seen["SIGMA"] < 1.01 * gaussian_sigma(seen)) > 0.9
    assert result.table["NAME"].str.startswith("MQX").sum() == 16
    assert sorted(result.table["RANK"]) == list(range(1, len(result.table) + 1))
    assert (result.summary.suspects, result.summary.rejected, result.summary.warnings) == ([], [], [])


def test_the_bar_of_a_magnet_that_the_readings_miss_allows_for_a_fault(ring, rng):
    for _ in range(5):
        errors = random_errors([ring], rng)
        trim = rng.choice(errors.index[errors.index.str.startswith("MQT.")])
        errors[trim] = 12 * 15e-4
        row = fit_both([ring], errors, rng)[0].table.set_index("NAME").loc[trim]
        assert 5 * row["PRIOR"] < abs(row["ERROR"] - errors[trim]) < 5 * row["SIGMA"]


def test_faulty_magnets_come_first_and_keep_their_errors(rings, rng):
    errors = random_errors(rings, rng)
    errors[["MQ.15R1.B1", "MQ.22R5.B2"]] = 0.02, -0.025
    result, _ = fit_both(rings, errors, rng)
    first = result.table.nsmallest(2, "RANK").set_index("NAME")
    assert set(first.index) == {one.name for one in result.summary.suspects} == {"MQ.15R1.B1", "MQ.22R5.B2"}
    np.testing.assert_allclose(first["ERROR"], errors[first.index], rtol=0.15)


def test_a_wrong_circuit_is_a_suspect(rings, rng):
    errors = random_errors(rings, rng)
    errors[errors.index.str.fullmatch(r"MQ\.\d*[13579]R5\.B1|MQ\.\d*[02468]R5\.B2")] += 0.015
    suspect = fit_both(rings, errors, rng)[0].summary.suspects[0]
    assert suspect.name in ("kqf.a56", "kqd.a56")
    assert suspect.error == pytest.approx(0.015, abs=1.5e-3)


def test_faulty_bpms_are_named_and_change_nothing(ring, machine, rng):
    faults = {"BPM.12R1.B1": 0.5, "BPM.13R1.B1": 0.5, "BPM.20R5.B1": 0.03, "BPMSW.1R1.B1": 0.5}
    result = find_magnet_errors([ring], [measure(ring, machine, rng, offsets=faults)])
    named = {(one.name, one.quantity, one.reason) for one in result.summary.rejected}
    reasons = {name: "reversed" if size == 0.5 else "faulty" for name, size in faults.items()}
    assert named == {(name, f"phase {plane}", reasons[name]) for name in faults for plane in "xy"}
    assert beta_error(ring, result.estimate.optics[0], machine) < 0.004


def test_a_jump_of_the_measured_phase_is_not_a_magnet(ring, machine, rng):
    later = ring.names[ring.bpms][50:]
    result = find_magnet_errors([ring], [measure(ring, machine, rng, offsets=dict.fromkeys(later, 0.28))])
    assert {(one.name, one.reason) for one in result.summary.rejected} == {(later[0], "jump")}
    assert beta_error(ring, result.estimate.optics[0], machine) < 0.004


@pytest.mark.parametrize("tunes", [(np.nan, np.nan), (0.0, 0.0), (0.72, 0.69)])
def test_missing_or_nonsense_tunes_are_not_used(ring, machine, rng, tunes):
    result = find_magnet_errors([ring], [replace(measure(ring, machine, rng), tunes=tunes)])
    np.testing.assert_allclose(result.estimate.optics[0].tunes, machine.tunes, atol=2e-3)


def test_order_gaps_and_unknown_bpms_in_the_files(ring, machine, rng):
    clean = measure(ring, machine, rng)
    renamed = [table.replace("BPM.20R1.B1", "BPM.NEW.B1") for table in clean.phases]
    cycled = [table.iloc[np.r_[40 : len(table), 0:39]] for table in renamed]
    result = find_magnet_errors([ring], [replace(clean, phases=tuple(cycled))])
    assert result.summary.planes[0].pairs == len(ring.bpms) - 3
    assert beta_error(ring, result.estimate.optics[0], machine) < 0.004


def test_error_bars_grow_where_bpms_are_missing(ring, machine, rng):
    gap = ring.bpms[15:25]
    full = measure(ring, machine, rng)
    with_all, with_gap = (
        find_magnet_errors([ring], [one]).twiss() for one in (full, full.without(ring.names[gap]))
    )
    assert (with_gap["ERRBETX"] / with_all["ERRBETX"]).iloc[gap[2:-2]].min() > 1.5
    assert (np.abs(with_gap["BETX"] - machine.beta[0]) / with_gap["ERRBETX"]).max() < 4


def test_a_file_cut_between_rows_gets_a_warning(ring, machine, rng):
    full = measure(ring, machine, rng)
    result = find_magnet_errors([ring], [replace(full, phases=(full.phases[0], full.phases[1][:40]))])
    [warning] = result.summary.warnings
    assert warning.startswith("Beam 1 y: ")
    assert "cut off" in warning


def test_a_ridge_model_can_stand_in_for_the_fit(rings, collider_case, tmp_path):
    samples = betatron.run("simulate.optics", out=tmp_path / "samples", model=["collider"], samples=3000)
    ridge = betatron.run("train.ridge", out=tmp_path / "ridge", dataset=samples, features="phases")
    folders = [collider_case[0] / beam for beam in ("b1", "b2")]
    by_ridge, by_fit = (find_magnet_errors(rings, folders, method=method) for method in (ridge, "fit"))
    by_ridge.write(tmp_path / "out")
    summary = by_ridge.summary
    assert (summary.method, list(by_ridge.table)) == ("ridge", list(by_fit.table))
    assert by_fit.summary.residual_held_out < summary.residual_held_out < summary.planes[0].residual_before
    assert summary.beta_beating_corrected < summary.beta_beating / 2
    assert np.corrcoef(by_ridge.table["ERROR"], collider_case[1][by_ridge.table["NAME"]])[0, 1] > 0.5


def test_dispersion_and_k_modulation_add_to_the_phases(ring, machine, rng):
    phases = measure(ring, machine, rng, noise=3e-3)
    beside = ring.bpms[np.char.startswith(ring.names[ring.bpms], "BPMSW")]
    beta = tuple(values_at(ring, beside, one[beside], 1e-3 * one[beside]) for one in machine.beta)
    # The analysis gets the dispersion's scale a little wrong.
    noisy = rng.normal(1.02 * machine.normalised_dispersion[ring.bpms], 2e-4)
    more = replace(phases, beta=beta, dispersion=values_at(ring, ring.bpms, noisy, 0.0))
    plain, rich = (find_magnet_errors([ring], [one]) for one in (phases, more))
    misses = [np.std(one.twiss()["DX"] - machine.dispersion[0]) for one in (plain, rich)]
    assert misses[1] < misses[0] / 2
    for before, star in zip(plain.summary.beta_star, rich.summary.beta_star, strict=True):
        assert star.sigma < before.sigma
        assert abs(star.beta - machine.beta["xy".index(star.plane), ring.node_of[star.name]]) < 3 * star.sigma


def test_held_out_residual_is_what_refitting_gives(ring, machine, rng):
    measured = measure(ring, machine, rng)
    result = find_magnet_errors([ring], [measured])
    refitted = held_out(ring, measured, lambda shown: find_magnet_errors([ring], [shown]).estimate.optics[0])
    assert result.summary.residual_held_out == pytest.approx(refitted, rel=0.15)
    assert all(
        one.residual_after < one.residual_held_out < one.residual_before for one in result.summary.planes
    )


def test_refusals_name_the_cause(rings, machine, rng):
    ring, good = rings[0], measure(rings[0], machine, rng)
    x, y = good.phases
    squeezed = ring.k1l * np.where(np.char.startswith(ring.names, "MQM.5"), 1.1, 1)
    other_optics = np.diff(twiss(ring, squeezed).phase[0, ring.bpms])
    driven = ring.k1l + 1e-3 * (np.arange(len(ring.s)) == ring.bpms[30])
    cases = {
        "other beam's model": measure(rings[1], nominal_optics(rings[1]), rng),
        "another ring's model": replace(good, phases=(x.assign(NAME="BPH.1"), y.assign(NAME="BPV.1"))),
        "too few BPMs: 5 pairs in y": replace(good, phases=(x, y[:5])),
        "too few BPMs: 0 pairs in x": replace(good, phases=(x[:0], y[:0])),
        "the y plane is noise": replace(good, phases=(x, y.assign(PHASE=rng.random(len(y))))),
        "the x plane is noise": replace(good, phases=(x.assign(PHASE=rng.normal(x["PHASE"], 0.05)), y)),
        "was analysed with other optics|as driven motion": replace(
            good, phases=(x.assign(MODEL=other_optics), y)
        ),
        "as driven motion": replace(
            good, phases=(x.assign(MODEL=np.diff(twiss(ring, driven).phase[0, ring.bpms])), y)
        ),
    }
    for message, measurement in cases.items():
        with pytest.raises(BetatronError, match=f"^simulated: .*({message})"):
            find_magnet_errors([ring], [measurement])
    with pytest.raises(InputError, match="has the same phases"):
        find_magnet_errors([ring], [good, good])


def test_a_fit_that_does_not_converge_fails(ring, machine, rng, monkeypatch):
    monkeypatch.setattr(solve, "MAX_ITERATIONS", 3)
    with pytest.raises(solve.FitError, match="didn't converge"):
        find_magnet_errors([ring], [measure(ring, machine, rng)])


def test_writing_over_a_result_leaves_none_of_its_files(rings, rng, tmp_path):
    both, _ = fit_both(rings, random_errors(rings, rng), rng)
    both.write(tmp_path / "reused")
    one, _ = fit_both(rings[:1], random_errors(rings[:1], rng), rng)
    plainer = replace(one, estimate=replace(one.estimate, combinations=None))
    for name in ("reused", "fresh"):
        plainer.write(tmp_path / name)
    reused, fresh = (betatron.Result(tmp_path / name).files for name in ("reused", "fresh"))
    assert reused == fresh
