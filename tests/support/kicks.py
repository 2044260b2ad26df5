"""Kicks of random rings whose every answer is known, tracked turn by turn with none of betatron's code."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import norm

from betatron.kicks.options import KickOptions
from betatron.kicks.result import KicksResult
from betatron.kicks.single.kick import analyse_kick
from betatron.recordings.bpm_turns import BpmTurns

EXCITER = "SHAKER"


@dataclass
class Toy:
    """A ring that is only its optics. `phase` and `beta` are the machine's, which beats against `twiss`."""

    twiss: pd.DataFrame
    names: list
    phase: np.ndarray
    beta: np.ndarray
    tunes: np.ndarray
    exciter: int  # The first BPM after it.

    @classmethod
    def draw(cls, rng, bpms=60, tunes=None, beating=0.1):
        tunes = np.array(tunes or (rng.uniform(0.1, 0.22), rng.uniform(0.27, 0.42))) + bpms // 7
        steps = rng.uniform(0.5, 1.5, (2, bpms + 2)).cumsum(axis=1)
        phase, beta = steps / steps[:, -1:] * tunes[:, None], rng.uniform(30, 170, (2, bpms + 2))
        names, exciter = [f"BPM.{n}" for n in range(bpms)], int(rng.integers(5, bpms - 5))
        columns = {"S": 10.0 * np.arange(bpms + 2), "K1L": 0.02, "DX": rng.uniform(0.5, 2, bpms + 2)}
        columns |= dict(zip(("MUX", "MUY", "BETX", "BETY"), (*phase, *beta), strict=True))
        twiss = pd.DataFrame(columns, [*names[:exciter], EXCITER, *names[exciter:], "END"])
        wave = np.exp(2j * np.pi * phase) * (
            1 + beating / 2 * np.exp(-4j * np.pi * phase + 1j * rng.uniform(0, 7))
        )
        true = phase + np.angle(wave * np.exp(-2j * np.pi * phase)) / (2 * np.pi)
        return cls(twiss, names, true[:, :-1], (beta * np.abs(wave) ** 2)[:, :-1], tunes, exciter)

    def advances(self, plane, table):
        """The true ones, for the pairs of a table of phases."""
        phase = pd.Series(self.phase[plane], self.twiss.index[:-1])
        return phase[table["NAME2"]].to_numpy() - phase[table["NAME"]].to_numpy()

    def track(self, kicks, tunes=None):
        """(planes, BPMs, turns), for the exciter's (planes, turns) of `kicks`. `tunes` may be a bunch's."""
        tunes = self.tunes[:, None] if tunes is None else tunes
        state, arriving = np.zeros(tunes.shape, complex), np.zeros(kicks.shape, complex)
        for turn, kick in enumerate(kicks.T):
            arriving[:, turn] = state.mean(axis=1)
            state = (state - 1j * kick[:, None]) * np.exp(2j * np.pi * tunes)
        is_after = np.arange(len(self.names)) >= self.exciter
        phase, beta = (np.delete(one, self.exciter, axis=1) for one in (self.phase, self.beta))
        since = np.exp(2j * np.pi * (phase - self.phase[:, [self.exciter]]))
        at_exciter = arriving[:, None] - 1j * kicks[:, None] * is_after[:, None]
        return ((np.sqrt(beta / 100) * since)[..., None] * at_exciter).real

    def free(self, turns=600, at=40, sizes=(1, 1), spread=8e-4, shift=(0, 0)):
        """A bunch with a Gaussian `spread` of tunes, which decoheres in 1 / (√2·π·spread) turns."""
        kicks = np.outer(sizes, np.arange(turns) == at)
        return self.track(
            kicks, (self.tunes + shift)[:, None] + spread * norm.ppf((np.arange(64) + 0.5) / 64)
        )

    def driven(self, ramp=430, flat=1000, offsets=(-0.01, 0.012), sizes=(1, 1)):
        turns = np.arange(2 * ramp + flat)
        height = np.minimum(np.minimum(turns, turns[::-1]) / ramp, 1)
        strength = 4 * np.pi * np.abs(offsets) * sizes
        return self.track(
            strength[:, None] * height * np.sin(2 * np.pi * np.outer(self.tunes + offsets, turns))
        )

    def record(self, positions, rng, noise=0.05, file="kick"):
        """With noise, and the closed orbit that this ring always has."""
        orbit = np.random.default_rng(0).normal(0, 0.3, (2, len(self.names), 1))
        return BpmTurns.checked(file, 0, (self.names, self.names), rng.normal(positions + orbit, noise))

    def analyse(self, *records, **options):
        return KicksResult.of([analyse_kick(one) for one in records], self.twiss, KickOptions(**options))


def pulls(toy, result, plane):
    """Each free advance's miss over its error bar."""
    table, letter = result.tables[f"phase_{'xy'[plane]}"], "XY"[plane]
    misses = (table[f"PHASE{letter}"] - toy.advances(plane, table) + 0.5) % 1 - 0.5
    return (misses / table[f"ERRPHASE{letter}"]).to_numpy()


def faults(result):
    return {(one.name, one.plane, one.reason, one.repaired) for one in result.summary.faulty_bpms}
