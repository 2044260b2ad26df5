"""Simulated inputs with known answers, for the demo and for a first try."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from betatron.files.tfs import write_table
from betatron.kicks.simulation import ramped_drive, response, write_sdds
from betatron.optics.lattice.loading import load_rings
from betatron.optics.lattice.madx.scripts import error_table
from betatron.optics.lattice.madx.sequences import open_beam, set_errors
from betatron.optics.lattice.madx.tables import TRIM_COLUMNS, lattice_tables
from betatron.optics.lattice.magnets import Magnets
from betatron.optics.lattice.recipe import BUILT_IN, read_recipe
from betatron.optics.lattice.ring import TWISS_COLUMNS
from betatron.optics.observations.measurement import write_measurement
from betatron.tune.beam import Beam

BAD_MAGNET, BAD_MAGNET_ERROR = "MQ.20R5.B1", 0.02
REVERSED_BPM = "BPM.24R1.B2"
CHANGED_MAGNET, CHANGE = "MQ.26R1.B1", -0.01
# The rms noise of each BPM's phase in 2π, and the fraction of the BPMs that a plane lacks.
_PHASE_NOISE, _MISSING = 5e-4, 0.05
# The other faults of the raw kicks.
LATE_BPM, DEAD_BPM, SPIKY_BPM = "BPM.12R1.B1", "BPM.17R5.B1", "BPM.30R1.B1"
_KICKS, _RAMP, _FLAT_TOP = 3, 520, 1000
# In mm: the oscillation at the median BPM, and the rms of the noise and of the closed orbit.
_AMPLITUDE, _NOISE, _ORBIT = 1.0, 0.1, 0.3
_FIRST_KICK = 1_767_268_800  # Noon on 1 January 2026, in seconds since 1970.

CONTENTS = {
    "ramp.npy": "50 s of turns: the tune moves from 0.28 to 0.29 under 50 Hz harmonics",
    "ramp_truth.csv": "the true tune of ramp.npy",
    "planes.h5": "20 s of two channels: horizontal at 0.31, vertical at 0.32",
    "b1, b2": f"the built-in collider's measured phases, as omc3 writes them; {REVERSED_BPM} is reversed",
    "b1_later": f"beam 1 again, after {CHANGED_MAGNET} changed by {CHANGE:.1%}",
    "kicks_b1, kicks_b2": f"the same machine's raw kicks, by its AC dipole; also, {LATE_BPM} is a turn late, "
    f"{DEAD_BPM} is dead, and {SPIKY_BPM} has spikes",
    "hidden_errors.tfs": f"the true gradient errors behind b1, b2 and the kicks; {BAD_MAGNET} is far off",
    "true_optics_b1.tfs, true_optics_b2.tfs": "the true optics at the BPMs",
    "model_b1.tfs, model_b2.tfs": "the collider's nominal twiss tables",
    "lattice": "the collider's MAD-X file and its recipe",
}


def write_examples(folder: Path, seed: int = 0) -> None:
    """Write everything that `CONTENTS` lists."""
    _write_recordings(folder, seed)
    _write_optics(folder, seed)


def _write_recordings(folder: Path, seed: int) -> None:
    ramp, turns = Beam(tune=((0.2, 0.28), (0.8, 0.29))), 562_000
    np.save(folder / "ramp.npy", ramp.simulate(turns, seed))
    times = np.arange(0, turns / ramp.frev, 0.1)
    truth = pd.DataFrame({"time": times, "tune": ramp.true_tunes(turns, times)})
    truth.to_csv(folder / "ramp_truth.csv", index=False, float_format="%.7g")
    with h5py.File(folder / "planes.h5", "w") as file:
        for offset, (plane, tune) in enumerate({"horizontal": 0.31, "vertical": 0.32}.items(), start=1):
            file[plane] = Beam(tune=tune).simulate(225_000, seed + offset)


def _write_optics(folder: Path, seed: int) -> None:
    errors = write_collider_measurements(folder, seed, faults=True, kicks=True)
    write_table(folder / "hidden_errors.tfs", pd.DataFrame({"NAME": errors.index, "ERROR": errors.array}))
    for number, (twiss, direction) in enumerate(lattice_tables("collider"), start=1):
        end = twiss.iloc[-1]
        headers = {"BV_FLAG": direction, "LENGTH": end["S"], "Q1": end["MUX"], "Q2": end["MUY"]}
        write_table(folder / f"model_b{number}.tfs", twiss.drop(columns=list(TRIM_COLUMNS)), **headers)
    _write_later(folder / "b1_later", errors, np.random.default_rng([seed, 3]))
    (folder / "lattice").mkdir()
    for path in BUILT_IN["collider"].iterdir():
        shutil.copyfile(path, folder / "lattice" / path.name)


def write_collider_measurements(
    folder: Path, seed: int = 0, faults: bool = False, kicks: bool = False
) -> "pd.Series[float]":
    """Write `b1/`, `b2/` and the true optics of the built-in collider, with errors from the fit's prior.

    Returns the hidden relative errors, by magnet. `faults` adds `BAD_MAGNET` and `REVERSED_BPM`.
    `kicks` adds `kicks_b1/` and `kicks_b2/`.
    """
    rng, lattice = np.random.default_rng(seed), BUILT_IN["collider"]
    magnets, recipe = Magnets.of(load_rings(lattice)), read_recipe(lattice)
    drawn = np.linalg.cholesky(magnets.covariance()) @ rng.standard_normal(len(magnets.names))
    errors = pd.Series(drawn, magnets.names)
    if faults:
        errors[BAD_MAGNET] = BAD_MAGNET_ERROR
    for number, beam in enumerate(recipe.beams, start=1):
        with open_beam(lattice, recipe, beam) as madx:
            k1l = madx.twiss(("NAME", "K1L")).set_index("NAME")["K1L"]
            set_errors(madx, error_table((beam.bv * k1l * errors.reindex(k1l.index)).dropna().to_dict()))
            twiss = madx.twiss(TWISS_COLUMNS)
        at_bpms = twiss.loc[twiss["KEYWORD"] == "MONITOR", ["NAME", "S", "BETX", "BETY", "MUX", "MUY", "DX"]]
        if kicks:
            _write_kicks(
                folder / f"kicks_b{number}", twiss, beam.bv or 1, np.random.default_rng([seed, number])
            )
        if faults:
            twiss.loc[twiss["NAME"] == REVERSED_BPM, ["MUX", "MUY"]] += 0.5
        phases = {f"PHASE{letter}": _measured_advances(twiss, letter, rng) for letter in "XY"}
        write_measurement(folder / f"b{number}", twiss[["MUX", "MUY"]].to_numpy(float)[-1], phases)
        write_table(folder / f"true_optics_b{number}.tfs", at_bpms)
    return errors


def _write_later(folder: Path, errors: "pd.Series[float]", rng: np.random.Generator) -> None:
    ring = load_rings("collider")[0]
    later = {name: errors[name] + CHANGE * (name == CHANGED_MAGNET) for name in ring.magnet_names}
    twiss = ring.twiss(later).reset_index()
    phases = {f"PHASE{letter}": _measured_advances(twiss, letter, rng) for letter in "XY"}
    write_measurement(folder, twiss[["MUX", "MUY"]].to_numpy(float)[-1], phases)


def _measured_advances(twiss: pd.DataFrame, letter: str, rng: np.random.Generator) -> pd.DataFrame:
    """The noise is on each BPM, as in a real measurement, where a dataset's is on each advance."""
    bpms = twiss[(twiss["KEYWORD"] == "MONITOR") & (rng.random(len(twiss)) >= _MISSING)]
    names = bpms["NAME"].to_numpy()
    phase = bpms[f"MU{letter}"].to_numpy() + rng.normal(0, _PHASE_NOISE, len(bpms))
    return pd.DataFrame(
        {"NAME": names[:-1], "NAME2": names[1:], "VALUE": np.diff(phase), "ERROR": _PHASE_NOISE * 2**0.5}
    )


