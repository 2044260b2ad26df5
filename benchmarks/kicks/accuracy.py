"""How well raw kicks give the phases and the optics, on machines that xtrack tracked.

python -m benchmarks.kicks.accuracy --work kicks
"""

import time

import numpy as np

import betatron
from benchmarks.kicks.machines import FLAT_TOP, NOISE, tracked_machines
from benchmarks.magnet_machines import arguments, rms
from betatron.arrays import wrap
from betatron.optics.observations.measurement import Measurement

MODELS = {"lhc": "lhc-2016-40cm", "lhc_coupled": "lhc-2016-40cm", "collider_free": "collider"}


def beta_misses(fit, truth):
    """At each BPM and plane: the relative error of the fitted beta, and that over its error bar."""
    fitted = fit.twiss().set_index("NAME").loc[truth.index]
    misses = [fitted[name] - truth[name] for name in ("BETX", "BETY")]
    return (
        np.concatenate([miss / truth[name] for miss, name in zip(misses, ("BETX", "BETY"), strict=True)]),
        np.concatenate(
            [miss / fitted[name] for miss, name in zip(misses, ("ERRBETX", "ERRBETY"), strict=True)]
        ),
    )


def phase_misses(machine, result, turns, kicks):
    """Each advance's miss over the Cramér-Rao bound, and over its error bar.

    The truth is what the noise-free record gives: its projection on the drive, or for a free kick xtrack's
    twiss. The bound is σ / √Σx² for each BPM, which no unbiased estimate can beat.
    """
    with np.load(machine.folder / "tracked.npz") as stored:
        names, clean = stored["names"].tolist(), 1e3 * stored["positions"][:, 0, :, turns].astype(float)
    over_bound, over_bar, count = [], [], clean.shape[-1]
    for plane, letter, found in zip(clean, "XY", result.summary.planes, strict=True):
        table = result.tables[f"phase_{'driven_' * found.driven}{letter.lower()}"]
        start, end = ([names.index(name) for name in table[column]] for column in ("NAME", "NAME2"))
        phase = machine.truth[f"MU{letter}"][names].to_numpy()
        if found.driven:
            probe = np.hanning(count) ** 2 * np.exp(-2j * np.pi * found.tune * np.arange(count))
            phase = np.angle(plane @ probe) / (2 * np.pi)
        bound = NOISE / np.sqrt(kicks * count * plane.var(axis=1)) / (2 * np.pi)
        misses = wrap(table[f"PHASE{letter}"].to_numpy() - phase[end] + phase[start])
        over_bound.append(misses / np.hypot(bound[start], bound[end]))
        over_bar.append(misses / table[f"ERRPHASE{letter}"].to_numpy())
    return np.concatenate(over_bound), np.concatenate(over_bar)


def study(case, machines, draws, seed):
    turns, rows = slice(None) if case == "collider_free" else FLAT_TOP, []
    for number, machine in enumerate(machines):
        for draw in range(draws):
            rng = np.random.default_rng([seed, number, draw])
            result = betatron.analyse_kicks(list(machine.kicks(rng, turns=turns)), MODELS[case])
            measurement = Measurement.of_tables(machine.folder, result.tables)
            fit = betatron.find_magnet_errors(MODELS[case], measurement, correct=False)
            naturals = [plane.natural_tune for plane in result.summary.planes]
            tunes = wrap(np.array(naturals) - [machine.figures["qx"], machine.figures["qy"]])
            rows.append((*beta_misses(fit, machine.truth), *phase_misses(machine, result, turns, 3), tunes))
            print(
                f"  machine {number}: {rms([rows[-1][0]]):.3%} left, {len(fit.summary.suspects)} suspects",
                flush=True,
            )
    beating, pulls, over_bound, over_bar, tunes = zip(*rows, strict=True)
    within = [np.mean(np.abs(one) < 1) for one in pulls]
    print(f"{case}: {len(rows)} measurements of {len(machines)} machines")
    print(f"  residual beating {rms(beating):.3%} rms; natural tunes off by {rms(tunes):.1e}")
    print(f"  betas within their bars {np.mean(within):.1%} ± {np.std(within) / len(rows) ** 0.5:.1%}")
    print(
        f"  advances miss by {rms(over_bound):.3f} of the noise bound, and {rms(over_bar):.3f} of their bars"
    )


if __name__ == "__main__":
    given = arguments(__doc__, lhc=6, lhc_coupled=3, collider_free=10, draws=2, seed=1)
    for case in MODELS:
        if count := getattr(given, case):
            started = time.process_time()
            study(case, tracked_machines(given.work, case, count, given.seed), given.draws, given.seed)
            print(f"  took {time.process_time() - started:.0f} s")
