import numpy as np
import pytest

from betatron.arrays import wrap
from betatron.harmonics import find_lines, fit_lines, project, usable_turns


def cosine(n, tune, phase=0.1):
    return np.cos(2 * np.pi * (tune * n + phase))


def test_a_steady_line_reaches_the_bound_with_an_honest_sigma():
    rng, n = np.random.default_rng(0), np.arange(128)
    tunes = rng.uniform(0.03, 0.47, 150)
    fits = [find_lines(5 + cosine(n, tune, rng.random()) + rng.normal(0, 0.1, 128)) for tune in tunes]
    errors = np.array([fit.tunes[0] for fit in fits]) - tunes
    bound = np.sqrt(24 / 128**3) * 0.1 / (2 * np.pi)
    assert errors.std() == pytest.approx(bound, rel=0.2)
    assert np.mean([fit.tune_sigmas[0] for fit in fits]) == pytest.approx(bound, rel=0.05)


def test_noise_and_constants_have_no_line():
    rng = np.random.default_rng(1)
    assert sum(len(find_lines(rng.normal(size=300)).lines) for _ in range(200)) <= 2
    assert not find_lines(np.full(300, 0.1)).lines
    assert not find_lines(np.full(300, np.nan)).lines


@pytest.mark.parametrize("depth", [0.3, 2, 10])
def test_recoherence_gives_the_tune_and_not_a_sideband(depth):
    n = np.arange(2000)
    envelope = np.exp(-n / 1500 - depth * (1 - np.cos(2 * np.pi * 0.005 * n)))
    fit = find_lines(envelope * cosine(n, 0.2713) + np.random.default_rng(2).normal(0, 0.02, 2000))
    assert abs(fit.tunes[0] - 0.2713) < 4 * fit.tune_sigmas[0] < 2e-5
    assert fit.lines[0].synchrotron_tune == pytest.approx(0.005, rel=0.01)
    assert fit.lines[0].damping_turns == pytest.approx(1500, rel=0.1)


def test_a_complex_record_tells_a_tune_from_its_mirror_image():
    rng, n = np.random.default_rng(3), np.arange(500)
    noise = rng.normal(0, 0.01, 500) + 1j * rng.normal(0, 0.01, 500)
    fit = find_lines(2 * np.exp(2j * np.pi * (0.69 * n + 0.2)) + noise)
    assert fit.tunes[0] == pytest.approx(0.69, abs=1e-6)
    assert (fit.amplitudes[0, 0], fit.phases[0, 0]) == pytest.approx((2, 0.2), abs=2e-3)


@pytest.mark.parametrize("searches", [True, False])
def test_many_channels_share_their_lines(searches):
    rng, n = np.random.default_rng(4), np.arange(1000)
    phases, noise = rng.random((120, 1)), rng.uniform(0.05, 0.3, (120, 1))
    record = np.exp(-n / 600) * cosine(n, 0.28, phases) + 0.1 * cosine(n, 0.31, rng.random((120, 1)))
    record += rng.normal(0, 3, (120, 1)) + noise * rng.normal(size=record.shape)
    record[rng.random(record.shape) < 0.01] = np.nan
    record[0], record[1] = 0, np.nan
    fit = find_lines(record, most=3) if searches else fit_lines(record, [0.2802, 0.3099])
    assert (np.abs(fit.tunes - [0.28, 0.31]) < 4 * fit.tune_sigmas).all()
    assert np.isnan(fit.phases[:2]).all()
    assert fit.noise[2:] == pytest.approx(noise[2:, 0], rel=0.12)
    errors = wrap(fit.phases[2:, 0] - phases[2:, 0])
    assert np.std((errors - errors.mean()) / fit.phase_sigmas[2:, 0]) == pytest.approx(1, abs=0.2)
    assert np.nanstd((record - project(record, fit.lines).model()) / noise) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("after", ["zero", "missing", "quiet", "loud"])
def test_the_usable_turns_run_from_the_kick_to_the_loss(after):
    rng, n = np.random.default_rng(5), np.arange(2000)
    record = (n >= 317) * np.exp(-(n - 317) / 900) * cosine(n, 0.23) + rng.normal(0, 0.02, 2000)
    record[1203:] = {"zero": 0, "missing": np.nan, "quiet": 0.02, "loud": 3}[after] * rng.normal(size=797)
    span = usable_turns(record)
    assert (span.start, span.stop) == pytest.approx((317, 1203), abs=2)


def test_a_line_that_fades_keeps_every_turn():
    n = np.arange(2000)
    record = np.exp(-n / 100) * cosine(n, 0.23) + np.random.default_rng(6).normal(0, 0.02, 2000)
    assert usable_turns(record) == slice(0, 2000)
