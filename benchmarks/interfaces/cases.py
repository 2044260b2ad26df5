"""What is timed: for each job kind, a small input, a usual one and one ten times larger, and its floor."""

import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from betatron.examples import write_collider_measurements
from betatron.optics.simulation.dataset import Dataset
from betatron.tune.beam import Beam

SEED = 4711  # Used nowhere else.
FRAMES = (30, 1000, 10_000)
MACHINES = (400, 4000, 40_000)
SPECTRA = (4000, 40_000, 400_000)
WINDOW = (0.29, 0.335)


@dataclass(frozen=True)
class Made:
    """Stands for what an earlier case made, through the same interface, at the same size."""

    kind: str


def copy_files(params, out):
    """Reading the inputs and writing the outputs, with nothing in between."""
    given = [item for value in params.values() for item in (value if isinstance(value, list) else [value])]
    paths = [Path(item) for item in [*given, out] if isinstance(item, os.PathLike)]
    files = [file for path in paths for file in [path, *path.rglob("*")] if file.is_file()]

    def run():
        with tempfile.TemporaryDirectory() as scratch:
            for number, file in enumerate(files):
                shutil.copyfile(file, Path(scratch, str(number)))

    return run


def transform(params, out):
    frames = sliding_window_view(np.load(params["file"]), 2048)[::1800]
    window = np.hanning(2048).astype(frames.dtype)
    return lambda: np.abs(fft.rfft(frames * window))


def gram_matrix(params, out):
    dataset = Dataset(Path(params["dataset"]))
    features = dataset.optics(range(len(dataset))).astype(float)
    return lambda: features.T @ features


@dataclass(frozen=True)
class Case:
    """`sizes` maps a description of the input to the job's parameters."""

    kind: str
    sizes: dict[str, dict]
    floor: Callable = copy_files


FLOOR_NAMES = {copy_files: "copy", transform: "FFT", gram_matrix: "XᵀX"}


def cases(folder):
    """Writes the inputs into `folder`. A case comes after those whose products it uses."""
    fills = {}
    for frames in FRAMES:
        fills[f"{frames:,} frames"] = path = folder / f"fill{frames}.npy"
        np.save(path, Beam(tune=((0.1, 0.305), (0.9, 0.318))).simulate(1800 * frames + 248, SEED))
    write_collider_measurements(folder, SEED, kicks=True)
    beams = [folder / "b1", folder / "b2"]
    (later := folder / "later").mkdir()
    write_collider_measurements(later, SEED + 1)
    changes = {
        f"collider, {name}": {
            "model": ["collider"],
            "before": some,
            "after": [later / beam.name for beam in some],
        }
        for name, some in (("one beam", beams[:1]), ("both beams", beams))
    }
    rings = {
        "collider, one beam": {"model": ["collider"], "measurement": beams[:1]},
        "collider, both beams": {"model": ["collider"], "measurement": beams},
    }
    if reference := os.environ.get("BETATRON_REFERENCE_DATA"):
        lhc = Path(reference, "optics/lhc2012_40cm")
        rings["LHC, both beams (real)"] = {
            "model": [lhc / "model_b1", lhc / "model_b2"],
            "measurement": [lhc / "b1", lhc / "b2"],
        }
    kicks = {}
    for copies in (1, 10, 100):
        (folder / f"kicks{copies}").mkdir()
        for copy, kick in product(range(copies), (folder / "kicks_b1").iterdir()):
            (folder / f"kicks{copies}" / f"{copy}_{kick.name}").hardlink_to(kick)
        kicks[f"{3 * copies} kicks"] = {"file": [folder / f"kicks{copies}"], "model": "collider"}
    coupled = {
        "collider, both beams' kicks (coupled)": {
            "model": ["collider"],
            "measurement": [folder / "kicks_b1", folder / "kicks_b2"],
        }
    }

    def counted(name, counts, unit=None, **params):
        return {f"{count:,} {unit or name}": {name: count, **params} for count in counts}

    def on_machines(**params):
        return {f"{count:,} samples": params for count in MACHINES}

    machines, usual_fill = Made("simulate.optics"), fills[f"{FRAMES[1]:,} frames"]
    refining = {"recording": [usual_fill], "window": WINDOW, "starts": 1, "start_steps": 20, "steps": 5}
    return [
        Case("example", {"fixed": {}}),
        Case("channels", {size: {"file": path} for size, path in fills.items()}),
        Case("tune", {size: {"file": path, "window": WINDOW} for size, path in fills.items()}, transform),
        Case("kicks", kicks),
        Case("magnets", rings | coupled),
        Case("changes", changes),
        Case("register.lattice", {size: {"model": ring["model"]} for size, ring in list(rings.items())[1:]}),
        Case("simulate.optics", counted("samples", MACHINES, model=["collider"], seed=SEED)),
        Case("train.ridge", on_machines(dataset=machines), gram_matrix),
        Case("train.autoencoder", on_machines(dataset=machines, epochs=1)),
        Case("evaluate.optics", on_machines(dataset=machines, method=Made("train.ridge"))),
        Case("rebuild", {"collider": {"method": Made("train.autoencoder"), "measurement": beams}}),
        Case("study.magnets", counted("samples", (200, 2000), model=["collider"], seed=SEED)),
        Case("simulate.beam", counted("frames", FRAMES, seed=SEED)),
        Case("simulate.spectra", counted("samples", SPECTRA, "spectra", seed=SEED)),
        Case("train.network", counted("batches", (50, 500, 5000), dataset=Made("simulate.spectra"))),
        Case("train.refined", counted("refiners", (2, 20), samples=4000, batches=200, **refining)),
        Case(
            "evaluate.tune", counted("samples", (500, 5000, 50_000), "spectra", model=[Made("train.network")])
        ),
    ]
