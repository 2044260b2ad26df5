"""From a recording to the tune of each frame."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from betatron.errors import InputError
from betatron.reports import Figure, Report
from betatron.tune import baselines
from betatron.tune.options import METHODS, TuneOptions
from betatron.tune.recording import read_channel
from betatron.tune.spectra import Spectra, spectra_of
from betatron.tune.summary import TuneSummary
from betatron.tune.tracker import track


@dataclass(frozen=True)
class TuneResult:
    """`table` has a row a frame: frame, time (s), tune, sigma and status."""

    table: pd.DataFrame
    summary: TuneSummary
    spectra: Spectra

    def report(self) -> Report:
        spectra = self.spectra
        decibels = 10 * np.log10(np.maximum(spectra.power.T, 1e-30), dtype=np.float32)
        traces = [
            {
                "type": "heatmap",
                "x": spectra.times,
                "y": spectra.tunes,
                "z": decibels,
                "colorscale": "Viridis",
            },
            {
                "name": "tune",
                "x": spectra.times,
                "y": self.table["tune"].to_numpy(),
                "line": {"color": "red"},
            },
        ]
        facts = {"Method": self.summary.method, "Last tune": str(self.summary.last_tune)}
        return Report(
            f"Tune of {self.summary.file}", facts, [Figure("Spectrogram", "Time [s]", "Tune", traces)]
        )

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.table.to_csv(folder / "tune.csv", index=False)
        (folder / "summary.json").write_text(self.summary.model_dump_json(indent=2))
        self.report().write(folder)


def estimate_tune(file: str | Path, **options: Any) -> TuneResult:
    """The tune of each frame of a recording. The options are the fields of `TuneOptions`."""
    path, chosen = Path(file), TuneOptions(**options)
    window = chosen.window or (0.05, 0.48)
    spectra = spectra_of(read_channel(path, chosen.channel), chosen).within(window)
    tune = spectra.tunes[0] + spectra.bin_width * _peaks(spectra, chosen.method)
    found = np.isfinite(tune)
    table = pd.DataFrame(
        {"frame": np.arange(len(tune)), "time": spectra.times, "tune": tune, "sigma": np.nan}
        | {"status": np.where(found, "ok", "no_peak")}
    )
    summary = TuneSummary(
        file=path.name,
        method=chosen.method,
        window=window,
        frames=len(tune),
        frames_ok=int(found.sum()),
        last_tune=tune[found][-1] if found.any() else None,
        median_tune=float(np.median(tune[found])) if found.any() else None,
    )
    return TuneResult(table, summary, spectra)


def _peaks(spectra: Spectra, method: str) -> np.ndarray:
    if method == "tracker":
        return track(spectra)
    usable = spectra.distance_to_comb() > baselines.NOTCH_WIDTH / 2
    estimators: dict[str, Any] = {
        "bq": baselines.bq,
        "wma15": partial(baselines.wma, usable=usable, half_width=15),
        "wma30": partial(baselines.wma, usable=usable, half_width=30),
        "gp70": partial(baselines.gp, usable=usable, length=70 / (spectra.bin_width * spectra.frev)),
    }
    if method not in estimators:
        raise InputError(f"no method {method!r}; choose from {', '.join(METHODS)}")
    return estimators[method](baselines.averaged_amplitude(spectra.power))
