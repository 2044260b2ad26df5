"""Leaves in NUMBA_CACHE_DIR the kernels of the usual jobs, and none from sources that have since changed."""

import os
from pathlib import Path

import numpy as np

import betatron
from betatron.inference.warm_up import run_examples
from betatron.kernels import checksum

current = {checksum(folder) for folder in {path.parent for path in Path(betatron.__path__[0]).rglob("*.py")}}
for file in Path(os.environ["NUMBA_CACHE_DIR"]).glob("*/*.nb?"):
    if not any(f"_{number:08x}-" in file.name for number in current):
        file.unlink()

for _ in run_examples():
    pass
betatron.LiveTracker(content="turns").update(np.random.default_rng(0).standard_normal((2, 2048)))
