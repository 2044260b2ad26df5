"""What changed between two measurements."""

import numpy as np
import pytest

import betatron
from betatron import InputError, find_changes
from betatron.arrays import rms
from betatron.examples import CHANGE, CHANGED_MAGNET
from tests.support.optics import measure, optics_with, random_errors


def measured(rings, errors, rng, **how):
    return [measure(*beam, rng, **how) for beam in zip(rings, optics_with(rings, errors), strict=True)]


def test_a_change_is_found_beside_a_lasting_fault_and_lasting_errors_of_the_bpms(rings, rng):
    errors = random_errors(rings, rng)
    errors["MQ.15R1.B1"] = 0.02
    later = errors + 4e-3 * (errors.index == "MQ.22R5.B2")
    offsets = {name: rng.normal(0, 3e-3) for ring in rings for name in ring.bpm_names}
    result = find_changes(
        rings, *(measured(rings, one, rng, noise=2e-4, offsets=offsets) for one in (errors, later))
    )
    [suspect] = result.summary.suspects
    assert suspect.name == result.table.set_index("RANK")["NAME"][1] == "MQ.22R5.B2"
    assert abs(suspect.error - 4e-3) < 3 * suspect.sigma < 2e-3
    assert [one.beta > 2 * one.beta_sigma for one in result.summary.planes].count(True) in (1, 2)
    assert all(one.beta < one.beta_sigma for one in result.summary.planes[:2])


def test_error_bars_hold_when_every_magnet_changes(ring, rng):
    magnets, betas, tunes = [], [], []
    for _ in range(6):
        errors, change = (random_errors([ring], rng, 0.7) for _ in range(2))
        before, after = (optics_with([ring], one)[0] for one in (errors, errors + change))
        result = find_changes(ring, measure(ring, before, rng), measure(ring, after, rng))
        assert result.summary.changed
        magnets.append((result.table["CHANGE"] - change.to_numpy()) / result.table["SIGMA"])
        table, true = result.beta(), (after.beta / before.beta - 1)[1, ring.bpms]
        betas.append((table["DBETY"] - true) / table["ERRDBETY"])
        planes = zip(result.summary.planes, after.tunes - before.tunes, strict=True)
        tunes += [(one.tune - shift) / one.tune_sigma for one, shift in planes]
    assert all(0.75 < rms(np.concatenate(pulls)) < 1.25 for pulls in (magnets, betas))
    assert np.abs(tunes).max() < 3


def test_no_change_is_none(ring, machine, rng):
    for _ in range(3):
        summary = find_changes(ring, measure(ring, machine, rng), measure(ring, machine, rng)).summary
        assert (summary.changed, summary.suspects, summary.warnings) == (False, [], [])


def test_both_sides_need_the_same_beams(rings, rng):
    one, other = measured(rings, random_errors(rings, rng), rng)
    with pytest.raises(InputError, match="of the same beams as `after`"):
        find_changes("collider", one, other)
    with pytest.raises(InputError, match="max_change"):
        find_changes("collider", one, other, max_change=0.1)


def test_the_example_as_a_job(example, tmp_path):
    result = betatron.run(
        "changes", out=tmp_path, model="collider", before=example / "b1", after=example / "b1_later"
    )
    assert result.summary["suspects"][0]["name"] == CHANGED_MAGNET
    row = result.table().set_index("NAME").loc[CHANGED_MAGNET]
    assert abs(row["CHANGE"] - CHANGE) < 3 * row["SIGMA"] < abs(CHANGE)
    assert {"beam1/beta_change.tfs", "report.html"} <= set(result.files)
