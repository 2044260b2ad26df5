"""What a family of records gives, and the draws that all families share.

A family is a function from a random generator to a `Record`. A module lists its families in `FAMILIES`.
"""

from dataclasses import dataclass, field

import numpy as np

# Revolution frequencies in Hz: the LHC twice as often as the SPS, RHIC, the PS and a light source.
REVOLUTION_FREQUENCIES = (11245.55, 11245.55, 43375.0, 78196.0, 477_000.0, 533_820.0)


@dataclass(frozen=True)
class Record:
    """A signal, the options that a user would give with it, and the truth.

    Attributes:
        tune: one number, or one for each turn (NaN while there is no beam), or None if there never is one.
        half_width: of the peak, in tune. An FFT's peak is right within this, or within a bin and a half.
        bound: the Cramér-Rao bound on the tune from the whole record, where it is known.
        for_naff: the turns that nafflib gets, if it is to be compared.
    """

    turns: np.ndarray
    options: dict = field(default_factory=dict)
    tune: float | np.ndarray | None = None
    half_width: float = 0.0
    bound: float = np.nan
    for_naff: slice | None = None


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_machine(rng):
    """The options that name a ring. Half of the users of other rings don't bother."""
    frev = float(rng.choice(REVOLUTION_FREQUENCIES))
    if frev == REVOLUTION_FREQUENCIES[0] or rng.random() < 0.5:
        return {}
    return {"frev": frev, "mains": 60.0 if frev == 78196.0 else 50.0}


def draw_window(rng, tune):
    """For half of the records, a window around the tune that is 0.03 to 0.15 wide."""
    if rng.random() < 0.5:
        return {}
    below, above = rng.uniform(0.015, 0.075, 2)
    low, high = (0.0, 0.5) if tune < 0.5 else (0.5, 1.0)
    return {"window": (max(tune - below, low), min(tune + above, high))}
