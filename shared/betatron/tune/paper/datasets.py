"""Labelled spectra and whole fills: drawing them, and their files."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from betatron.errors import InputError, reading
from betatron.tune.baselines import Scale
from betatron.tune.beam import Beam
from betatron.tune.paper import second_order
from betatron.tune.paper.manifests import SpectraManifest
from betatron.tune.paper.options import BeamOptions, RecordingOptions, SpectraOptions
from betatron.tune.paper.recordings import random_windows, read_recording
from betatron.tune.paper.windows import BIN_WIDTH, BINS
from betatron.tune.scenarios import HAZARDS, NO_TUNE, SCENARIOS, WINDOW, random_fill

FRAME_TURNS, STEP_TURNS = 2048, 1800
# Labelled windows come from many short fills, so that a network can't learn one fill's comb.
FILL_FRAMES, FILL_WINDOWS = 125, 1000


@dataclass(frozen=True)
class Labelled:
    """Windows, a row each, and the true tune of each in bins from its first."""

    windows: np.ndarray
    peaks: np.ndarray

    @classmethod
    def join(cls, parts: "list[Labelled]") -> Self:
        return cls(
            *(np.concatenate([getattr(part, name) for part in parts]) for name in ("windows", "peaks"))
        )

    def __getitem__(self, rows: slice | np.ndarray) -> "Labelled":
        return Labelled(self.windows[rows], self.peaks[rows])

    def __len__(self) -> int:
        return len(self.peaks)

    def save(self, folder: Path, shard: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(_shard(folder, shard), windows=self.windows.astype(np.float16), peaks=self.peaks)

    @classmethod
    def load(cls, folder: Path, shard: int) -> Self:
        path = _shard(folder, shard)
        with reading(path, "a shard of spectra"), np.load(path, allow_pickle=False) as stored:
            loaded = cls(stored["windows"], stored["peaks"])
            if loaded.windows.shape != (len(loaded), BINS):
                raise InputError(f"{path}: expected {BINS} bins and one tune for each spectrum")
            return loaded


def draw_spectra(options: SpectraOptions, count: int, seed: int) -> Labelled:
    rng = np.random.default_rng(seed)
    if options.simulator == "beam":
        fills = [_from_fill(options, rng) for _ in range(0, count, FILL_WINDOWS)]
        return Labelled.join(fills)[:count]
    drawn = second_order.simulate(
        count, rng, harmonics=options.harmonics, noise=options.noise, smooth_all=options.smooth_all
    )
    return Labelled(drawn.levels, drawn.peaks)


def scale_of(options: SpectraOptions) -> Scale:
    return "db" if options.simulator == "beam" else "linear"


def read_dataset(folder: Path) -> tuple[SpectraManifest, Labelled]:
    manifest = SpectraManifest.read(folder)
    return manifest, Labelled.join([Labelled.load(folder, shard) for shard in range(manifest.shards)])


def digest(windows: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(windows).data).hexdigest()


def fill_name(number: int) -> str:
    return f"fill{number}.npy"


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
        file.writelines(chunk.astype("<f4").tobytes() for chunk in beam.chunks(turns, seed))
    times = (np.arange(options.frames) * STEP_TURNS + FRAME_TURNS / 2) / beam.frev
    tunes = np.nan if options.scenario in NO_TUNE else beam.true_tunes(turns, times)
    pd.DataFrame({"time": times, "tune": tunes}).to_csv(path.with_suffix(".csv"), index=False)


def _from_fill(options: SpectraOptions, rng: np.random.Generator) -> Labelled:
    seed, turns = int(rng.integers(1 << 62)), _turns(FILL_FRAMES)
    beam: Beam = random_fill(seed) if options.harmonics else replace(random_fill(seed), comb=0)
    # So short a fill would ramp many times faster than a real one: hold its tune still.
    beam = replace(beam, tune=float(beam.true_tunes(turns, rng.uniform(0, turns / beam.frev, 1))[0]))
    spectra = read_recording(beam.simulate(turns, seed), RecordingOptions(window=WINDOW))
    windows, frames, first_tunes = random_windows(spectra, WINDOW, FILL_WINDOWS, rng)
    return Labelled(windows, (beam.true_tunes(turns, spectra.times[frames]) - first_tunes) / BIN_WIDTH)


def _turns(frames: int) -> int:
    return (frames - 1) * STEP_TURNS + FRAME_TURNS


def _shard(folder: Path, shard: int) -> Path:
    return folder / f"shard{shard:04}.npz"
