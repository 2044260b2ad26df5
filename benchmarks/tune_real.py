"""How far a synthetic comb, 10 dB above the peak, moves the answer on real records.

BETATRON_REFERENCE_DATA=... python -m benchmarks.tune_real
"""

import os
from pathlib import Path

import h5py
import numpy as np

from betatron import estimate_tune
from tests.support.recordings import BIN, TURNS, with_comb

SEEDS = range(1000, 1005)
FREE_FROM = 10_000  # The DOROS record is driven until turn 9,000.


def with_comb_in_spectra(spectra, window, decibels, seed):
    """Magnitudes have no phases to add to, so the harmonics' Hann lines are added in power."""
    bins = np.arange(spectra.shape[1])
    peak = np.sqrt(
        np.mean(spectra[:, (bins * BIN >= window[0]) & (bins * BIN <= window[1])] ** 2, axis=0).max()
    )
    mains = np.random.default_rng(seed).normal(50, 0.02)
    distance = bins - np.arange(1, 112)[:, None] * mains / 11245.55 * TURNS
    lines = np.sinc(distance) + (np.sinc(distance - 1) + np.sinc(distance + 1)) / 2
    return np.sqrt(spectra**2 + 10 ** (decibels / 10) * peak**2 * (lines**2).sum(axis=0))


def records(folder):
    with h5py.File(folder / "doros_2024-09-29.h5") as file:
        for plane, name, window in (("H", "hor", (0.26, 0.30)), ("V", "ver", (0.30, 0.33))):
            turns = file[f"LHC.BPM.1L1.B1_DOROS/{name}OscillationData"][()].astype(float)
            yield f"DOROS {plane}", turns, window, with_comb
            yield f"DOROS {plane}, after the drive", turns[FREE_FROM:], window, with_comb
    spectra = np.loadtxt(folder / "damper_spectra_2012.csv", delimiter=",", usecols=range(1024))
    yield "Damper spectra", spectra, (0.29, 0.34), with_comb_in_spectra
    turns = np.loadtxt(folder / "bbq_injection_turns.dat", skiprows=1)[:, 1]
    yield "BBQ injection kick", turns, (0.24, 0.29), with_comb


def tunes_of(versions, window, method):
    """A row a version. The default method may add a last frame, which the others lack."""
    tunes = [estimate_tune(values, window=window, method=method).table["tune"] for values in versions]
    return np.array([one[: min(map(len, tunes))] for one in tunes])


def main():
    print(f"Shift in bins, over {len(SEEDS)} combs (target: under 0.5)\n")
    columns = "Frames with a tune, clean | With the comb | Median shift | Largest | BQ's median shift"
    print(f"| Record | Method | {columns} |\n" + "|---" * 7 + "|")
    for name, clean, window, add in records(Path(os.environ["BETATRON_REFERENCE_DATA"]) / "tune"):
        versions = [clean, *(add(clean, window, 10, seed) for seed in SEEDS)]
        bq = tunes_of(versions, window, "bq")
        for method in ("auto", "tracker"):
            ours = tunes_of(versions, window, method)
            shifts, found = np.abs(ours[1:] - ours[0]) / BIN, np.isfinite(ours)
            both = shifts[np.isfinite(shifts)]
            moved = [f"{np.median(both):.2f}", f"{both.max():.2f}"] if len(both) else ["", ""]
            moved.append(f"{np.nanmedian(np.abs(bq[1:] - bq[0])) / BIN:.2f}")
            cells = [name, method, f"{found[0].mean():.0%}", f"{found[1:].mean():.0%}", *moved]
            print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
