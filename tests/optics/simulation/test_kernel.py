import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from betatron.errors import InputError
from betatron.optics.lattice.loading import load_rings
from betatron.optics.lattice.madx.downloads import FILES_VARIABLE
from betatron.optics.lattice.madx.sequences import beam_sources
from betatron.optics.linear.twiss import nominal_optics, twiss
from betatron.optics.simulation.engines import FastEngine, simulate
from betatron.optics.simulation.ensemble import Ensemble
from betatron.optics.simulation.error_model import Effect, ErrorModel
from betatron.optics.simulation.features import advances
from betatron.optics.simulation.lanes import LANES
from betatron.optics.simulation.madx_engine import gap_to_madx, open_madx_beam
from tests.support.lattices import SMALL_RING, THIN_RING
from tests.support.madx_machines import load_ensemble


@pytest.fixture(scope="module")
def rings():
    return load_rings("collider")


@pytest.fixture(scope="module")
def unmatched(rings):
    return FastEngine(Ensemble(rings, ErrorModel(rematch=False)))


def gaps(model, fast, machines=2):
    for beam, source in enumerate(beam_sources([model])):
        with open_madx_beam(source, fast, beam) as madx:
            gap = gap_to_madx(madx, fast, beam, 0, machines)
        yield max(gap.phase, gap.beta, gap.dispersion)


@given(st.integers(0, 2**32), st.floats(0, 15), st.integers(0, LANES - 1))
def test_each_lane_is_the_twiss_of_its_machine(rings, unmatched, seed, scale, lane):
    ensemble = unmatched.ensemble
    draws = scale * ensemble.draw(np.random.default_rng(seed), LANES)
    for beam, (ring, ours) in enumerate(zip(rings, unmatched.machines(draws).optics, strict=True)):
        exact = twiss(ring, ensemble.magnets.strengths(beam, ring, draws[:, lane].astype(float)))
        assert (exact is None) == np.isnan(ours.tunes[:, lane]).any()
        if exact is None:
            continue
        nominal, at = nominal_optics(ring), ring.bpms
        for plane, shift in enumerate(exact.phase - nominal.phase):
            assert ours.advance[plane][:, lane] == pytest.approx(advances(shift[at], shift[-1]), abs=1e-6)
            ratio = exact.beta[plane, at] / nominal.beta[plane, at]
            assert 1 + ours.beating[plane][:, lane] == pytest.approx(ratio, rel=1e-5)
        normalised = [one.dispersion[0, at] / np.sqrt(one.beta[0, at]) for one in (exact, nominal)]
        assert ours.dispersion[:, lane] == pytest.approx(np.subtract(*normalised), abs=1e-6, rel=1e-4)


def test_offsets_and_b2_agree_with_madx_on_both_beams(rings):
    effects = [
        Effect(kind="b2", pattern="MB", rms=1e-5),
        Effect(kind="dx", pattern="MS", rms=3e-4),
        Effect(kind="ds", pattern="MQX", rms=6e-3),
    ]
    fast = FastEngine(Ensemble(rings, ErrorModel(effects=effects)))
    assert max(gaps("collider", fast)) < 1e-5
    # Each effect alone does far more than that.
    draws, first = fast.ensemble.draw(np.random.default_rng(0), LANES), len(fast.ensemble.magnets.names)
    for kind in ("k1l", "dx", "ds"):
        changes = fast.ensemble.beams[0].changes
        chosen = changes["VARIABLE"][(changes["KIND"] == kind) & (changes["VARIABLE"] >= first)]
        alone = draws * np.isin(np.arange(len(draws)), chosen)[:, None]
        assert fast.machines(alone).optics[0].beating[0].std() > 3e-4


@pytest.mark.parametrize("text", [SMALL_RING, THIN_RING], ids=["combined function", "thin"])
def test_other_rings_agree_with_madx(tmp_path, text):
    (tmp_path / "ring.madx").write_text(text)
    fast = FastEngine(Ensemble(load_rings(tmp_path / "ring.madx"), ErrorModel(scale=3)))
    assert max(gaps(tmp_path / "ring.madx", fast)) < 1e-6


def test_the_papers_lattice_agrees_with_madx(reference_data, monkeypatch):
    monkeypatch.setenv(FILES_VARIABLE, str(reference_data / "lattices/lhc2016"))
    fast = FastEngine(load_ensemble("lhc-2016-40cm", "paper-jobs"))
    assert len(fast.ensemble.features) == 3347
    assert max(gaps("lhc-2016-40cm", fast, machines=1)) < 2e-6


def test_the_trims_bring_the_tunes_back(rings):
    fast = FastEngine(Ensemble(rings, ErrorModel(scale=3)))
    batch = next(fast.batches(np.random.default_rng(1)))
    assert batch.stable.all()
    for beam, ring in enumerate(rings):
        k1l = fast.ensemble.magnets.strengths(beam, ring, batch.draws[:, 0].astype(float))
        trim = fast.ensemble.beams[beam].trims[ring.rows] @ batch.trims[beam][:, 0]
        assert twiss(ring, k1l).tunes != pytest.approx([9.28, 9.31], abs=1e-3)
        assert twiss(ring, k1l + trim).tunes == pytest.approx([9.28, 9.31], abs=1e-6)


def test_unstable_draws_are_counted_and_replaced(rings):
    fast = FastEngine(Ensemble(rings, ErrorModel(scale=12)))
    samples = simulate(fast, 600, seed=0)
    rate = 1 - next(fast.batches(np.random.default_rng(5))).stable.mean()
    assert np.isfinite(samples.optics).all() and np.isfinite(samples.targets).all()
    assert 0.1 < rate == pytest.approx(samples.unstable / (600 + samples.unstable), abs=0.1)
    with pytest.raises(InputError, match="errors are too large"):
        simulate(FastEngine(Ensemble(rings, ErrorModel(scale=100))), 100, seed=0)
