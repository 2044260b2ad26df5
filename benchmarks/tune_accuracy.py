"""The tracker's error beside BQ's, ML-Refined's, nafflib's and the Cramér-Rao bound, on two simulators.

    python -m benchmarks.tune_accuracy [--model FOLDER] [--seeds N]

The tracker was developed on seeds below 5000. Here each seed also draws its own settings.
"""

import argparse
from collections import defaultdict
from dataclasses import replace

import nafflib
import numpy as np

from betatron import estimate_tune
from betatron.tune.scenarios import NO_TUNE, SCENARIOS, WINDOW
from betatron.tune.stability import Stability, switched_off
from tests.support import second_beam
from tests.support.recordings import BIN, STEP, TURNS, frames_of, length_of

FRAMES, FIRST_SEED = 300, 5000
NAFF_EVERY = 10  # Frames. It looks at one frame at a time, so a sample of them gives its error.


def first_simulator(case, seed):
    rng, beam = np.random.default_rng([seed, len(case)]), SCENARIOS[case]
    shift = rng.integers(-1, 2) * 50 / beam.frev if case == "on_harmonic" else rng.uniform(-6, 6) * BIN
    tune = (
        tuple((at, q + shift) for at, q in beam.tune) if isinstance(beam.tune, tuple) else beam.tune + shift
    )
    narrowing = rng.uniform(0.6, 1.4)
    beam = replace(
        beam,
        tune=tune,
        damping=beam.damping * narrowing,
        comb=beam.comb * rng.uniform(0.7, 2),
        noise=beam.noise / narrowing * rng.uniform(0.7, 1.2),
    )
    turns = beam.simulate(length_of(FRAMES), seed)
    truth = beam.true_tunes(len(turns), (np.arange(FRAMES) * STEP + TURNS / 2) / beam.frev)
    return turns, truth, WINDOW, cramer_rao(beam, case, truth)


def second_simulator(case, seed):
    fill = second_beam.simulate(case, seed, FRAMES)
    return fill.turns, fill.truth, fill.window, np.full(FRAMES, np.nan)


def cramer_rao(beam, case, truth):
    """Each frame's least sigma in bins, from the turns so far.

    That is for an estimator that knows the peak's shape and whether and when the tune moves, and that sees
    the noise-driven beam with no comb, line or burst.
    """
    delay = np.exp(-2j * np.pi * np.linspace(0, 0.5, 20_000))

    def log_spectrum(tune):
        pole = np.exp(2 * np.pi * (1j * tune - beam.damping))
        return np.log(np.abs(1 / (1 - pole * delay) - 1 / (1 - pole.conj() * delay)) ** 2 / 4 + beam.noise**2)

    slope = (log_spectrum(truth[0] + 1e-6) - log_spectrum(truth[0] - 1e-6)) / 2e-6
    per_turn = np.mean(slope**2) / 2
    seen = np.arange(1, FRAMES + 1)
    if case == "trim":
        seen = np.where(truth == truth[0], seen, seen - np.sum(truth == truth[0]))
    unknown_rate = (4 * seen - 2) / (seen + 1) if case == "ramp" else 1
    return np.sqrt(unknown_rate / (per_turn * length_of(seen))) / BIN


def naff(turns, window):
    """nafflib's main frequency, after all that lies outside the window is filtered out."""
    frames = frames_of(turns)[::NAFF_EVERY].astype(float)
    tunes = np.fft.rfftfreq(TURNS)
    filtered = np.fft.irfft(np.fft.rfft(frames) * ((tunes >= window[0]) & (tunes <= window[1])))
    return np.abs([nafflib.tune(frame / frame.std()) for frame in filtered])


def rms(errors):
    values = np.concatenate(errors)
    return np.sqrt(np.mean(values[np.isfinite(values)] ** 2)) if np.isfinite(values).any() else np.nan


def score(simulate, seeds, model):
    methods = {"tracker": {}, "smoothed": {"smooth": True}, "BQ": {"method": "bq"}}
    methods |= {"ML-Refined": {"method": model}} if model else {}
    columns = [*methods, "nafflib", "Cramér-Rao"]
    print(f"\n| Case | {' | '.join(columns)} | Of BQ's | Answered | Within 2 sigma |")
    print("|---" * (len(columns) + 4) + "|")
    results, covered, switch_offs = [], [], 0
    for case in SCENARIOS:
        errors, within = defaultdict(list), []
        for seed in seeds:
            turns, truth, window, bound = simulate(case, seed)
            tables = {
                name: estimate_tune(turns, window=window, **given).table for name, given in methods.items()
            }
            for name, table in tables.items():
                errors[name].append((table["tune"].to_numpy() - truth) / BIN)
            errors["nafflib"].append((naff(turns, window) - truth[::NAFF_EVERY]) / BIN)
            errors["Cramér-Rao"].append(bound)
            tunes, sigmas = tables["tracker"][["tune", "sigma"]].to_numpy().T
            within.append((np.abs(tunes - truth) < 2 * sigmas)[np.isfinite(tunes)])
            if case != "trim":
                switch_offs += switched_off(Stability(0.16, unit=100 * BIN).update(tunes)).any()
        results.append({name: rms(errors[name]) for name in columns})
        results[-1]["answered"] = np.isfinite(errors["tracker"]).mean()
        covered += within
        row = results[-1]
        figures = " | ".join(f"{row[name]:.2f}".replace("nan", "") for name in columns)
        shares = f"{row['answered']:.1%} | {np.concatenate(within).mean():.1%}"
        print(f"| {case} | {figures} | {row['tracker'] / row['BQ']:.2f} | {shares} |", flush=True)

    for peer, target in (("BQ", "at most 0.33, aim 0.2; each at most 0.67"), ("ML-Refined", "at most 0.5")):
        if peer in methods:
            ratios = np.array([row["tracker"] / row[peer] for row in results])
            mean = np.exp(np.log(ratios).mean())
            print(f"Of {peer}'s: geometric mean {mean:.3f}, worst {ratios.max():.3f} ({target})")
    print(f"Answered in the worst case: {min(row['answered'] for row in results):.1%} (at least 85%)")
    print(f"Within 2 sigma: {np.concatenate(covered).mean():.1%} (about 95%)")
    print(f"Fills without a trim that switch the feedback off, in units of the window: {switch_offs} (none)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="the output folder of `betatron train refined`")
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    seeds = range(FIRST_SEED, FIRST_SEED + arguments.seeds)
    print(f"rms error in bins, simulated: {len(seeds)} fills of {FRAMES} frames a case")
    score(first_simulator, seeds, arguments.model)
    score(second_simulator, seeds, arguments.model)
    print()
    for name, beam in NO_TUNE.items():
        records = [beam.simulate(length_of(FRAMES), seed) for seed in seeds]
        for window in (WINDOW, None):
            claimed = sum(estimate_tune(turns, window=window).summary.frames_ok for turns in records)
            where = "in the window" if window else "without a window"
            print(f"Tunes claimed in {name}, {where}: {claimed} of {len(seeds) * FRAMES} frames (under 2%)")


if __name__ == "__main__":
    main()
