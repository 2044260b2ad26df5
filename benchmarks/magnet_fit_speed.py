"""The magnet fit's speed on one core, in CPU seconds, on real measurements. omc3 takes about 95 s of it.

BETATRON_REFERENCE_DATA names the data.
"""

import resource
import time

from threadpoolctl import threadpool_limits

from benchmarks import magnet_omc3 as omc3
from benchmarks.magnet_machines import arguments
from betatron import find_magnet_errors
from betatron.optics.lattice.loading import load_rings
from betatron.optics.observations.measurement import Measurement


def main():
    work = arguments(__doc__).work
    case = omc3.DATA / "optics/lhc2015_injection"
    rings = [load_rings(case / f"model_b{beam}")[0] for beam in (1, 2)]
    measured, times = [Measurement.load(case / f"b{beam}") for beam in (1, 2)], []
    with threadpool_limits(1):
        for _ in range(4):
            start = time.process_time()
            find_magnet_errors(rings, measured, correct=False)
            times.append(time.process_time() - start)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"Two beams, with error bars and ten folds: {min(times):.2f} s, {memory:.2f} GB (target: 1 s, 1 GB)"
    )

    measurement = omc3.DATA / "optics/lhc2018_injection/b1"
    steps = [
        *omc3.prepare(work),
        omc3.global_correction(work, measurement, work / "out"),
    ]
    options = ["--model", work / "model", "--measurement", measurement, "--circuits", omc3.CIRCUITS]
    ours = min(
        omc3.on_one_core("betatron.cli.main", "magnets", *options, "--out", work / f"{n}") for n in range(3)
    )
    print("omc3: model {:.1f} s, response {:.1f} s, correction {:.1f} s".format(*steps))
    print(f"betatron magnets, files to correction: {ours:.2f} s, {sum(steps) / ours:.0f} times (target: 20)")
    print(f"  with omc3's model step added to it: {sum(steps) / (ours + steps[0]):.0f} times")


if __name__ == "__main__":
    main()
