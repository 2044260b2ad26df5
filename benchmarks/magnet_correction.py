"""The beta-beating that betatron's and omc3's corrections leave, with the same 148 circuits, in MAD-X.

The machines are beam 1 of the 2018 LHC at injection, with the paper's errors and the tunes rematched. Both
methods get the same phases and tunes. BETATRON_REFERENCE_DATA names the folder with the lattice.
"""

from contextlib import contextmanager

import numpy as np
import pandas as pd

from benchmarks import magnet_omc3 as omc3
from benchmarks.magnet_machines import arguments, at_bpms, rms
from betatron import find_magnet_errors
from betatron.arrays import wrap
from betatron.files.tfs import write_table
from betatron.optics.lattice.loading import load_rings
from betatron.optics.lattice.madx.scripts import error_table
from betatron.optics.lattice.madx.sequences import match_tunes, open_beam, set_errors
from betatron.optics.lattice.magnets import Magnets
from tests.support.optics import lhc_beam

COLUMNS = ("NAME", "BETX", "BETY", "MUX", "MUY")
# omc3's defaults, and the same with more singular values and no cut on large deviations.
OMC3_OPTIONS = {"omc3": (), "omc3, loose": ("--svd_cut", 0.002, "--modelcut", 0.2, 0.2, 0.1)}


@contextmanager
def machine(errors):
    recipe, beam = lhc_beam(
        1, ["main.seq", omc3.STRENGTHS], tunes=omc3.TUNES, tune_knobs=("dqx.b1", "dqy.b1")
    )
    with open_beam(omc3.LATTICE, recipe, beam) as madx:
        set_errors(madx, error_table(errors))
        match_tunes(madx, beam)
        yield madx


def draw_errors(ring, rng):
    magnets = Magnets.of([ring])
    relative = np.linalg.cholesky(magnets.covariance()) @ rng.standard_normal(len(magnets.names))
    spool = ring.elements["NAME"][ring.elements["NAME"].str.fullmatch(r"MCS\.[ABC]\d+[LR]\d\.B1")]
    # Each dipole has a spool piece of the same name. 0.7 units of b2 at 17 mm.
    dipoles = {name.replace("MCS", "MB"): rng.normal(0, 0.7e-4 * 5.1e-3 / 0.017) for name in spool}
    return dict(zip(magnets.names, relative * ring.k1l[ring.magnets], strict=True)) | dipoles


def write_phases(folder, ring, true, rng):
    """With every column that omc3 reads. The noise is 1e-3 × 2π on each BPM at a beta of 171 m."""
    folder.mkdir(parents=True, exist_ok=True)
    names = ring.names[at_bpms(ring, true)[0]]
    names = names[np.char.endswith(names, ".B1")]
    model, rows = ring.elements.set_index("NAME").loc[names], true.set_index("NAME").loc[names]
    for letter in "XY":
        sigma = 1e-3 * np.sqrt(171 / rows[f"BET{letter}"].to_numpy())
        phase, nominal = (
            np.diff(rng.normal(rows[f"MU{letter}"], sigma)) % 1,
            np.diff(model[f"MU{letter}"]) % 1,
        )
        error, s = np.hypot(sigma[1:], sigma[:-1]), model["S"].to_numpy()
        columns = {"NAME": names[:-1], "NAME2": names[1:], "S": s[:-1], "S2": s[1:]}
        columns |= {f"PHASE{letter}": phase, f"ERRPHASE{letter}": error, f"PHASE{letter}MDL": nominal}
        columns |= {f"DELTAPHASE{letter}": wrap(phase - nominal), f"ERRDELTAPHASE{letter}": error}
        tunes = {"Q1": true["MUX"].iloc[-1] % 1, "Q2": true["MUY"].iloc[-1] % 1}
        write_table(folder / f"phase_{letter.lower()}.tfs", pd.DataFrame(columns), **tunes)


def one_machine(folder, ring, number):
    rng, own = np.random.default_rng(number), folder / f"machine{number}"
    errors, nominal = draw_errors(ring, rng), at_bpms(ring, ring.elements)[1]
    with machine(errors) as madx:
        true = madx.twiss(COLUMNS)
        write_phases(own / "measurement", ring, true, rng)
        result = find_magnet_errors(folder / "model", own / "measurement", circuits=[omc3.CIRCUITS])
        result.write(own / "betatron")
        files = {"betatron": own / "betatron/correction"}
        for name, options in OMC3_OPTIONS.items():
            files[name] = own / name.replace(", ", "_")
            if not (files[name] / "changeparameters_iter_correct.madx").exists():
                omc3.global_correction(folder, own / "measurement", files[name], *options)
        row = {
            "before": rms([at_bpms(ring, true)[1] / nominal - 1]),
            "predicted": result.summary.beta_beating_corrected,
        }
        for name, files_at in files.items():
            madx.run((files_at / "changeparameters_iter_correct.madx").read_text())
            after = madx.twiss(COLUMNS)
            row[name] = rms([at_bpms(ring, after)[1] / nominal - 1])
            row[f"{name} tune shift"] = (after.iloc[-1, 3:] - true.iloc[-1, 3:]).abs().max() / 100
            madx.run((files_at / "changeparameters_iter.madx").read_text())
    return row


def main():
    given = arguments(__doc__, machines=3)
    folder = given.work / "omc3_injection"
    if not (folder / "response.h5").exists():
        omc3.prepare(folder)
    ring = load_rings(folder / "model")[0]
    table = 100 * pd.DataFrame([one_machine(folder, ring, number) for number in range(given.machines)])
    print("rms beta-beating in %", table.to_string(float_format="%.3g"), sep="\n")
    for name in OMC3_OPTIONS:
        ours, theirs = table["betatron"].mean(), table[name].mean()
        print(f"{ours:.2f}% against {theirs:.2f}% by {name}: {ours / theirs:.2f} (target 1, aim 0.5)")


if __name__ == "__main__":
    main()
