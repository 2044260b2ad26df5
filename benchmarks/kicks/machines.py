"""Machines with hidden errors whose kicks xtrack has tracked. This is no benchmark itself.

Set XSUITE_PYTHON to a Python with Xsuite's prebuilt kernels, or xtrack compiles its own.
"""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import turn_by_turn

from betatron.optics.lattice.madx.sequences import beam_sources, load_beam
from tests.support.madx_machines import load_ensemble, madx_machines

NOISE = 0.09  # mm
# `amplitude` is that of the median BPM, in m. `ramp` gives the turns at which the two ramps start and end.
_LHC = {"model": "lhc-2016-40cm", "energy": 6500, "exciter": "mkqa.6l4.b1", "amplitude": 0.5e-3}
_COLLIDER = {"model": "collider", "energy": 450, "exciter": "mkqa.6l5.b1", "amplitude": 1e-3}
_DRIVE = {"drive": (0.27, 0.322), "ramp": (0, 2030, 8630, 9660), "turns": 9800, "momenta": [0]}
# With weaker `sextupoles`, the chromaticity makes both planes decohere in a few hundred turns.
_BUNCH = {"particles": 64, "momentum_spread": 2e-4, "emittance": 1e-9, "turns": 600, "sextupoles": 0.5}
PLANS = {
    "lhc": _LHC | _DRIVE,
    "lhc_coupled": _LHC | _DRIVE | {"coupling": 0.007},
    "collider_free": _COLLIDER | _BUNCH,
    "collider_momenta": _COLLIDER | _DRIVE | {"momenta": [0, -4e-4, 4e-4]},
}
FLAT_TOP = slice(*_DRIVE["ramp"][1:3])


@dataclass(frozen=True)
class Tracked:
    folder: Path

    @property
    def truth(self):
        """xtrack's optics at the BPMs, by NAME, with MAD-X's beta and omc3's sign of the driving terms."""
        table = pd.read_csv(self.folder / "truth.csv", index_col="NAME")
        for name in ("F1001", "F1010"):
            table[name] = [-complex(text).conjugate() for text in table[name]]
        # xtrack's beta is Mais and Ripken's. Edwards and Teng's is that over γ².
        factor = 1 + 4 * (table["F1001"].abs() ** 2 - table["F1010"].abs() ** 2)
        return table.assign(BETX=table["BETX"] * factor, BETY=table["BETY"] * factor)

    @property
    def figures(self):
        return json.loads((self.folder / "truth.json").read_text())

    def kicks(self, rng, count=3, turns=FLAT_TOP, noise=NOISE, gain_rms=0.02):
        """What the BPMs record, in mm: `count` kicks at each momentum, with the same errors of gain."""
        with np.load(self.folder / "tracked.npz") as stored:
            names, positions = stored["names"].tolist(), 1e3 * stored["positions"][..., turns]
        positions *= rng.normal(1, gain_rms, (2, 1, len(names), 1))
        for clean in positions.swapaxes(0, 1):
            for _ in range(count):
                x, y = clean + noise * rng.standard_normal(clean.shape, np.float32)
                planes = turn_by_turn.TransverseData(pd.DataFrame(x, names), pd.DataFrame(y, names))
                yield turn_by_turn.TbtData([planes], x.shape[1])

    def write_kicks(self, folder, rng, **options):
        folder.mkdir(parents=True, exist_ok=True)
        for number, kick in enumerate(self.kicks(rng, **options)):
            turn_by_turn.write_tbt(folder / f"kick{number}.sdds", kick)
        return folder


def tracked_machines(work, case, count, seed):
    """`count` machines of one of `PLANS`, with the default errors of its model. They are kept in `work`."""
    folder, plan = work / f"{case}_{seed}", PLANS[case]
    machines = [folder / f"{number:02}" for number in range(count)]
    if not all((machine / "tracked.npz").exists() for machine in machines):
        _prepare(folder, plan, machines, seed)
        python = os.environ.get("XSUITE_PYTHON", sys.executable)
        subprocess.run([python, "-P", Path(__file__).with_name("tracking.py"), folder], check=True)
    return [Tracked(machine) for machine in machines]


def _prepare(folder, plan, machines, seed):
    folder.mkdir(parents=True, exist_ok=True)
    ensemble, (source, beam) = load_ensemble(plan["model"]), beam_sources([plan["model"]])[0]
    with load_beam(source, beam) as madx:
        madx.run(f'set, format="25.17g"; save, sequence={beam.sequence}, file="ring.seq";')
        (folder / "ring.seq").write_bytes((madx.folder / "ring.seq").read_bytes())
    ring = ensemble.rings[0]
    bpms = [name.lower() for name in ring.bpm_names if name.startswith("BPM") and name.endswith(".B1")]
    (folder / "plan.json").write_text(json.dumps(plan | {"sequence": beam.sequence, "bpms": bpms}))
    drawn = islice(madx_machines([plan["model"]], ensemble, seed), len(machines))
    for number, (path, machine) in enumerate(zip(machines, drawn, strict=True)):
        path.mkdir(exist_ok=True)
        twiss = machine.twiss[0].set_index("NAME").rename(index=str.lower)
        k1l = twiss["K1L"][twiss["K1L"] != 0]
        quadrupoles = [name.lower() for name in ring.magnet_names]
        rolls = np.random.default_rng([seed, number]).normal(0, 1e-4, len(quadrupoles))
        strengths = {"k1l": k1l.to_dict(), "rolls": dict(zip(quadrupoles, rolls.tolist(), strict=True))}
        (path / "strengths.json").write_text(json.dumps(strengths | {"coupling": plan.get("coupling", 0)}))
        machine.errors.rename_axis("NAME").rename("ERROR").to_csv(path / "errors.csv")
        twiss.loc[bpms, ["BETX", "BETY", "MUX", "MUY"]].to_csv(path / "madx_uncoupled.csv")
