"""What a faulty magnet is taken to be, and the evidence for one."""

import numpy as np

from betatron.arrays import Floats

# A faulty magnet's error has this many times its family's rms, and half of all machines have one.
FAULT_SIZE, _FAULTS_EXPECTED = 10.0, 0.5


def prior_log_odds(magnets: int) -> float:
    """That a given one of so many magnets is faulty, before any measurement."""
    return float(np.log(_FAULTS_EXPECTED / magnets))


def fault_evidence(score: Floats, information: Floats, extra: Floats) -> Floats:
    """log B for a fault that adds the variance V = `extra` to a term.

    With the term's score s and information I (see `Posterior`), log B = (s² / (I + 1/V) − log(1 + V·I)) / 2.
    """
    return (score**2 * extra / (1 + extra * information) - np.log1p(extra * information)) / 2
