"""What further measurements of one beam gain, what they cost, and how well a change between two is found.

The machines are beam 1 of the 2018 LHC at injection and at 25 cm, with Gaussian errors of the default prior
and rematched tunes. Their optics are betatron's own, which the tests hold to MAD-X. BETATRON_REFERENCE_DATA
names the two models.
"""

import os
import resource
import time
from pathlib import Path

import numpy as np

from benchmarks.magnet_machines import arguments, rms
from betatron import Ring, find_changes, find_magnet_errors
from betatron.optics.lattice.lhc import tune_trims
from betatron.optics.linear.response import tune_response
from betatron.optics.linear.twiss import nominal_optics, twiss
from tests.support.optics import measure, random_errors

NOISE, CHANGE = 1e-3, 5e-3


def true_optics(ring, errors):
    """The errors go in by steps, and the tunes are restored after each."""
    k1l, optics, trims = ring.k1l.copy(), nominal_optics(ring), tune_trims(ring)
    step = ring.k1l * errors.reindex(ring.names).fillna(0).to_numpy() / 4
    for change in [step] * 4 + [0 * step]:
        shifts = tune_response(ring, optics)
        miss = optics.tunes + shifts @ change - nominal_optics(ring).tunes
        optics = twiss(ring, k1l := k1l + change - np.linalg.solve(shifts @ trims.T, miss) @ trims)
    return optics


def measured(ring, errors, rng, offsets=()):
    bpms = ring.bpms[np.char.startswith(ring.names[ring.bpms], "BPM")]
    return measure(ring, true_optics(ring, errors), rng, NOISE, offsets, bpms=(bpms, bpms))


def gain(title, rings, both, count, lasting=0.0):
    rng, rows = np.random.default_rng(11), []
    for seed in range(count):
        errors = random_errors(both, np.random.default_rng(seed))
        offsets = dict(zip(rings[0].bpm_names, rng.normal(0, lasting, len(rings[0].bpms)), strict=True))
        measurements = [measured(ring, errors, rng, offsets) for ring in rings]
        start, result = time.process_time(), find_magnet_errors(rings, measurements)
        seconds, table = time.process_time() - start, result.table.set_index("NAME")
        arcs = table[table["FAMILY"] == "MQ"]
        miss, true = arcs["ERROR"] - errors[arcs.index], true_optics(rings[0], errors)
        beta = rms((result.estimate.optics[0].beta / true.beta - 1)[:, rings[0].bpms])
        spread = rms(errors[arcs.index])
        claimed = result.summary.planes[0].beta_sigma, result.summary.planes[1].beta_sigma
        rows.append(
            [rms(miss) / spread, rms(arcs["SIGMA"]) / spread, 100 * beta, 100 * rms(claimed), seconds]
        )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{title:48}", *(f"{one:8.2f}" for one in (*np.mean(rows, axis=0), peak)), flush=True)


def changes(ring, count):
    rng, named, pulls, beta_pulls, alarms = np.random.default_rng(12), 0, [], [], 0
    for _ in range(count):
        errors = random_errors([ring], rng)
        later, magnet = errors.copy(), rng.choice(errors.index[errors.index.str.startswith("MQ.")])
        later[magnet] += CHANGE
        before = measured(ring, errors, rng)
        alarms += find_changes(ring, before, measured(ring, errors, rng)).summary.changed
        result = find_changes(ring, before, measured(ring, later, rng))
        found = [one for one in result.summary.suspects if one.name == magnet]
        named, table = named + bool(found), result.beta()
        pulls += [(one.error - CHANGE) / one.sigma for one in found]
        true = (true_optics(ring, later).beta / true_optics(ring, errors).beta - 1)[
            0, ring.nodes_named(table["NAME"])
        ]
        beta_pulls.append((table["DBETX"] - true) / table["ERRDBETX"])
    print(
        f"A change of {CHANGE:.1%} in one arc magnet: named in {named} of {count}, with pulls of rms "
        f"{rms(pulls):.2f}; those of beta's change have {rms(beta_pulls):.2f}. False alarms: {alarms}."
    )


def main():
    given, data = (
        arguments(__doc__, machines=6, most=8),
        Path(os.environ["BETATRON_REFERENCE_DATA"], "optics"),
    )
    both = injection, squeezed = [
        Ring.load(data / f"lhc2018_{name}/model_b1") for name in ("injection", "25cm")
    ]
    find_magnet_errors(
        injection, measured(injection, random_errors(both, rng := np.random.default_rng(0)), rng)
    )
    print(
        f"{'Left of the arc errors; of beta, in %':48}     arcs  claimed     beta  claimed    CPU s       GB"
    )
    gain("Injection", [injection], both, given.machines)
    gain("Injection twice", [injection] * 2, both, given.machines)
    gain("Injection and 25 cm", both, both, given.machines)
    gain("Injection twice, with lasting errors of the BPMs", [injection] * 2, both, given.machines, NOISE)
    gain(f"{given.most} measurements, of both optics", both * (given.most // 2), both, 1)
    changes(squeezed, given.machines)


if __name__ == "__main__":
    main()
