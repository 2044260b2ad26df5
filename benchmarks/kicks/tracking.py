"""Track kicks with xtrack. This imports nothing of betatron, so it can run in any Python that has Xsuite.

    python tracking.py FOLDER

FOLDER holds `ring.seq`, `plan.json`, and a subfolder for each machine with its `strengths.json`. Each
machine gets `tracked.npz`, the noise-free positions in m at every BPM, and `truth.csv`, its optics.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xtrack as xt
from cpymad.madx import Madx
from scipy.stats import norm, qmc

TRUTH = ("s", "betx", "bety", "mux", "muy", "dx", "f1001", "f1010")


def load_line(folder, plan):
    with Madx(stdout=False) as madx:
        madx.call(str(folder / "ring.seq"))
        madx.beam(sequence=plan["sequence"], particle="proton", energy=plan["energy"])
        madx.use(sequence=plan["sequence"])
        line = xt.Line.from_madx_sequence(madx.sequence[plan["sequence"]], allow_thick=True)
    line.particle_ref = xt.Particles(energy0=plan["energy"] * 1e9, mass0=xt.PROTON_MASS_EV)
    line.twiss_default["method"] = "4d"
    names = list(line.element_names)
    for plane in "xy":
        line.element_dict[f"drive_{plane}"] = xt.ACDipole(plane=plane)
        names.insert(names.index(plan["exciter"]), f"drive_{plane}")
    line.element_names = names
    for name in names:
        if isinstance(line[name], xt.Cavity):
            line[name].voltage = 0
        if isinstance(line[name], xt.Sextupole):
            line.element_dict[name].k2 *= plan.get("sextupoles", 1)
    line.build_tracker()
    return line


def set_strengths(line, strengths, coupling):
    """The rolls are scaled so that |C⁻| is `coupling`. Returns them."""
    for name, k1l in strengths["k1l"].items():
        element = line.element_dict[name]
        if isinstance(element, xt.Multipole):
            element.knl[1] = k1l
        else:
            element.k1 = k1l / element.length
    rolls = pd.Series(strengths["rolls"]) * bool(coupling)
    for attempt in range(3 if coupling else 1):
        if attempt:
            rolls *= coupling / line.twiss().c_minus
        for name, roll in rolls.items():
            line.element_dict[name].rot_s_rad = roll
    return rolls


def track(line, particles, turns, bpms):
    """(planes, particles, BPMs, turns)."""
    line.track(particles, num_turns=turns, multi_element_monitor_at=bpms)
    assert (particles.state > 0).all(), "a particle was lost"
    seen = line.record_multi_element_last_track
    return np.array([seen.get(plane).transpose(1, 2, 0) for plane in "xy"])


def driven(line, twiss, plan, bpms):
    """One particle for each momentum, from its closed orbit, as the AC dipole ramps up, holds and falls."""
    for plane, tune, drive in zip("xy", (twiss.qx, twiss.qy), plan["drive"], strict=True):
        beta = twiss[f"bet{plane}", plan["exciter"]] * np.median(twiss.rows[bpms][f"bet{plane}"])
        kick = plan["amplitude"] * 4 * abs(np.sin(np.pi * (drive - tune))) / np.sqrt(beta)
        exciter = line.element_dict[f"drive_{plane}"]
        exciter.volt, exciter.freq, exciter.ramp = kick * plan["energy"] / 0.3, drive, plan["ramp"]
    deltas = np.array(plan["momenta"])
    starts = {name: twiss[name][0] + twiss[f"d{name}"][0] * deltas for name in ("x", "px", "y", "py")}
    positions = track(line, xt.Particles(p0c=twiss.p0c, delta=deltas, **starts), plan["turns"], bpms)
    for plane in "xy":
        line.element_dict[f"drive_{plane}"].volt = 0
    return positions


def free(line, twiss, plan, bpms):
    """The centre of a kicked bunch, which decoheres by its spreads of momentum and of amplitude."""
    half = norm.ppf(qmc.Sobol(5, seed=0).random(plan["particles"] // 2))
    bunch = np.vstack([half, -half]).T
    delta, starts = plan["momentum_spread"] * bunch[4], {}
    for plane, (position, slope) in zip("xy", bunch[:4].reshape(2, 2, -1), strict=True):
        beta, alpha = twiss[f"bet{plane}"][0], twiss[f"alf{plane}"][0]
        kick = plan["amplitude"] / np.sqrt(np.median(twiss.rows[bpms][f"bet{plane}"]))
        position, slope = position * np.sqrt(plan["emittance"]), slope * np.sqrt(plan["emittance"]) + kick
        starts[plane] = np.sqrt(beta) * position + twiss[f"d{plane}"][0] * delta
        starts[f"p{plane}"] = (slope - alpha * position) / np.sqrt(beta) + twiss[f"dp{plane}"][0] * delta
    particles = xt.Particles(p0c=twiss.p0c, delta=delta, **starts)
    return track(line, particles, plan["turns"], bpms).mean(axis=1, keepdims=True)


def main(folder):
    plan = json.loads((folder / "plan.json").read_text())
    line, bpms = load_line(folder, plan), plan["bpms"]
    for machine in sorted(path.parent for path in folder.glob("*/strengths.json")):
        if (machine / "tracked.npz").exists():
            continue
        strengths = json.loads((machine / "strengths.json").read_text())
        rolls = set_strengths(line, strengths, strengths["coupling"])
        twiss = line.twiss(coupling_edw_teng=True)
        truth = pd.DataFrame({column.upper(): twiss.rows[bpms][column] for column in TRUTH}, bpms)
        truth.rename(index=str.upper).rename_axis("NAME").to_csv(machine / "truth.csv")
        figures = {name: float(twiss[name]) for name in ("qx", "qy", "dqx", "dqy", "c_minus")}
        (machine / "truth.json").write_text(json.dumps(figures | {"rolls": rolls.to_dict()}))
        positions = (driven if "drive" in plan else free)(line, twiss, plan, bpms)
        np.savez(machine / "tracked.npz", names=np.char.upper(bpms), positions=positions.astype(np.float32))
        print(machine.name, figures, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
