"""A second simulator of the seven cases, built differently from the product's, with settings drawn at random.

The beam is a sum of real second-order filters, so its peak needn't be Lorentzian. The harmonics differ in
size and breathe, part of them is in the pickup, the mains frequency walks, the floor is coloured, ramps
curve, and bursts are short and impulsive or long.
"""

from typing import NamedTuple

import numpy as np
from scipy import signal

CASES = ("steady", "ramp", "weak_peak", "on_harmonic", "off_grid_line", "bursts", "trim")
FREV, TURNS, STEP = 11245.55, 2048, 1800
PIECE = 450  # Turns for which the tune is held.


class Fill(NamedTuple):
    turns: np.ndarray
    truth: np.ndarray  # At each frame's centre.
    window: tuple[float, float]
    settings: dict


def simulate(case, seed, frames=300, **fixed):
    rng = np.random.default_rng([seed, CASES.index(case), 77])

    def between(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    settings = {
        "tune": rng.uniform(0.26, 0.33),
        "width": between(2, 10) / TURNS,
        "spread": rng.choice([0, 0, 1.0]),
        "peak_db": rng.uniform(5, 9) if case == "weak_peak" else rng.uniform(12, 35),
        "comb_db": rng.uniform(5, 28),
        "pickup_share": rng.choice([0, 0.3]),
        "breathing": rng.choice([0, 0.1]),
        "colour": rng.uniform(-0.2, 0.6),
        "travel": rng.choice([-1, 1]) * between(6, 40) / TURNS,
        "scale": between(1e-6, 1e6),
        "beam": 1.0,
    } | fixed
    count = (frames - 1) * STEP + TURNS
    mains = 50 + rng.normal(0, 0.02) + np.cumsum(rng.normal(0, 3e-4, count // PIECE + 1))
    tune = settings["tune"]
    if case == "on_harmonic":
        tune = round(tune * FREV / 50) * 50 / FREV
    progress, corner = np.arange(count) / count, rng.uniform(0.3, 0.7)
    moved = np.zeros(count)
    if case == "ramp":
        moved = np.clip((progress - corner + 0.3) / 0.6, 0, 1)
        moved = np.sin(np.pi / 2 * moved) ** 2 if rng.random() < 0.5 else moved
    elif case == "trim":
        moved = (progress > corner) * 1.0
    tunes = tune + settings["travel"] * moved
    centre = tune + settings["travel"] * moved[-1] / 2 + rng.uniform(-10, 10) / TURNS

    comb = _comb(rng, np.repeat(mains, PIECE)[:count], centre, settings["breathing"])
    # A sinusoid of this amplitude stands `comb_db` above unit noise in a Hann bin.
    tone = 10 ** (settings["comb_db"] / 20) * np.sqrt(6 / TURNS)
    hum = tone * comb
    if case == "off_grid_line":
        line = tune + rng.choice([-1, 1]) * rng.uniform(6, 25) / TURNS
        hum += max(tone, 0.3) * 2 * np.cos(2 * np.pi * line * np.arange(count))
    offsets = settings["spread"] * settings["width"] * np.array([-1, 0, 1]) if settings["spread"] else [0]
    beam = sum(
        _ring(rng.standard_normal(count) + hum / np.sqrt(len(offsets)), tunes + offset, settings["width"])
        for offset in offsets
    ) * (10 ** (settings["peak_db"] / 20) / np.sqrt(len(offsets)))

    noise = signal.lfilter([1], [1, -settings["colour"]], rng.standard_normal(count))
    if case == "bursts":
        for start in rng.integers(0, count, frames // 12):
            length = len(noise[start : start + int(between(20, 4000))])
            noise[start : start + length] += (
                between(1, 5) * 10 ** (settings["peak_db"] / 20) * rng.standard_normal(length)
            )
    in_pickup = settings["pickup_share"] * hum if settings["beam"] else hum
    turns = settings["scale"] * (settings["beam"] * beam + noise + in_pickup + 50)
    window = (centre - 50 / TURNS, centre + 50 / TURNS)
    return Fill(turns, tunes[np.arange(frames) * STEP + TURNS // 2], window, settings)


def _comb(rng, mains, centre, breathing):
    count = len(mains)
    phase = np.cumsum(mains) / FREV
    lowest = round(centre * FREV / 50) - 14
    step = np.exp(2j * np.pi * (phase % 1)).astype(np.complex64)
    wave = np.exp(2j * np.pi * (lowest * phase % 1)).astype(np.complex64)
    total = np.zeros(count, np.float32)
    for _ in range(29):
        walk = signal.lfilter([np.sqrt(1 - 0.98**2)], [1, -0.98], rng.standard_normal(count // PIECE + 1))
        size = rng.lognormal(0, 0.5) * (1 + breathing * walk) * np.exp(2j * np.pi * rng.random())
        total += (np.repeat(size.astype(np.complex64), PIECE)[:count] * wave).real
        wave *= step
    return total


def _ring(kicks, tunes, width):
    """A resonance whose gain at the tune is 1."""
    radius, positions, last = np.exp(-2 * np.pi * width), np.empty(len(kicks)), (0.0, 0.0)
    held = tunes[np.minimum(np.arange(0, len(kicks), PIECE) + PIECE // 2, len(kicks) - 1)]
    edges = [0, *(np.flatnonzero(np.diff(held)) + 1) * PIECE, len(kicks)]
    for start, stop in zip(edges, edges[1:], strict=False):  # noqa: RUF007
        angle = 2 * np.pi * held[start // PIECE]
        a1, a2 = -2 * radius * np.cos(angle), radius**2
        state = [-a1 * last[1] - a2 * last[0], -a2 * last[1]]
        gain = (1 - a2) * np.sin(angle)
        positions[start:stop] = signal.lfilter([gain], [1, a1, a2], kicks[start:stop], zi=state)[0]
        last = positions[stop - 2 : stop]
    return positions
