"""Several measurements of one beam, fitted together."""

import numpy as np
import pandas as pd
import pytest

from betatron import InputError, Ring, find_magnet_errors
from betatron.arrays import rms
from betatron.files.tfs import read_table
from betatron.optics.linear.twiss import nominal_optics
from tests.support.optics import beta_error, gaussian_sigma, measure, optics_with, random_errors


@pytest.fixture(scope="module")
def other_optics(rings):
    """Beam 1 with other phase advances in its arcs."""
    arcs = [name for name in rings[0].magnet_names if name.startswith("MQ.")]
    return rings[0].with_errors(dict.fromkeys(arcs, -0.12))


def measured(ring, errors, rng, **how):
    return measure(ring, optics_with([ring], errors)[0], rng, **how)


def test_more_measurements_sharpen_the_errors_and_the_bars_hold(ring, other_optics, rng):
    misses, pulls = np.zeros((2, 3, 4))
    for machine in range(4):
        errors = random_errors([ring], rng)
        for case, models in enumerate(([ring], [ring, ring], [ring, other_optics])):
            measurements = [measured(one, errors, rng, noise=1e-3) for one in models]
            table = find_magnet_errors(models, measurements, correct=False).table
            miss = (table["ERROR"] - errors.to_numpy())[table["FAMILY"] == "MQ"]
            misses[case, machine], pulls[case, machine] = rms(miss), rms(miss / table["SIGMA"][miss.index])
    once, twice, two_optics = misses.mean(axis=1)
    assert max(twice, two_optics) < 0.92 * once
    np.testing.assert_allclose(pulls.mean(axis=1), 1, atol=0.2)


def test_a_bpms_lasting_error_does_not_average_away(ring, rng):
    pulls = []
    for _ in range(3):
        errors, offsets = random_errors([ring], rng), {name: rng.normal(0, 2e-3) for name in ring.bpm_names}
        measurements = [measured(ring, errors, rng, noise=3e-4, offsets=offsets) for _ in range(3)]
        table = find_magnet_errors(ring, measurements, correct=False).table
        pulls.append((table["ERROR"] - errors.to_numpy()) / gaussian_sigma(table))
    assert 0.8 < rms(np.concatenate(pulls)) < 1.2


def test_each_round_has_its_files_and_its_own_correction(rings, rng, tmp_path):
    errors = random_errors(rings, rng)
    later = errors + 0.01 * (errors.index == "MQ.15R1.B1")
    true = [*optics_with(rings, errors), *optics_with(rings, later)]
    result = find_magnet_errors(rings, [measure(*beam, rng) for beam in zip(2 * rings, true, strict=True)])
    result.write(tmp_path)
    summary = result.summary
    assert [(one.beam, one.folder) for one in summary.beams] == [(n, f"measurement{n}") for n in (1, 2, 3, 4)]
    assert summary.beams[2].name == "Beam 1, measurement 3"
    assert not summary.suspects
    assert [one for one in summary.warnings if "measurement 3 and 4, likeliest MQ.15R1.B1 by +" in one]
    for folder, correction in zip(("correction", "correction2"), result.corrections, strict=True):
        written = read_table(tmp_path / folder / "changeparameters_iter.tfs")
        np.testing.assert_allclose(written.numbers("DELTA"), correction.changes)
    machine = rings[0].with_errors(later[rings[0].magnet_names].to_dict())
    first, second = (
        beta_error(rings[0], nominal_optics(one.apply(machine)), nominal_optics(rings[0]))
        for one in result.corrections
    )
    promised = rms(np.array([one.beta_beating_corrected for one in summary.planes if one.beam == 3]))
    assert second == pytest.approx(promised, rel=0.2)
    assert second < first


def test_models_that_start_elsewhere_give_the_same(ring, machine, rng):
    """Their walks can't go side by side, so their magnets are shared densely."""
    table, row = ring.twiss(), ring.rows[ring.node_of["IP5"]]
    later, earlier = table.iloc[row + 1 : -1].copy(), table.iloc[1 : row + 1].copy()
    for column in ("S", "MUX", "MUY"):
        later[column] -= table[column].iloc[row]
        earlier[column] += table[column].iloc[-1] - table[column].iloc[row]
    cycled = Ring.load(pd.concat([later, earlier]))
    errors = random_errors([ring], rng)
    measurements = [measured(ring, errors, rng), measured(cycled, errors[cycled.magnet_names], rng)]
    alone, both = (
        find_magnet_errors(models, measurements[: len(models)], correct=False).table
        for models in ([ring], [ring, cycled])
    )
    assert rms((both["ERROR"] - errors.to_numpy()) / both["SIGMA"]) < 1.25
    assert both["RESOLVED"].mean() > alone["RESOLVED"].mean()


def test_unclear_pairings_are_refused(ring, other_optics, machine, rng):
    measurements = [measure(ring, machine, rng) for _ in range(9)]
    with pytest.raises(InputError, match="one per beam with the beams in turn"):
        find_magnet_errors([ring, other_optics], measurements[:4])
    with pytest.raises(InputError, match="at most 8 measurements of each beam"):
        find_magnet_errors(ring, measurements)
