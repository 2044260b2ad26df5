"""How the tune may move: the modes of the filter in `kernels.filters`.

Each mode is a Kalman filter for one kind of motion, such as rest, a ramp or a jump. From one frame to the
next, the tune q and its rate v change as

    v′ = v + ε_v,    q′ = q + v′ + ε_q,

where the Gaussian steps ε have the mode's own rms, and some modes hold v at 0. The mode itself changes as a
Markov chain.
"""

from typing import NamedTuple

import numpy as np

from betatron.tune.tracking.kernels import filters


class Mode(NamedTuple):
    """The steps are in 1/2048 in tune. `leads_to` has the chance a frame of moving on to other modes."""

    has_rate: bool
    tune_step: float
    rate_step: float
    chance_at_first: float
    leads_to: dict[str, float]


# A change passes through young modes before it joins an old one, which would drown it before the evidence
# is in.
_CHANGES = {"jump": 1.5e-3, "nudge": 3e-4, "kink": 7e-4, "swerve": 3e-4}
# The steps and chances were fitted on simulated fills that rest, ramp, jump and swing, for the least error
# and a sigma that covers it in each kind.
MODES = {
    "jump": Mode(True, 25, 0, 0, {"settling": 0.5, "swerve": 0.02, "erratic": 0.03}),
    "nudge": Mode(True, 1.5, 0, 0, {"settling": 1}),
    "settling": Mode(True, 0.015, 0.003, 0, {"resting": 0.07, "young ramp": 0.04, "kink": 0.01}),
    "resting": Mode(False, 0.0035, 0, 0.27, {"steady": 0.07} | _CHANGES),
    "steady": Mode(False, 0.003, 0, 0, {"drifting": 6e-4} | _CHANGES),
    "drifting": Mode(False, 0.12, 0, 0.27, {"resting": 5e-3, "restless": 8e-3} | _CHANGES),
    "restless": Mode(False, 0.6, 0, 0.22, {"drifting": 2e-3} | _CHANGES),
    "kink": Mode(True, 0, 0.12, 0.1, {"new ramp": 1}),
    "new ramp": Mode(True, 0, 0.0016, 0, {"young ramp": 0.04, "curving": 0.016, "jump": 1.5e-3}),
    "young ramp": Mode(True, 0, 0.0007, 0, {"ramp": 0.03, "curving": 5e-3, "resting": 3e-3} | _CHANGES),
    "ramp": Mode(True, 0, 0.0002, 0, {"resting": 3e-3, "curving": 1.3e-3} | _CHANGES),
    "curving": Mode(True, 0, 0.08, 0.2, {"young ramp": 3e-3, "erratic": 0.01, "resting": 2e-3} | _CHANGES),
    "swerve": Mode(True, 0, 0.8, 0.12, {"curving": 0.09, "erratic": 0.27}),
    "erratic": Mode(
        True, 0.23, 0.9, 0.016, {"curving": 0.016, "resting": 8e-3, "swerve": 0.02, "jump": 5e-3}
    ),
    "race": Mode(True, 0, 4, 0.012, {"swerve": 0.33, "erratic": 0.67}),
}


def table_of_modes(unit: float) -> np.ndarray:
    """As the kernels take it, for spectra with `unit` bins in a tune of 1/2048."""
    chances = np.array([[mode.leads_to.get(name, 0.0) for name in MODES] for mode in MODES.values()])
    chances += np.diag(np.maximum(1 - chances.sum(axis=1), 0))
    has_rate, tune_step, rate_step, at_first = np.array([mode[:-1] for mode in MODES.values()]).T
    columns = [has_rate, (unit * tune_step) ** 2, (unit * rate_step) ** 2, at_first / at_first.sum()]
    return np.ascontiguousarray(np.column_stack([*columns, chances.T]))


def start(belief: np.ndarray, modes: np.ndarray, tune: float, variance: float, rate: float = 0.0) -> None:
    """Put every mode at `tune`, with this variance. With a `rate`, those that can move share the belief."""
    chances = modes[:, filters.FIRST_PROBABILITY] * (modes[:, filters.HAS_RATE] if rate else 1)
    belief[:] = 0
    belief[:, filters.PROBABILITY], belief[:, filters.RATE] = chances / chances.sum(), rate
    belief[:, filters.TUNE], belief[:, filters.TUNE_VARIANCE] = tune, variance
    belief[:, filters.RATE_VARIANCE] = modes[:, filters.RATE_STEP_VARIANCE] + (2 * variance if rate else 0)
