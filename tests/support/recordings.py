"""Small recordings with known tunes, and how to score an estimate of them."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from betatron.tune.options import LHC_REVOLUTION_FREQUENCY

TURNS, STEP = 2048, 1800
BIN = 1 / TURNS


def length_of(frames):
    return (frames - 1) * STEP + TURNS


def frames_of(turns):
    return sliding_window_view(turns, TURNS)[::STEP]


def amplitude_spectra(turns):
    frames = frames_of(turns)
    return np.abs(np.fft.rfft((frames - frames.mean(axis=1, keepdims=True)) * np.hanning(TURNS + 1)[:-1]))


def with_comb(turns, window, decibels, seed, mains=50.0):
    """`turns` with every mains harmonic added, each `decibels` above the mean spectrum's peak in `window`."""
    spectra, tunes = amplitude_spectra(turns), np.arange(TURNS // 2 + 1) / TURNS
    peak = np.sqrt(np.mean(spectra[:, (tunes >= window[0]) & (tunes <= window[1])] ** 2, axis=0).max())
    rng, seconds = np.random.default_rng(seed), np.arange(len(turns)) / LHC_REVOLUTION_FREQUENCY
    comb = sum(np.cos(2 * np.pi * (mains * number * seconds + rng.random())) for number in range(1, 112))
    return turns + peak * 10 ** (decibels / 20) * 4 / TURNS * comb


def rms_bins(table, truth):
    return float(np.sqrt(np.nanmean((table["tune"].to_numpy() - truth) ** 2)) * TURNS)


def answered(table):
    return float((table["status"] == "ok").mean())


def within_two_sigma(table, truth):
    return float((np.abs(table["tune"] - truth) < 2 * table["sigma"])[table["status"] == "ok"].mean())
