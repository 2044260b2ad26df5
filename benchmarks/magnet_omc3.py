"""omc3 as a peer, for beam 1 of the 2018 LHC at injection, on one core. This is no benchmark itself."""

import os
import resource
import subprocess
import sys
from pathlib import Path

DATA = Path(os.environ.get("BETATRON_REFERENCE_DATA", ""))
LATTICE = DATA / "lattices/lhc2018"
CIRCUITS = DATA / "optics/circuits/correctors_b1/beta_correctors.json"
STRENGTHS, ENERGY, TUNES = "opticsfile.1", 450, (62.275, 60.293)
_MACHINE = ["--accel", "lhc", "--year", 2018, "--beam", 1, "--energy", ENERGY]


def on_one_core(module, *arguments):
    """Run a Python module. Returns the CPU seconds that it and its children took."""
    core = {max(os.sched_getaffinity(0))}
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    finished = subprocess.run(
        [sys.executable, "-m", module, *map(str, arguments)],
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=lambda: os.sched_setaffinity(0, core),
        capture_output=True,
        text=True,
    )
    if finished.returncode:
        raise RuntimeError(f"{module} failed: {(finished.stdout + finished.stderr)[-2000:]}")
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def prepare(folder):
    """Write model/ and response.h5. Returns the CPU seconds of each step."""
    model = ["--nat_tunes", *TUNES, "--modifiers", LATTICE / STRENGTHS, "--outputdir", folder / "model"]
    response = [
        "--model_dir",
        folder / "model",
        "--creator",
        "madx",
        "--outfile_path",
        folder / "response.h5",
    ]
    return (
        on_one_core("omc3.model_creator", *_MACHINE, "--type", "nominal", *model),
        on_one_core("omc3.response_creator", *_MACHINE, *response),
    )


def global_correction(folder, measurement, out, *options):
    inputs = ["--model_dir", folder / "model", "--fullresponse_path", folder / "response.h5"]
    inputs += ["--meas_dir", measurement, "--optics_params", "PHASEX", "PHASEY", "Q"]
    return on_one_core("omc3.global_correction", *_MACHINE, *inputs, "--output_dir", out, *options)
