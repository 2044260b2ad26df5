"""A beam in the time domain: a noise-driven resonance with a known tune, and the mains driven through it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from betatron.kernels import cached
from betatron.tune.options import LHC_REVOLUTION_FREQUENCY

# A value that changes during the record: (fraction of the record, value) points, joined by straight lines.
Schedule = float | tuple[tuple[float, float], ...]

CHUNK_TURNS = 1 << 16
COMB_TABLE = 1 << 17  # Samples of one mains period.
BURST_SECONDS = 0.15
FLOOR_MEMORY = 0.98  # From turn to turn, of the drift behind a sloping floor.
WANDER_SECONDS = (10, 100)  # The range of the periods in the mains frequency's drift.


@dataclass(frozen=True)
class Beam:
    """A beam and its pickup. Amplitudes are in units of the rms of the random kicks at `drive=1`.

    Attributes:
        tune: the fractional tune.
        damping: the resonance's half-width at half power, in tune units.
        drive: rms of the random kicks. With this and `comb` at 0 there is no beam.
        comb: typical amplitude of a mains harmonic's kick. Each has its own factor, from 0.5 to 2.
        wander: rms drift of the mains frequency, in Hz.
        lines: (frequency in Hz, amplitude) of kicks off the mains grid.
        kicks: (fraction of the record, size) of single kicks, which then decay.
        synchrotron: the synchrotron tune, and the depth in rad of the phase modulation that makes sidebands.
        other_plane: the other plane's tune, and its amplitude relative to this one's.
        noise: rms of the pickup's white noise.
        slope: rms of the white noise behind a floor that falls as 1/f.
        pickup_comb, pickup_lines: like `comb` and `lines`, but in the pickup, so not shaped by the resonance.
        bursts: how many broadband bursts a second, and their rms.
        saturation: where the pickup clips.
        offset: added to every sample.
        count: the size of one integer count; 0 for no rounding.
        dropouts: (from, to) fractions of the record that read exactly zero.
    """

    tune: Schedule = 0.2822
    damping: Schedule = 3e-3
    drive: Schedule = 1.0
    comb: Schedule = 0.15
    wander: float = 0.02
    lines: tuple[tuple[float, float], ...] = ()
    kicks: tuple[tuple[float, float], ...] = ()
    synchrotron: tuple[float, float] = (0.0, 0.0)
    other_plane: tuple[float, float] = (0.0, 0.0)
    noise: float = 1.0
    slope: float = 0.0
    pickup_comb: float = 0.0
    pickup_lines: tuple[tuple[float, float], ...] = ()
    bursts: tuple[float, float] = (0.0, 0.0)
    saturation: float = np.inf
    offset: float = 0.0
    count: float = 0.0
    dropouts: tuple[tuple[float, float], ...] = ()
    frev: float = LHC_REVOLUTION_FREQUENCY
    mains: float = 50.0

    def simulate(self, turns: int, seed: int) -> np.ndarray:
        """One position a turn, as float32."""
        positions = np.empty(turns, np.float32)
        for start, chunk in zip(range(0, turns, CHUNK_TURNS), self.chunks(turns, seed), strict=True):
            positions[start : start + len(chunk)] = chunk
        return positions

    def true_tunes(self, turns: int, times: np.ndarray) -> np.ndarray:
        """The tune at each of `times` (s), in a record of `turns` turns."""
        return _follow(self.tune, times * self.frev / turns)

    def chunks(self, turns: int, seed: int) -> Iterator[np.ndarray]:
        """What `simulate` returns, piece by piece, in flat memory."""
        rng = np.random.default_rng(seed)
        mains = _Mains(self, rng)
        bursts = rng.uniform(0, turns, rng.poisson(self.bursts[0] * turns / self.frev))
        this_plane, other_plane, floor = np.zeros(1, complex), np.zeros(1, complex), np.zeros(1)
        for start in range(0, turns, CHUNK_TURNS):
            turn = np.arange(start, min(start + CHUNK_TURNS, turns), dtype=float)
            fraction, size = turn / turns, len(turn)
            comb, damping = mains.comb(turn), _follow(self.damping, fraction)
            drive = _follow(self.drive, fraction)
            kicks = drive * _normals(rng, size) + _follow(self.comb, fraction) * comb
            kicks += self._tones(self.lines, turn)
            for when, kick in self.kicks:
                if 0 <= (at := int(when * turns) - start) < size:
                    kicks[at] += kick
            tunes = _follow(self.tune, fraction)
            if depth := self.synchrotron[1]:
                tunes += depth * self.synchrotron[0] * _cosine(self.synchrotron[0], turn)
            position = _resonate(kicks, tunes, damping, this_plane)
            if coupling := self.other_plane[1]:
                kicks, tunes = drive * _normals(rng, size), np.full(size, self.other_plane[0])
                position += coupling * _resonate(kicks, tunes, damping, other_plane)
            noise = np.full(size, float(self.noise))
            for begin in bursts - start:
                noise[max(int(begin), 0) : max(int(begin + BURST_SECONDS * self.frev), 0)] += self.bursts[1]
            position += noise * _normals(rng, size)
            position += self.pickup_comb * comb + self._tones(self.pickup_lines, turn)
            if self.slope:
                position += self.slope * _drift(_normals(rng, size), floor)
            yield self._digitise(position, fraction)

    def _tones(self, lines: tuple[tuple[float, float], ...], turn: np.ndarray) -> np.ndarray | float:
        return sum(amplitude * _cosine(hertz / self.frev, turn) for hertz, amplitude in lines)

    def _digitise(self, position: np.ndarray, fraction: np.ndarray) -> np.ndarray:
        position = np.clip(position, -self.saturation, self.saturation) + self.offset
        if self.count:
            position = np.rint(position / self.count)
        for begin, end in self.dropouts:
            position[(fraction >= begin) & (fraction < end)] = 0
        return position.astype(np.float32)


class _Mains:
    """Every harmonic at once, from a table of one period that is read at the wandering mains phase."""

    def __init__(self, beam: Beam, rng: np.random.Generator) -> None:
        self.beam = beam
        count = min(int(beam.frev / 2 / beam.mains) - 1, COMB_TABLE // 256)
        harmonics = rng.uniform(0.5, 2, count) * np.exp(2j * np.pi * rng.random(count))
        self.table = np.fft.irfft(np.append(0, harmonics), COMB_TABLE) * COMB_TABLE / 2
        self.rates = 2 * np.pi / rng.uniform(*WANDER_SECONDS, (4, 1))
        self.phases = rng.uniform(0, 2 * np.pi, (4, 1))

    def comb(self, turn: np.ndarray) -> np.ndarray:
        seconds = turn / self.beam.frev
        coarse = np.linspace(seconds[0], seconds[-1], 1024)
        # Four sines of amplitude a have an rms of a√2.
        drift = (np.sin(self.rates * coarse + self.phases) / self.rates).sum(axis=0) / np.sqrt(2)
        periods = self.beam.mains * seconds + self.beam.wander * np.interp(seconds, coarse, drift)
        return self.table[(periods * COMB_TABLE).astype(np.int64) & (COMB_TABLE - 1)]


def _follow(schedule: Schedule, fraction: np.ndarray) -> np.ndarray:
    if isinstance(schedule, tuple):
        return np.interp(fraction, *np.transpose(schedule))
    return np.full(np.shape(fraction), float(schedule))


def _cosine(tune: float, turn: np.ndarray) -> np.ndarray:
    """cos(2π · tune · turn) on successive turns, from two short tables: ten times faster than `np.cos`."""
    coarse, fine = (np.exp(2j * np.pi * tune * part) for part in (turn[::256], np.arange(256)))
    return np.outer(coarse, fine).ravel().real[: len(turn)]


@cached()
def _normals(rng: np.random.Generator, size: int) -> np.ndarray:
    """The numbers that NumPy would draw, three times faster."""
    return rng.standard_normal(size)


@cached(fastmath={"contract"})
def _resonate(kicks: np.ndarray, tunes: np.ndarray, damping: np.ndarray, state: np.ndarray) -> np.ndarray:
    """A damped oscillator's position x on each turn n:

        z[n] = z[n−1] · exp(2π (i Q[n] − γ[n])) + i k[n],    x[n] = Re z[n].

    Q is `tunes`, γ is `damping` (the resonance's half-width, in tune units), and k is `kicks`, in the units
    of x. `state` carries the complex amplitude z between calls.
    """
    position = np.empty_like(kicks)
    amplitude, exponent, rotation = state[0], 0j, 1 + 0j
    for turn in range(len(kicks)):
        before, exponent = exponent, complex(-2 * np.pi * damping[turn], 2 * np.pi * tunes[turn])
        change = exponent - before
        if abs(change.real) + abs(change.imag) < 1e-3:  # The series is then as good as exp, and far cheaper.
            rotation *= 1 + change * (1 + change * (1 / 2 + change * (1 / 6)))
        else:
            rotation = np.exp(exponent)
        amplitude = amplitude * rotation + complex(0, kicks[turn])
        position[turn] = amplitude.real
    state[0] = amplitude
    return position


@cached(fastmath={"contract"})
def _drift(steps: np.ndarray, state: np.ndarray) -> np.ndarray:
    """First-order autoregressive noise: x[n] = FLOOR_MEMORY · x[n−1] + steps[n].

    `state` carries x between calls.
    """
    walk, position = np.empty_like(steps), state[0]
    for turn in range(len(steps)):
        walk[turn] = position = FLOOR_MEMORY * position + steps[turn]
    state[0] = position
    return walk