def _write_kicks(folder: Path, twiss: pd.DataFrame, direction: int, rng: np.random.Generator) -> None:
    twiss = twiss.set_index("NAME")
    bpms = twiss.index[twiss["KEYWORD"] == "MONITOR"].tolist()
    exciter, tunes = twiss.index[twiss.index.str.startswith("MKQA")][0], twiss[["MUX", "MUY"]].iloc[-1] % 1
    # Each drive lies on the side away from the other plane's tune.
    drives = tunes + np.sign(tunes["MUY"] - tunes["MUX"]) * np.array([-0.01, 0.012])
    clean = np.array(
        [
            response(twiss, bpms, n, exciter, ramped_drive(one, _RAMP, _FLAT_TOP))
            for n, one in enumerate(drives)
        ]
    )
    clean *= _AMPLITUDE / np.median(clean.max(axis=2), axis=1)[:, None, None]
    # Beam 2 runs against s, which is the same motion backwards in time.
    clean = clean[..., ::direction] * rng.normal(1, 0.02, (2, len(bpms), 1))
    names, orbit = np.array(bpms), rng.normal(0, _ORBIT, (2, len(bpms), 1))
    clean[:, names == LATE_BPM] = np.roll(clean[:, names == LATE_BPM], 1, axis=2)
    folder.mkdir()
    for number in range(_KICKS):
        read = rng.normal(clean + orbit, _NOISE)
        read[:, names == REVERSED_BPM] *= -1
        read[:, names == DEAD_BPM] = 0
        read[0, np.flatnonzero(names == SPIKY_BPM)[:, None], rng.integers(read.shape[2], size=3)] = 25
        write_sdds(folder / f"kick{number + 1}.sdds", bpms, read[0], read[1], _FIRST_KICK + 70 * number)
