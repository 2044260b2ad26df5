import numpy as np

from benchmarks.tune_campaign.__main__ import draw, families
from benchmarks.tune_campaign.noise_driven import oscillator
from betatron.tune.coherent.cleaning import cleaned
from betatron.tune.coherent.evidence import is_noise_driven


def test_a_resonance_that_noise_drives_is_told_without_a_fit():
    rng = np.random.default_rng(0)
    for _ in range(20):
        turns = int(rng.integers(4000, 30_000))
        beam = oscillator(rng.standard_normal(turns), rng.uniform(0.1, 0.4), rng.uniform(10, 40) / turns)
        assert is_noise_driven(20 * beam + rng.standard_normal(turns), (0.01, 0.5))


def test_no_kick_or_drive_is_taken_for_one():
    records = [draw(name, 8, number).turns for name in families(["coherent"]) for number in range(6)]
    assert sum(len(turns) > 2304 for turns in records) > 30
    assert not any(is_noise_driven(cleaned(turns), (0.01, 0.99)) for turns in records)
