"""What local corrections, and those with a few circuits, leave of two faults, in MAD-X.

The machines are those of `magnet_correction` with a fifth of the errors, and two quadrupoles off by 1 to 2%.
The faults are drawn among the main and matching quadrupoles.
"""

import numpy as np
import pandas as pd

from benchmarks.magnet_correction import COLUMNS, draw_errors, machine, write_phases
from benchmarks.magnet_machines import arguments, at_bpms, rms
from betatron import Ring, find_magnet_errors
from betatron.optics.correction.circuit_files import changes_as_script
from betatron.optics.lattice.ring import TWISS_COLUMNS


def faulty(ring, rng):
    errors = pd.Series(draw_errors(ring, rng)) / 5
    for name in rng.choice([one for one in ring.magnet_names if one.startswith(("MQ.", "MQM", "MQY"))], 2):
        errors[name] = rng.choice([-1, 1]) * rng.uniform(0.01, 0.02) * ring.k1l[ring.node_of[name]]
    return errors.to_dict()


def corrected(madx, ring, folder, rng):
    true, nominal = madx.twiss(COLUMNS), at_bpms(ring, ring.elements)[1]
    write_phases(folder, ring, true, rng)
    result = find_magnet_errors(ring, folder)
    offered = {"all circuits": result.correction, "local": result.correction.local}
    offered |= {f"at most {count}": result.correct(max_circuits=count) for count in (6, 20)}
    yield "before", 0, 100 * rms([at_bpms(ring, true)[1] / nominal - 1]), 0.0
    for name, one in offered.items():
        if one:
            madx.run("".join(changes_as_script(one.circuits, one.changes, [ring])))
            after = madx.twiss(COLUMNS)
            madx.run("".join(changes_as_script(one.circuits, -one.changes, [ring])))
            shift = (after.iloc[-1, 3:] - true.iloc[-1, 3:]).abs().max()
            yield name, len(one.circuits), 100 * rms([at_bpms(ring, after)[1] / nominal - 1]), shift


def main():
    given, rows = arguments(__doc__, machines=8), []
    with machine({"MQ.12R1.B1": 0.0}) as madx:
        ring = Ring.load(madx.twiss(TWISS_COLUMNS))
    for rng in map(np.random.default_rng, range(given.machines)):
        with machine(faulty(ring, rng)) as madx:
            rows += corrected(madx, ring, given.work / "local_correction", rng)
    table = pd.DataFrame(rows, columns=["correction", "circuits", "beating", "shift"])
    figures = {
        "machines": ("circuits", "size"),
        "circuits": ("circuits", "mean"),
        "mean beating [%]": ("beating", "mean"),
        "largest beating [%]": ("beating", "max"),
        "largest tune shift": ("shift", "max"),
    }
    print(table.groupby("correction", sort=False).agg(**figures).to_string(float_format="%.3g"))


if __name__ == "__main__":
    main()
