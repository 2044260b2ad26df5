"""Records in which the beam oscillates with one phase: kicked, or driven. They have 64 turns or more."""

from dataclasses import replace

import numpy as np

from benchmarks.tune_campaign.records import Record, draw_machine, draw_window, log_uniform
from betatron.tune.options import LHC_REVOLUTION_FREQUENCY

# Tunes that machines run at. At the LHC, the third is a known line's and the last a harmonic of the mains.
WORKING_POINTS = (0.28, 0.31, 0.2837, 0.27, 0.32, 0.13, 0.18, 3150 / LHC_REVOLUTION_FREQUENCY)


class Draw:
    """The length, tune, phase, noise and options of one record, in which the amplitude is 1."""

    def __init__(self, rng, shortest=64, longest=30_000, tunes=(0.03, 0.47), noise=(0.003, 0.3)):
        self.rng, self.length = rng, round(log_uniform(rng, shortest, longest))
        self.n = np.arange(self.length, dtype=float)
        self.tune = rng.uniform(*tunes)
        if rng.random() < 0.2 and tunes[0] < 0.1 < tunes[1]:
            self.tune = float(rng.choice(WORKING_POINTS))
        self.phase, self.noise = rng.random(), log_uniform(rng, *noise)
        self.options = draw_machine(rng) | draw_window(rng, self.tune)

    def cosine(self, tune):
        return np.cos(2 * np.pi * (tune * self.n + self.rng.random()))

    def record(self, envelope=lambda n: 1.0, shape=(), span=slice(None), extra=0.0, is_complex=False):
        """`envelope` takes the turns since the span began, and the numbers in `shape`."""
        n = self.n[span] - self.n[span][0]

        def signal(tune, phase, amplitude, offset, *shape):
            wave = amplitude * envelope(n, *shape) * np.exp(2j * np.pi * (tune * n + phase)) + offset
            return np.concatenate([wave.real, wave.imag]) if is_complex else wave.real

        truth = np.array([self.tune, self.phase, 1, 0, *shape])
        steps = 1e-5 * np.array([1 / len(n), 1, 1, 1, *shape])
        slopes = np.array([signal(*truth + step) - signal(*truth - step) for step in np.diag(steps)]) / 2
        bound = self.noise * steps[0] * np.sqrt(np.linalg.inv(slopes @ slopes.T)[0, 0])

        turns = self.rng.normal(0, self.noise, (1 + is_complex, self.length))
        turns[:, span] += signal(*truth).reshape(len(turns), -1)
        turns = (turns[0] + 1j * turns[1] if is_complex else turns[0]) + extra
        # Any unit, and any closed orbit.
        turns = (turns + self.rng.normal(0, 3) * self.rng.integers(2)) * 10.0 ** self.rng.integers(-6, 5)
        return Record(turns, self.options, self.tune, bound=bound, for_naff=span)

    def damped(self, shortest=20, **others):
        turns = log_uniform(self.rng, shortest, max(2 * self.length, 2 * shortest))
        record = self.record(lambda n, turns: np.exp(-n / turns), [turns], **others)
        return replace(record, half_width=1 / turns)


def steady_line(rng):
    return Draw(rng, noise=(0.003, 0.7)).record()


def damped(rng):
    return Draw(rng).damped()


def decohering(rng):
    draw = Draw(rng)
    turns = log_uniform(rng, 20, draw.length)
    return replace(draw.record(lambda n, turns: np.exp(-((n / turns) ** 2)), [turns]), half_width=1 / turns)


def recohering(rng):
    """Chromaticity: the oscillation fades and returns with each synchrotron period."""

    def envelope(n, turns, synchrotron_tune, depth):
        return np.exp(-n / turns - 2 * depth * np.sin(np.pi * synchrotron_tune * n) ** 2)

    draw = Draw(rng, shortest=256, tunes=(0.08, 0.42), noise=(0.003, 0.2))
    shape = [draw.length * log_uniform(rng, 0.2, 5), log_uniform(rng, 0.0015, 0.02), log_uniform(rng, 0.1, 8)]
    return draw.record(envelope, shape)


def late_kick(rng):
    draw = Draw(rng, shortest=256, longest=60_000, noise=(0.003, 0.2))
    return draw.damped(span=slice(rng.integers(1, draw.length - 100), None))


def beam_loss(rng):
    """The record ends in zeros, missing turns, the usual noise or much more."""
    draw = Draw(rng, shortest=256, noise=(0.003, 0.2))
    lost = int(rng.integers(64, draw.length - 16))
    record = draw.damped(shortest=lost / 2, span=slice(0, lost))
    after, scale = record.turns[lost:], record.turns[:lost].std()
    after[:] = [0, np.nan, after, after + 5 * scale * rng.normal(size=len(after))][rng.integers(4)]
    return record


