"""Named beams for scoring estimators, and whole fills drawn at random."""

import numpy as np

from betatron.tune.beam import Beam, Schedule
from betatron.tune.options import LHC_REVOLUTION_FREQUENCY, LHC_WINDOW

WINDOW = LHC_WINDOW  # Every tune below stays at least 10 bins inside it.

# The cases on which estimators are compared. Each has the comb on the beam.
SCENARIOS = {
    "steady": Beam(),
    "ramp": Beam(tune=((0, 0.275), (1, 0.293))),
    "weak_peak": Beam(noise=15),
    "on_harmonic": Beam(tune=63 * 50 / LHC_REVOLUTION_FREQUENCY),
    "off_grid_line": Beam(tune=0.2790, lines=((3190, 0.8),)),
    "bursts": Beam(bursts=(0.4, 60)),
    "trim": Beam(tune=((0.5, 0.2790), (0.5001, 0.2870))),
}

# The other things that real recordings do.
HAZARDS = {
    "narrow_line": Beam(tune=0.28, damping=5e-5, comb=0, noise=10),
    "narrow_under_comb": Beam(tune=0.2822, damping=3e-4),
    "sidebands": Beam(damping=5e-4, synchrotron=(0.005, 0.8)),
    "other_plane": Beam(tune=0.278, other_plane=(0.298, 0.4)),
    "sloping_floor": Beam(slope=12),
    "raw_counts": Beam(offset=2e5, count=2, saturation=9, dropouts=((0.4, 0.45),)),
    "kicked": Beam(damping=2e-4, drive=0, comb=0, kicks=((0.1, 50), (0.4, 50), (0.7, 50))),
}

# Recordings without a beam: the right answer is that there is no tune.
NO_TUNE = {
    "noise": Beam(drive=0, comb=0),
    "interference": Beam(drive=0, comb=0, pickup_comb=0.3, pickup_lines=((3190, 0.5),), slope=1),
}


def random_fill(seed: int) -> Beam:
    """A plateau, a ramp on which the tune and the peak drift, and a flat top with trims, inside `WINDOW`."""
    rng = np.random.default_rng([seed, 1])

    def drifting(low: float, high: float) -> Schedule:
        values = np.exp(rng.uniform(np.log(low), np.log(high), 6))
        return tuple(zip(np.linspace(0, 1, 6).tolist(), values.tolist(), strict=True))

    injection, top = rng.uniform(0.274, 0.294, 2)
    path = [(0.0, injection)]
    for fraction, tune in zip(np.linspace(0.2, 0.7, 6), np.linspace(injection, top, 6), strict=True):
        path.append((fraction, tune + rng.uniform(-0.002, 0.002) * (fraction > 0.2)))
    for fraction in np.sort(rng.uniform(0.72, 0.98, 2)):
        path += [(fraction, path[-1][1]), (fraction + 1e-6, top + rng.uniform(-0.005, 0.005))]
    return Beam(
        tune=tuple(sorted(path)),
        damping=drifting(1.2e-3, 3.5e-3),
        drive=drifting(0.6, 1.5),
        comb=drifting(0.15, 0.5),
        lines=((3190, rng.uniform(0, 0.3)),),
        kicks=tuple((when, 60.0) for when in rng.random(3)),
        synchrotron=(rng.uniform(0.002, 0.005), rng.uniform(0, 0.5)),
        other_plane=(rng.uniform(0.315, 0.325), rng.uniform(0, 0.2)),
        noise=rng.uniform(1, 4),
        slope=rng.uniform(0, 3),
        bursts=(0.02, 15),
        offset=rng.uniform(-1e3, 1e3),
        count=0.05,
    )
