import numpy as np
import pytest

from benchmarks.tune_campaign.__main__ import draw
from benchmarks.tune_campaign.scoring import score
from betatron import estimate_tune
from betatron.tune.coherent.comb import Comb
from betatron.tune.options import LHC_REVOLUTION_FREQUENCY as FREV


def harmonics(rng, periods):
    """Of unit amplitude, up to half the revolution frequency."""
    return np.cos(2 * np.pi * (np.arange(1, 112)[:, None] * periods + rng.random((111, 1)))).sum(axis=0)


@pytest.mark.parametrize(("turns", "hertz_a_second"), [(900, 0), (5000, 0), (20_000, 0.005)])
def test_a_comb_is_fitted_through_gaps_and_a_drift_of_the_mains(turns, hertz_a_second):
    rng, seconds = np.random.default_rng(turns), np.arange(turns) / FREV
    comb = harmonics(rng, rng.normal(50, 0.02) * seconds + hertz_a_second * seconds**2 / 2)
    record = np.where(rng.random(turns) < 0.02, np.nan, 7 + comb + rng.normal(0, 0.05, turns))
    assert np.std(Comb.found_in(record, 50 / FREV, 0.1 / FREV).wave - comb) < 0.01 * comb.std()


def test_a_harmonic_beside_a_kick_does_not_bias_it():
    rng, n, pulls = np.random.default_rng(0), np.arange(2400), []
    for _ in range(8):
        mains = rng.normal(50, 0.02) / FREV
        tune = rng.integers(30, 100) * mains + rng.uniform(-0.5, 0.5) / len(n)
        kick = np.exp(-n / 1500) * np.cos(2 * np.pi * (tune * n + rng.random()))
        row = estimate_tune(kick + 0.02 * harmonics(rng, mains * n) + rng.normal(0, 0.005, len(n))).table
        assert row["sigma"][0] < 5e-6
        pulls.append((row["tune"][0] - tune) / row["sigma"][0])
    assert np.sqrt(np.mean(np.square(pulls))) < 1.7


def test_a_kick_on_a_known_line_is_the_tune_though_a_comb_is_there():
    rng, n = np.random.default_rng(1), np.arange(8000)
    record = np.exp(-n / 3000) * np.cos(2 * np.pi * 3190 / FREV * n) + 0.01 * harmonics(rng, 50 / FREV * n)
    assert estimate_tune(record + rng.normal(0, 0.01, len(n))).summary.last_tune == pytest.approx(
        3190 / FREV, abs=1e-6
    )


def test_what_a_wandering_comb_leaves_is_no_tune():
    assert not score(draw("wandering_comb", 3000, 24)).beamless_answers
