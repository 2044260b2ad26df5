"""Beams that noise drives, and pickups that see no beam.

Nothing here shares the tracker's model. The beam is a few groups of particles, each a damped oscillator with
its own tune, so its peak needn't be Lorentzian. Floors are coloured, the harmonics of the mains differ in
size, breathe and wander, and part of them is on the beam.
"""

from dataclasses import dataclass

import numpy as np
from scipy import signal

from benchmarks.tune_campaign.records import REVOLUTION_FREQUENCIES, Record, draw_window, log_uniform

MOST_TURNS = 220_000
COMB_TABLE = 1 << 18  # Samples of one mains period.


@dataclass(frozen=True)
class Setting:
    """A ring, how its record is cut into frames, and the record's length. `options` say it to the product."""

    frev: float
    mains: float
    frame: int
    count: int
    options: dict

    @property
    def turn(self):
        return np.arange(self.count)

    @property
    def resolves_the_comb(self):
        return self.mains / self.frev * self.frame >= 4


def draw_setting(rng, fewest_frames=12, **fixed):
    frev = fixed.get("frev") or float(rng.choice(REVOLUTION_FREQUENCIES, p=[0.3, 0.3, 0.1, 0.1, 0.1, 0.1]))
    options = {"frev": frev, "mains": 60.0 if frev == 78196.0 else 50.0}
    frame = fixed.get("frame") or int(rng.choice([2048] * 6 + [256, 512, 1024, 4096, 8192]))
    count = int(min(frame * log_uniform(rng, fewest_frames, 160), MOST_TURNS))
    options["frame_turns"] = frame
    if "step" in fixed or rng.random() < 0.15:
        options["step_turns"] = fixed.get("step") or int(frame * rng.choice([1 / 16, 1 / 4, 1 / 2, 1]))
        count = min(count, frame + 600 * options["step_turns"])
    if rng.random() < 0.15:
        options["smooth"] = True
    return Setting(frev, options["mains"], frame, count, options)


def oscillator(kicks, tunes, half_width):
    """The answer of an oscillator to kicks of its angle, with a gain of 1 at its tune."""
    keep = np.exp(-2 * np.pi * half_width)
    carrier = np.exp(2j * np.pi * np.cumsum(np.broadcast_to(tunes, len(kicks))))
    return 2 * (signal.lfilter([1 - keep], [1, -keep], kicks * carrier.conj()) * carrier).imag


def tone(setting, decibels):
    """The amplitude of a sinusoid that stands so far above unit noise in a frame's spectrum."""
    return 10 ** (decibels / 20) * np.sqrt(6 / setting.frame)


def comb(rng, setting, wander):
    """Every harmonic at about unit amplitude. `wander` is the mains' swing, in Hz, within 8 to 45 s."""
    number = int(setting.frev / 2 / setting.mains) - 1
    seconds = setting.turn / setting.frev
    rate = 2 * np.pi / rng.uniform(8, 45)
    periods = (setting.mains + rng.normal(0, 0.02)) * seconds
    periods += wander / rate * np.sin(rate * seconds + rng.uniform(0, 7))
    sizes = rng.lognormal(0, 0.5, number) * np.exp(2j * np.pi * rng.random(number))
    table = np.fft.irfft(np.append(0, sizes), COMB_TABLE) * COMB_TABLE / 2
    breathing = 1 + rng.choice([0, 0.1]) * np.sin(2 * np.pi * seconds / rng.uniform(3, 20))
    place = periods % 1 * COMB_TABLE
    below = place.astype(int)
    return breathing * (table[below] + (place - below) * (table[(below + 1) % COMB_TABLE] - table[below]))


def floor(rng, setting, tune=0.25):
    """Coloured noise, whose level at `tune` is 1."""
    colour = rng.uniform(-0.2, 0.6)
    noise = signal.lfilter([1], [1, -colour], rng.standard_normal(setting.count))
    return noise * abs(1 - colour * np.exp(2j * np.pi * tune))


def draw_tune(rng):
    return rng.uniform(0.1, 0.45)


def draw_half_width(rng, setting):
    """From a fifth of a bin to ten bins, but no wider than 0.008."""
    return min(log_uniform(rng, 0.2, 10) / setting.frame, 0.008)


