"""Optics that a trained model rebuilds from measured phases."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from betatron.errors import InputError
from betatron.optics.learning.filling import apply_model
from betatron.optics.learning.inputs import beam_of
from betatron.optics.learning.manifest import RebuiltSummary
from betatron.optics.learning.model import load_model
from betatron.optics.observations.measurement import Measurement
from betatron.optics.simulation.features import BETAS
from betatron.reports import Figure, Report, points


def rebuild_optics(
    folder: str | Path, measurements: Sequence[Measurement]
) -> tuple[pd.DataFrame, RebuiltSummary]:
    """What a model of beta, dispersion or denoised phases gives for the measured beams.

    The columns are BEAM (from 1), KIND, NAME, NAME2, the NOMINAL value, the VALUE and its rms SIGMA.
    """
    model = load_model(folder)
    if model.manifest.predicts == "magnets":
        raise InputError(
            f"{folder}: this model predicts magnet errors: give it to `betatron magnets --method`"
        )
    applied, table = apply_model(model, measurements, "regression"), model.targets.drop(columns="NOISE")
    unit = table["NOMINAL"].where(table["KIND"].isin(BETAS), 1.0)
    table = table.assign(
        VALUE=table["NOMINAL"] + unit * applied.targets([()])[0], SIGMA=unit * applied.sigma()
    )
    table = table[table["BEAM"].isin([beam_of(model.features, one) for one in measurements])]
    summary = RebuiltSummary(predicts=model.manifest.predicts, values=len(table))
    return table.assign(BEAM=table["BEAM"] + 1), summary


def rebuilt_report(table: pd.DataFrame, title: str) -> Report:
    report = Report(title, {"Values": str(len(table))}, [])
    for (beam, kind), rows in table.groupby(["BEAM", "KIND"], sort=False):
        change, tab = rows["VALUE"] - rows["NOMINAL"], f"Beam {beam} {kind}"
        trace = points(str(kind), np.arange(len(rows)), change, rows["SIGMA"], rows["NAME"].tolist())
        report.sections.append(Figure("Rebuilt minus nominal", f"BPM ({tab})", str(kind), [trace], tab=tab))
    return report
