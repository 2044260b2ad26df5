"""Error bars and headlines are what the true machine shows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from betatron import Measurement, find_magnet_errors
from betatron.arrays import rms
from betatron.files.tfs import write_table
from betatron.optics.linear.twiss import nominal_optics
from tests.support.optics import beta_error, measure, optics_with, random_errors, values_at, write_phases
from tests.support.small_rings import random_case, small_rings


def test_small_rings_keep_their_promises(rng):
    magnets, betas, ratios, sizes = [], [], [], set()
    for ring in small_rings(rng, 24):
        errors, true, measured = random_case(ring, rng)
        result = find_magnet_errors(ring, measured, max_change=0.05)
        magnets.append((result.table["ERROR"] - errors.to_numpy()) / result.table["SIGMA"])
        fitted = result.twiss()
        betas.append(((fitted["BETX"] - true.beta[0]) / fitted["ERRBETX"]).iloc[ring.bpms])
        corrected = nominal_optics(result.correction.apply(ring.with_errors(errors.to_dict())))
        ratios.append(
            beta_error(ring, corrected, nominal_optics(ring)) / result.summary.beta_beating_corrected
        )
        sizes.add(len(ring.bpms))
    assert min(sizes) == 8
    for pulls in map(np.concatenate, (magnets, betas)):
        assert 0.7 < rms(pulls) < 1.25
        assert np.abs(pulls).max() < 5
    assert 0.6 < rms(np.array(ratios)) < 1.25


@pytest.mark.parametrize("modulated", [False, True])
def test_beta_star_allows_for_an_uncertain_waist(ring, rng, modulated):
    """Without BPMs near the triplets, and with large errors in them, the waist's square dominates."""
    prior = pd.DataFrame({"PATTERN": ["MQX", "MQ"], "RMS": [6e-3, 1e-3]})
    far = ring.bpms[~np.char.startswith(ring.names[ring.bpms], "BPMS")]
    stars, waists, shifts, inside = [], [], [], []
    while len(stars) < 80:
        errors = random_errors([ring], rng)
        errors[:] = rng.normal(0, np.where(errors.index.str.startswith("MQX"), 6e-3, 1e-3))
        if not (true := optics_with([ring], errors)[0]):
            continue
        measured = measure(ring, true, rng, bpms=(far, far))
        if modulated:
            read = true.beta[:, ring.ips] * rng.normal(1, 0.01, (2, 2))
            measured = replace(
                measured, beta=tuple(values_at(ring, ring.ips, one, 0.01 * one) for one in read)
            )
        result = find_magnet_errors(ring, measured, prior=prior, correct=False)
        for star in result.summary.beta_star:
            at = "xy".index(star.plane), ring.node_of[star.name]
            beta, alpha = true.beta[at], true.alpha[at]
            stars.append((star.beta - beta) / star.sigma)
            waists.append((star.waist - alpha * beta / (1 + alpha**2)) / star.waist_sigma)
            shifts.append((star.beta - result.estimate.optics[0].beta[at]) / star.sigma)
            inside.append(star.low < beta < star.high)
    assert modulated or np.mean(shifts) > 0.15
    assert np.mean(inside) > 0.88
    for pulls in map(np.array, (stars, waists)):
        assert 0.75 < rms(pulls) < 1.3
        assert abs(pulls.mean()) < 0.3


def test_a_fault_with_a_twin_widens_both_error_bars(ring, rng):
    for _ in range(4):
        errors = random_errors([ring], rng)
        errors["MQXB.A2R5"] = 6e-3
        result = find_magnet_errors(
            ring, measure(ring, optics_with([ring], errors)[0], rng, 2e-3), correct=False
        )
        table = result.table.set_index("NAME")
        assert ((table["ERROR"] - errors) / table["SIGMA"]).abs().max() < 4


@pytest.mark.parametrize("factor", [1.03, 1.3])
def test_k_modulation_that_disagrees_is_named_and_the_rest_still_counts(ring, machine, rng, factor):
    phases = measure(ring, machine, rng)
    beside = ring.bpms[np.char.startswith(ring.names[ring.bpms], "BPMSW")]
    good = tuple(values_at(ring, beside, one[beside], 1e-3 * one[beside]) for one in machine.beta)
    bad = good[0].assign(VALUE=good[0]["VALUE"] * [1, factor, 1, 1]), good[1]
    sound, spoilt = (
        find_magnet_errors(ring, replace(phases, beta=one), correct=False) for one in (good, bad)
    )
    assert sound.summary.warnings == []
    [warning] = spoilt.summary.warnings
    assert f"x: k-modulation at {ring.names[beside[1]]} is +" in warning
    bars = [one.twiss()["ERRBETY"].iloc[beside] for one in (sound, spoilt)]
    np.testing.assert_allclose(*bars, rtol=0.15)


def test_old_k_modulation_files_have_error_bars(ring, machine, rng, tmp_path):
    write_phases(tmp_path, measure(ring, machine, rng))
    write_table(tmp_path / "getkmodbetax.out", {"NAME": ["IP1"], "BETX": [2.0], "BETXSTD": [0.04]})
    assert Measurement.load(tmp_path).beta[0]["ERROR"].tolist() == [0.04]


def test_the_booster_promises_no_more_than_it_knows(reference_data):
    folder = reference_data / "optics/psb2026"
    result = find_magnet_errors(folder / "model", folder / "first")
    summary = result.summary
    assert 0.01 < summary.beta_sigma <= summary.beta_beating_corrected < summary.beta_beating
    assert summary.warnings[0].startswith("Beam 1 x: the phases miss the fit by 2.")
    assert result.table["RESOLVED"].mean() < 0.5
