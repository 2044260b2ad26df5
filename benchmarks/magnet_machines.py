"""Machines that MAD-X simulated, for the benchmarks of the magnet fit. This is no benchmark itself."""

import argparse
import tempfile
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import betatron
from betatron.optics.lattice.ring import IP_PATTERN
from betatron.optics.observations.measurement import Measurement
from tests.support.madx_machines import Machine, madx_machines, simulate_measurement

KEPT = ["NAME", "KEYWORD", "S", "BETX", "BETY", "ALFX", "ALFY", "MUX", "MUY", "DX"]


def arguments(description, **counts):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--work", type=Path, help="keep and reuse the slow inputs here")
    for name, default in counts.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    given = parser.parse_args()
    given.scratch = tempfile.TemporaryDirectory()
    given.work = given.work or Path(given.scratch.name)
    given.work.mkdir(parents=True, exist_ok=True)
    return given


def machines(folder, model, ensemble, count, seed):
    """`count` stable machines, simulated once and then read from `folder`."""
    folder.mkdir(exist_ok=True)
    beams = range(len(ensemble.rings))
    if not (folder / f"{count - 1}.parquet").exists():
        for number, machine in enumerate(islice(madx_machines([model], ensemble, seed), count)):
            for beam, twiss in enumerate(machine.twiss):
                kept = twiss["KEYWORD"].str.endswith("MONITOR") | twiss["NAME"].str.fullmatch(IP_PATTERN)
                kept.iloc[-1] = True
                twiss.loc[kept, KEPT].to_parquet(folder / f"{number}_{beam}.parquet")
            machine.errors.to_frame("ERROR").to_parquet(folder / f"{number}.parquet")
    for number in range(count):
        tables = [pd.read_parquet(folder / f"{number}_{beam}.parquet") for beam in beams]
        yield Machine(pd.read_parquet(folder / f"{number}.parquet")["ERROR"], tables)


def measure(twiss, measured, rng, on_bpms=False, missing=0.0, phases_only=False):
    """The paper's noise. It is drawn for each advance, or with `on_bpms` for each BPM, at the same size."""
    with tempfile.TemporaryDirectory() as folder:
        settings = measured.model_copy(update={"phase_noise": 0}) if on_bpms else measured
        simulate_measurement(Path(folder), twiss.reset_index(drop=True), settings, rng, missing)
        found = Measurement.load(folder)
    if on_bpms:
        for pairs, column in zip(found.phases, ("BETX", "BETY"), strict=True):
            beta = twiss.set_index("NAME")[column][pairs["NAME"]].to_numpy()
            sigma = measured.phase_noise * np.sqrt(measured.reference_beta / beta)
            noise = rng.normal(0, sigma)
            pairs["PHASE"] = (pairs["PHASE"] + np.roll(noise, -1) - noise) % 1
            pairs["ERROR"] = np.hypot(sigma, np.roll(sigma, -1))
    if phases_only:
        found = replace(found, dispersion=found.dispersion[:0], beta=tuple(one[:0] for one in found.beta))
    return found


def at_bpms(ring, twiss):
    """The nodes of the LHC's measuring BPMs, and a table's (2, BPMs) beta there."""
    nodes = ring.bpms[np.char.startswith(ring.names[ring.bpms], "BPM")]
    return nodes, twiss.set_index("NAME").loc[ring.names[nodes], ["BETX", "BETY"]].to_numpy().T


def per_error(ring):
    """(nodes, magnets): d(k1l) / d(relative error)."""
    return sparse.diags_array(ring.k1l, format="csr")[:, ring.magnets]


def rms(values):
    return float(np.sqrt(np.mean(np.concatenate([np.ravel(one) for one in values]) ** 2)))


def trained_ridge(folder, models, samples, features):
    """A bagged ridge, trained on 80% of `samples` simulated machines."""
    if not (folder / "summary.json").exists():
        with tempfile.TemporaryDirectory() as scratch:
            dataset = betatron.run(
                "simulate.optics", out=Path(scratch, "samples"), model=models, samples=samples
            )
            betatron.run("train.ridge", out=folder, dataset=dataset, features=features)
    return folder
