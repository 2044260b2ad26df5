"""Whole machines from MAD-X, with the measurement folders that they would give: truths to test methods on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from betatron.optics.lattice.loading import load_rings
from betatron.optics.lattice.madx.sequences import beam_sources
from betatron.optics.lattice.madx.session import UnstableError
from betatron.optics.lattice.madx.tables import COLUMNS
from betatron.optics.observations.measurement import write_measurement
from betatron.optics.simulation.engines import FastEngine, random_streams
from betatron.optics.simulation.ensemble import Ensemble, default_error_model
from betatron.optics.simulation.error_model import Measured, read_error_model
from betatron.optics.simulation.features import BETAS, DISPERSION, PHASES, Monitors, draw_noise, feature_table
from betatron.optics.simulation.madx_engine import open_madx_engine


def load_ensemble(model: str | Path, errors: str | Path | None = None, seed: int = 0) -> Ensemble:
    rings = load_rings(model)
    return Ensemble(rings, read_error_model(errors) if errors else default_error_model(rings), seed)


@dataclass(frozen=True)
class Machine:
    """The relative `errors` by magnet, and MAD-X's `twiss` of all elements for each beam."""

    errors: "pd.Series[float]"
    twiss: list[pd.DataFrame]


def madx_machines(models: Sequence[str | Path], ensemble: Ensemble, seed: int) -> Iterator[Machine]:
    """Stable machines without end, with the tune trims that the kernel finds. `models` are the lattice's."""
    fast = FastEngine(ensemble)
    fast.require_complete()
    with open_madx_engine(beam_sources(models), fast) as engine:
        for batch in fast.batches(random_streams(seed)[0]):
            for lane in np.flatnonzero(batch.stable):
                draw, beams = batch.draws[:, lane], zip(engine.beams, batch.trims, strict=True)
                try:
                    tables = [beam.twiss(draw, trims[:, lane], COLUMNS) for beam, trims in beams]
                except UnstableError:
                    continue
                names = ensemble.magnets.names
                yield Machine(pd.Series(draw[: len(names)], names, float), tables)


def simulate_measurement(
    folder: Path, twiss: pd.DataFrame, measured: Measured, rng: np.random.Generator, missing: float = 0.0
) -> None:
    """Write omc3's files of phases, dispersion and k-modulation, with noise and some BPMs `missing`."""
    lost = twiss["KEYWORD"].str.endswith("MONITOR") & (rng.random(len(twiss)) < missing)
    twiss = twiss[~lost]
    features = feature_table([twiss], [Monitors.of(twiss, measured)], measured)
    noise = draw_noise(features, rng, 1)[0] * features["NOISE"]
    is_beta = features["KIND"].isin(BETAS)
    unit = features["NOMINAL"].where(is_beta, 1.0)
    features = features.assign(VALUE=features["NOMINAL"] + unit * noise, ERROR=unit * features["NOISE"])
    columns = ("PHASEX", "PHASEY", "NDX", "BETX", "BETY")
    tables = {}
    for column, kind in zip(columns, (*PHASES, DISPERSION, *BETAS), strict=True):
        names = ["NAME", "NAME2"] if kind in PHASES else ["NAME"]
        tables[column] = features.loc[features["KIND"] == kind, [*names, "VALUE", "ERROR"]]
    write_measurement(folder, twiss[["MUX", "MUY"]].to_numpy(float)[-1], tables)
