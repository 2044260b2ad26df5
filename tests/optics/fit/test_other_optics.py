"""Machines that ran other optics than the model in one region."""

import numpy as np
import pytest

from betatron import find_magnet_errors
from betatron.optics.fit.solve import FitError
from tests.support.optics import beta_error, measure, optics_with, random_errors, rematched


@pytest.mark.parametrize("seed", range(100, 106))
def test_a_rematched_region_is_set_aside(ring, seed):
    rng = np.random.default_rng(seed)
    changes = rematched(ring, rng, 0.15, 20)
    errors = random_errors([ring], rng).add(changes, fill_value=0)[ring.magnet_names]
    [true] = optics_with([ring], errors)
    result = find_magnet_errors(ring, measure(ring, true, rng))
    assert "other optics there than the model" in result.summary.warnings[0]
    assert result.summary.suspects == []
    table, fitted, aside = (
        result.table.set_index("NAME"),
        result.twiss(),
        ~result.problem.rings[0].is_modelled,
    )
    assert ((table["ERROR"] - errors).abs() / table["SIGMA"]).max() < 4
    assert (np.abs(fitted["BETX"] - true.beta[0]) / fitted["ERRBETX"])[ring.bpms].max() < 5
    assert not result.correction.circuits.effects[0][np.flatnonzero(aside)].nnz
    outside = ring.bpms[~aside[ring.bpms]]
    beating = (true.beta / ring.twiss().loc[ring.names, ["BETX", "BETY"]].to_numpy().T - 1)[:, outside]
    assert result.summary.beta_beating == pytest.approx(np.sqrt(np.mean(beating**2)), abs=5e-3)


def test_two_such_regions_are_refused(ring, rng):
    changes = [rematched(ring, np.random.default_rng(seed), 0.15, 20) for seed in (100, 103)]
    assert changes[0].index.intersection(changes[1].index).empty
    errors = changes[0].add(changes[1], fill_value=0).reindex(ring.magnet_names, fill_value=0)
    with pytest.raises(FitError, match=r"it fails from .* the model is wrong there"):
        find_magnet_errors(ring, measure(ring, optics_with([ring], errors)[0], rng))


def test_many_scattered_faulty_bpms_are_no_region(ring, machine, rng):
    offsets = {name: rng.uniform(0.03, 0.2) for name in rng.choice(ring.bpm_names, 10, replace=False)}
    result = find_magnet_errors(ring, measure(ring, machine, rng, offsets=offsets))
    assert result.problem.rings[0].is_modelled.all()
    assert beta_error(ring, result.estimate.optics[0], machine) < 0.005
