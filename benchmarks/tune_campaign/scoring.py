"""Scoring one record, and summing the scores of a family."""

import time
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from betatron import InputError, estimate_tune
from betatron.tune.options import FRAME_TURNS, LHC_REVOLUTION_FREQUENCY


@dataclass(frozen=True)
class Score:
    """`pulls` are the errors in sigmas, of each frame that has a beam and an answer."""

    pulls: np.ndarray
    fft_is_right: bool
    beamless_frames: int
    beamless_answers: int
    last_error: float
    naff_error: float
    bound: float
    seconds: float


def fft_is_right(record):
    """Whether the highest bin is at the tune: of the whole record, or of its frames' mean spectrum."""
    if record.tune is None:
        return False
    is_complex = np.iscomplexobj(record.turns)
    turns = np.nan_to_num(record.turns - np.nanmean(record.turns))
    low, high = record.options.get("window", (0.01, 0.99 if is_complex else 0.5))
    length = min(len(turns), FRAME_TURNS)
    for frames in (turns[None], sliding_window_view(turns, length)[::length] * np.hanning(length)):
        size = frames.shape[1]
        tunes, power = np.arange(size) / size, (np.abs(np.fft.fft(frames)) ** 2).sum(axis=0)
        peak = tunes[np.where((tunes >= low) & (tunes <= high), power, 0).argmax()]
        if np.nanmin(np.abs(peak - record.tune)) <= max(1.5 / size, record.half_width):
            return True
    return False


def naff_error(record):
    """With its default window. It is told which turns have a beam, which betatron has to find."""
    import nafflib

    turns = record.turns[record.for_naff]
    turns = np.nan_to_num(turns - np.nanmean(turns))
    if np.iscomplexobj(turns):
        return nafflib.tune(turns.real, -turns.imag) % 1 - record.tune
    return abs(nafflib.tune(turns)) - min(record.tune, 1 - record.tune)


def score(record, with_naff=False):
    start = time.process_time()
    try:
        table = estimate_tune(record.turns, **record.options).table
        times, tunes, sigmas = table[["time", "tune", "sigma"]].to_numpy().T
    except InputError:
        times, tunes, sigmas = np.full((3, 1), [[0], [np.nan], [np.nan]])
    seconds = time.process_time() - start
    truth = np.full(len(times), np.nan if record.tune is None else 0.0)
    if np.ndim(record.tune):
        turns = times * record.options.get("frev", LHC_REVOLUTION_FREQUENCY)
        truth = np.interp(turns, np.arange(len(record.tune)), record.tune)
    elif record.tune is not None:
        truth += record.tune
    answered, has_beam = np.isfinite(tunes), np.isfinite(truth)
    errors = (tunes - truth)[answered & has_beam]
    return Score(
        pulls=errors / sigmas[answered & has_beam],
        fft_is_right=fft_is_right(record),
        beamless_frames=int((~has_beam).sum()),
        beamless_answers=int((answered & ~has_beam).sum()),
        last_error=errors[-1] if len(errors) else np.nan,
        naff_error=naff_error(record) if with_naff and record.for_naff else np.nan,
        bound=record.bound,
        seconds=seconds,
    )


def _mean(values):
    return float(np.mean(values)) if len(values) else np.nan


def figures(scores):
    """Each record with an answer has one vote in the shares of answers, however many frames it has."""
    answered = [one for one in scores if len(one.pulls)]
    bounded = [one.last_error / one.bound for one in answered if np.isfinite(one.bound)]
    compared = np.array([(one.last_error, one.naff_error) for one in answered if np.isfinite(one.naff_error)])
    beamless = sum(one.beamless_frames for one in scores)
    return {
        "Records": len(scores),
        "Answered": _mean([len(one.pulls) > 0 for one in scores if one.fft_is_right]),
        "Within 2σ": _mean([np.mean(np.abs(one.pulls) < 2) for one in answered]),
        "Beyond 5σ": _mean([np.mean(~(np.abs(one.pulls) < 5)) for one in answered]),
        "No beam, answered": sum(one.beamless_answers for one in scores) / beamless if beamless else np.nan,
        "Of the bound": np.sqrt(_mean(np.square(bounded))),
        "Of nafflib's": np.exp(_mean([np.log(abs(ours / theirs)) for ours, theirs in compared if ours])),
        "CPU ms": 1000 * float(np.median([one.seconds for one in scores])),
    }
