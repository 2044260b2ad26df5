import numpy as np
import pytest

from betatron.errors import InputError
from betatron.papers.tune_networks import second_order
from betatron.papers.tune_networks.datasets import Labelled
from betatron.papers.tune_networks.options import RefiningOptions
from betatron.papers.tune_networks.simgan.refiners import (
    Refinement,
    describe_ensemble,
    probe_spectra,
    screen,
)

OPTIONS = RefiningOptions(refiners=6, starts=2)
SIMULATED = second_order.simulate(400, np.random.default_rng(0), harmonics=False)


def judged(refine):
    refined = Labelled(refine(SIMULATED.levels), SIMULATED.peaks)
    return Refinement(1e-4, np.ones((1, 4)), *screen(refined), refine(probe_spectra(OPTIONS)))


def with_spikes(levels):
    return 0.6 * levels + 0.4 * (np.random.default_rng(1).random(levels.shape) < 0.15)


def moved(levels):
    return np.roll(with_spikes(levels), 2, axis=1)


def tooth_on_the_label(levels):
    """The mean of these peaks on the label, but each has its resonance elsewhere."""
    return 0.6 * np.roll(levels, 1, axis=0) + 0.5 * levels**8


def buried_in_some(levels):
    return np.where(np.arange(len(levels))[:, None] % 4, levels, levels[:, ::-1])


def two_teeth(levels):
    """The peak's envelope stays, though its top is between two harmonics."""
    return levels + 0.3 * (np.roll(levels**8, 5, axis=1) + np.roll(levels**8, -5, axis=1))


@pytest.mark.parametrize(
    ("refine", "fault"),
    [
        (lambda levels: levels, None),
        (with_spikes, None),
        (two_teeth, None),
        (moved, "moved the peak"),
        (tooth_on_the_label, "collapsed"),
        (buried_in_some, "collapsed"),
        (lambda levels: with_spikes(0 * levels), "collapsed"),
        (lambda levels: levels[:1].repeat(len(levels), axis=0), "collapsed"),
        (lambda levels: 1 - levels, "collapsed"),
        (lambda levels: levels * np.nan, "collapsed"),
    ],
)
def test_screening_keeps_only_refiners_that_keep_the_label(refine, fault, tmp_path):
    judged(refine).save(tmp_path / "refiner.npz")
    assert Refinement.load(tmp_path / "refiner.npz").fault == fault


def test_the_ensemble_reports_drops_and_differences():
    offsets = [0.0, 0.5, 0.1, 0.6]
    refinements = [judged(lambda levels, offset=offset: levels + offset) for offset in offsets]
    ensemble = describe_ensemble([*refinements, judged(np.zeros_like), judged(moved)], OPTIONS)
    assert [tuple(each.model_dump().values()) for each in ensemble.dropped] == [
        (4, "collapsed"),
        (5, "moved the peak"),
    ]
    assert (ensemble.difference_same_start, ensemble.difference_other_start) == pytest.approx((0.1, 0.5))


def test_no_model_is_made_without_a_usable_refiner():
    with pytest.raises(InputError, match="1 collapsed and 1 moved the peak"):
        describe_ensemble([judged(np.zeros_like), judged(moved)], OPTIONS)


@pytest.mark.parametrize("ring", [{"frev": 43_375}, {"mains": 60}])
def test_the_refiners_of_another_ring_do_not_start_from_the_lhcs_comb(ring):
    bare = probe_spectra(RefiningOptions(harmonics=False))
    assert np.array_equal(probe_spectra(RefiningOptions(**ring)), bare)
    assert not np.array_equal(probe_spectra(RefiningOptions(frev=11_245.5)), bare)
