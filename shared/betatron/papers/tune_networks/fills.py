"""Simulated fills: as files with their true tunes, and cut into labelled windows."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np

from betatron.errors import InputError
from betatron.papers.tune_networks.datasets import Labelled
from betatron.papers.tune_networks.options import BeamOptions, RecordingOptions
from betatron.papers.tune_networks.recordings import random_windows, read_recording
from betatron.tune.learning.windows import BIN_WIDTH
from betatron.tune.options import FRAME_TURNS, STEP_TURNS
from betatron.tune.scenarios import HAZARDS, NO_TUNE, SCENARIOS, WINDOW, random_fill

# Labelled windows come from many short fills, so that a network can't learn one fill's comb.
FILL_FRAMES, FILL_WINDOWS = 125, 1000


def write_fill(options: BeamOptions, path: Path, seed: int) -> None:
    """Write one position a turn, and beside it a .csv with each frame's true tune."""
    named = SCENARIOS | HAZARDS | NO_TUNE
    if options.scenario not in ("fill", *named):
        raise InputError(f"no scenario {options.scenario!r}; choose from fill, {', '.join(named)}")
    beam, turns = named.get(options.scenario) or random_fill(seed), _turns(options.frames)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (turns,)}
        )
        file.writelines(chunk.astype("<f4", copy=False).data for chunk in beam.chunks(turns, seed))
    times = (np.arange(options.frames) * STEP_TURNS + FRAME_TURNS / 2) / beam.frev
    tunes = [None] * len(times) if options.scenario in NO_TUNE else beam.true_tunes(turns, times).tolist()
    with path.with_suffix(".csv").open("w") as table:
        csv.writer(table, lineterminator="\n").writerows(
            [("time", "tune"), *zip(times.tolist(), tunes, strict=True)]
        )


def labelled_windows(count: int, rng: np.random.Generator, harmonics: bool) -> Labelled:
    """Windows in dB from random fills, with their true tunes."""
    return Labelled.join([_from_a_fill(rng, harmonics) for _ in range(0, count, FILL_WINDOWS)])[:count]


def _from_a_fill(rng: np.random.Generator, harmonics: bool) -> Labelled:
    seed, turns = int(rng.integers(1 << 62)), _turns(FILL_FRAMES)
    beam = random_fill(seed) if harmonics else replace(random_fill(seed), comb=0)
    # So short a fill would ramp many times faster than a real one: hold its tune still.
    tune = float(beam.true_tunes(turns, rng.uniform(0, turns / beam.frev, 1))[0])
    spectra = read_recording(replace(beam, tune=tune).simulate(turns, seed), RecordingOptions(window=WINDOW))
    windows, first_tunes = random_windows(spectra, WINDOW, FILL_WINDOWS, rng)
    return Labelled(windows.astype(np.float16), (tune - first_tunes) / BIN_WIDTH)


def _turns(frames: int) -> int:
    return (frames - 1) * STEP_TURNS + FRAME_TURNS