def record(rng, setting, tunes, half_width, *, swing=0.0, beside=0.0, kicks=0.0, present=1.0, groups=None):
    """A beam on a floor. Half of the records whose frames resolve it have a comb.

    `swing` is added to the tune without being part of the truth, `beside` to the signal, in units of the
    peak's height, and `kicks` to the noise that drives the beam.
    """
    tunes = np.broadcast_to(tunes, setting.count)
    hum = 0.0
    if setting.resolves_the_comb and rng.random() < 0.5:
        hum = tone(setting, rng.uniform(5, 28)) * comb(rng, setting, rng.uniform(0, 0.04))
    offsets = half_width * np.array(groups or [(0,), (0,), (-1, 0, 1)][rng.integers(3)])
    beam = sum(
        oscillator(rng.standard_normal(setting.count) + kicks + hum, tunes + swing + offset, half_width)
        for offset in offsets
    ) / np.sqrt(len(offsets))
    # A narrow peak's height in a bin is less than its gain.
    height = 10 ** (rng.uniform(8, 35) / 20) * np.sqrt(1 + 0.5 / (half_width * setting.frame))
    turns = (
        height * present * (beam + beside) + floor(rng, setting, tunes.mean()) + rng.choice([0, 0.3]) * hum
    )
    window = draw_window(rng, tunes.mean())
    if window:
        travel = np.ptp(tunes) + 3 * half_width + 4 / setting.frame
        window["window"] = (max(window["window"][0] - travel, 0), min(window["window"][1] + travel, 0.5))
    truth = np.where(np.broadcast_to(present, setting.count) > 0, tunes, np.nan)
    return Record(log_uniform(rng, 1e-6, 1e6) * (turns + 50), setting.options | window, truth, 2 * half_width)


def _travel(rng, setting):
    return rng.choice([-1, 1]) * min(log_uniform(rng, 4, 40) / setting.frame, 0.02)


def steady(rng):
    setting = draw_setting(rng)
    return record(rng, setting, draw_tune(rng), draw_half_width(rng, setting))


def few_frames(rng):
    setting = draw_setting(rng, frame=2048)
    setting = Setting(setting.frev, setting.mains, 2048, int(log_uniform(rng, 2048, 24_000)), setting.options)
    return record(rng, setting, draw_tune(rng), draw_half_width(rng, setting))


def low_tune(rng):
    setting = draw_setting(rng, frame=2048)
    return record(rng, setting, rng.uniform(0.03, 0.08), min(draw_half_width(rng, setting), 0.003))


def ramp(rng):
    """Straight between two corners, or curved all the way."""
    setting = draw_setting(rng, 30)
    progress = np.clip((setting.turn / setting.count - rng.uniform(-0.1, 0.3)) / rng.uniform(0.5, 1.1), 0, 1)
    moved = [progress, progress**2, np.sin(np.pi / 2 * progress) ** 2, 1 - np.exp(-4 * progress)][
        rng.integers(4)
    ]
    return record(rng, setting, draw_tune(rng) + _travel(rng, setting) * moved, draw_half_width(rng, setting))


def trim(rng):
    setting = draw_setting(rng, 40)
    moved = _travel(rng, setting) * (setting.turn > rng.uniform(0.3, 0.7) * setting.count)
    return record(rng, setting, draw_tune(rng) + moved, draw_half_width(rng, setting))


def modulated(rng):
    """As when the radio frequency is swung to measure chromaticity."""
    setting = draw_setting(rng, 50, frev=REVOLUTION_FREQUENCIES[0], frame=2048)
    phase = 2 * np.pi * log_uniform(rng, 0.1, 0.5) * setting.turn / setting.frev + rng.uniform(0, 7)
    tunes = draw_tune(rng) + log_uniform(rng, 1e-4, 2e-3) * np.sin(phase)
    return record(rng, setting, tunes, draw_half_width(rng, setting))


def sidebands(rng):
    """Up to so strong that the peak at the tune is the lowest of three."""
    setting = draw_setting(rng, frame=2048)
    synchrotron = rng.uniform(0.002, 0.007)
    swing = rng.uniform(0.5, 1.9) * synchrotron * np.cos(2 * np.pi * synchrotron * setting.turn)
    return record(rng, setting, draw_tune(rng), log_uniform(rng, 1e-4, 2e-3), swing=swing, groups=(0,))


