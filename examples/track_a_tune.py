"""Track a simulated tune ramp, and compare the answer with the truth. Run `betatron example` first."""

import numpy as np
import pandas as pd

import betatron

truth = pd.read_csv("example/ramp_truth.csv")
for method in ("bq", "tracker"):
    table = betatron.estimate_tune("example/ramp.npy", window=(0.26, 0.31), method=method).table
    error = table["tune"] - np.interp(table["time"], truth["time"], truth["tune"])
    print(f"{method:8} rms error {np.sqrt((error**2).mean()):.1e} in {error.count()} of {len(table)} frames")