def coupled(rng):
    """With the other plane's tune, and a harmonic from a sextupole."""
    draw = Draw(rng, tunes=(0.08, 0.42), noise=(0.003, 0.2))
    apart = log_uniform(rng, max(0.002, 2 / draw.length), 0.06) * rng.choice([-1, 1])
    others = rng.uniform(0.05, 0.7) * draw.cosine(draw.tune + apart)
    others += rng.uniform(0, 0.1) * draw.cosine(2 * draw.tune)
    turns = draw.length * log_uniform(rng, 0.5, 10)
    record = draw.record(lambda n, turns: np.exp(-n / turns), [turns], extra=others * np.exp(-draw.n / turns))
    return replace(record, bound=np.nan)


def ac_dipole(rng):
    """The drive rises, stays and falls, with the natural tune as a weak line beside it."""
    draw = Draw(rng, shortest=2000, longest=12_000, noise=(0.01, 0.2))
    ramp = draw.length * rng.uniform(0.05, 0.25)
    natural = log_uniform(rng, 0.003, 0.05) * draw.cosine(draw.tune + rng.choice([-0.01, 0.012]))
    return draw.record(lambda n: np.minimum(np.minimum(n, n[-1] - n) / ramp, 1), extra=natural)


def position_and_angle(rng):
    """x − i·px, in which a tune above 0.5 shows as such."""
    return Draw(rng, tunes=(0.03, 0.97)).damped(is_complex=True)


def above_half(rng):
    draw = Draw(rng, tunes=(0.54, 0.96))
    draw.options["window"] = (max(draw.tune - 0.04, 0.5), min(draw.tune + 0.05, 1))
    return draw.damped()


def low_kick(rng):
    return Draw(rng, shortest=512, tunes=(0.012, 0.08)).damped(shortest=100)


def interference(rng):
    """A kick over the harmonics of the mains, and an orbit that wanders."""
    draw = Draw(rng, shortest=256, tunes=(0.08, 0.45), noise=(0.003, 0.1))
    draw.options |= {"frev": LHC_REVOLUTION_FREQUENCY, "mains": 50.0}
    mains, height = rng.normal(50, 0.02) / LHC_REVOLUTION_FREQUENCY, log_uniform(rng, 0.001, 0.03)
    comb = sum(height * rng.uniform(0.3, 1.5) * draw.cosine(mains * k) for k in range(1, 112))
    orbit = np.cumsum(rng.normal(0, log_uniform(rng, 0.1, 2) / np.sqrt(draw.length), draw.length))
    return replace(draw.damped(shortest=draw.length / 10, extra=comb + orbit), bound=np.nan)


def faulty_pickup(rng):
    """Missing turns, spikes, clipping or coarse counts."""
    record = Draw(rng, shortest=128, noise=(0.01, 0.2)).damped(shortest=100)
    turns, fault = record.turns, rng.integers(4)
    middle, top = np.median(turns), np.ptp(turns) / 2
    hit = rng.random(len(turns)) < 0.01
    if fault == 0:
        turns[rng.random(len(turns)) < 0.1] = np.nan
    elif fault == 1:
        turns[hit] += top * rng.normal(0, 5, hit.sum())
    elif fault == 2:
        turns[:] = np.clip(turns, middle - 0.6 * top, middle + 0.6 * top)
    else:
        turns[:] = np.rint(turns / top * 30)
    return replace(record, bound=np.nan)


def moving_tune(rng):
    """A steady oscillation whose tune drifts by up to a few bins, or has a ripple."""
    draw = Draw(rng, shortest=256, tunes=(0.08, 0.42))
    size, periods = min(draw.length, 2048), 0
    if rng.random() < 0.5:
        shift = rng.normal() * log_uniform(rng, 0.02, 3) / draw.length * (draw.n / draw.length - 0.5)
    else:
        periods = log_uniform(rng, 1, 10)
        shift = log_uniform(rng, 0.02, 1) * periods / draw.length * draw.cosine(periods / draw.length)
    record = draw.record(lambda n: np.exp(2j * np.pi * np.cumsum(shift)))
    # A row is for a frame, so the truth is the slope of the phase across the frame around each turn.
    # Of a ripple with two periods or more in a frame, it is the centre.
    weights = np.arange(size) * np.arange(size, 0, -1.0)
    means = np.correlate(shift, weights / weights.sum(), "valid") * (periods * size < 2 * draw.length)
    tunes = draw.tune + np.interp(draw.n, np.arange(len(means)) + size / 2, means)
    return replace(record, tune=tunes, half_width=np.ptp(shift), bound=np.nan, for_naff=None)


FAMILIES = {
    family.__name__: family
    for family in (
        steady_line,
        damped,
        decohering,
        recohering,
        late_kick,
        beam_loss,
        coupled,
        ac_dipole,
        position_and_angle,
        above_half,
        low_kick,
        interference,
        faulty_pickup,
        moving_tune,
    )
}