def two_tunes(rng):
    """The other plane's tune shows, 0.002 to 0.02 away and at 0.2 to 0.7 of the amplitude."""
    setting = draw_setting(rng, frame=2048)
    tune, apart = draw_tune(rng), rng.choice([-1, 1]) * log_uniform(rng, 0.002, 0.02)
    half_width = log_uniform(rng, 1e-4, min(abs(apart) / 2, 0.004))
    other = rng.uniform(0.2, 0.7) * oscillator(rng.standard_normal(setting.count), tune + apart, half_width)
    return record(rng, setting, tune, half_width, beside=other, groups=(0,))


def stray_line(rng):
    """A steady line off the mains grid, on the peak's flank or beyond it."""
    setting = draw_setting(rng, frame=2048)
    tune, half_width = draw_tune(rng), log_uniform(rng, 1.5, 10) / setting.frame
    line = tune + rng.choice([-1, 1]) * rng.uniform(0.7, 5) * max(half_width, 4 / setting.frame)
    beside = tone(setting, rng.uniform(-6, 20)) * np.cos(2 * np.pi * line * setting.turn)
    return record(rng, setting, tune, half_width, beside=beside)


def beam_comes_and_goes(rng):
    setting = draw_setting(rng, 60)
    present = (setting.turn > rng.uniform(0.3, 0.7) * setting.count) == (rng.random() < 0.5)
    return record(rng, setting, draw_tune(rng), draw_half_width(rng, setting), present=present)


def booster(rng):
    """The tune moves by 0.06 to 0.15 in 60,000 turns, and the beam is kicked every 1,000."""
    turn, options = np.arange(60_000), {"frev": 1e6}
    if rng.random() < 0.5:
        options |= {"frame_turns": 1000, "step_turns": 1000} if rng.random() < 0.5 else {"frame_turns": 512}
    progress = turn / len(turn) if rng.random() < 0.5 else np.sin(np.pi / 2 * turn / len(turn)) ** 2
    tunes = rng.uniform(0.26, 0.3) + rng.choice([-1, 1]) * rng.uniform(0.06, 0.15) * progress
    half_width = 1 / (2 * np.pi * log_uniform(rng, 150, 1000))
    beam = oscillator(1.0 * (turn % 1000 == rng.integers(1000)), tunes, half_width)
    noise = log_uniform(rng, 0.02, 0.5) * beam.std() * rng.standard_normal(len(turn))
    return Record(beam + noise, options, tunes, 0.003)


def _without_a_beam(rng, setting, turns):
    return Record(turns + floor(rng, setting), setting.options | draw_window(rng, draw_tune(rng)))


def noise_in_frames(rng):
    """Half of them in frames that overlap almost wholly, or that are very long."""
    fixed = [{}, {}, {"frame": 2048, "step": 128}, {"frame": 16384, "step": 1800}][rng.integers(4)]
    return _without_a_beam(rng, draw_setting(rng, **fixed), 0.0)


def bursts_of_noise(rng):
    setting = draw_setting(rng)
    level = np.zeros(setting.count)
    for start in rng.integers(0, setting.count, 1 + setting.count // (12 * setting.frame)):
        level[start : start + int(log_uniform(rng, 20, 4000))] = log_uniform(rng, 2, 50)
    return _without_a_beam(rng, setting, level * rng.standard_normal(setting.count))


def wandering_comb(rng):
    """Up to 55 dB, at the LHC."""
    setting = draw_setting(
        rng, 30, frev=REVOLUTION_FREQUENCIES[0], frame=rng.choice([2048] * 4 + [1024, 4096])
    )
    hum = tone(setting, rng.choice([55, rng.uniform(10, 55)])) * comb(rng, setting, rng.uniform(0.03, 0.08))
    return _without_a_beam(rng, setting, hum)


def comb_on_any_ring(rng):
    """Also where the frames are too short or too long to show each harmonic as one line."""
    setting = draw_setting(rng)
    return _without_a_beam(rng, setting, tone(setting, rng.uniform(5, 35)) * comb(rng, setting, 0.02))


FAMILIES = {
    family.__name__: family
    for family in (
        *(steady, few_frames, low_tune, ramp, trim, modulated, sidebands, two_tunes, stray_line),
        *(beam_comes_and_goes, booster, noise_in_frames, bursts_of_noise, wandering_comb, comb_on_any_ring),
    )
}
