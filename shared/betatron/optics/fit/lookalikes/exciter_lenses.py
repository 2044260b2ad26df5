"""A gradient that the fit needs beside an exciter, which most likely is no fault of the machine.

The free optics are the driven ones less the exciter's lens, whose strength is the distance from the natural
tunes to the drive's. Files only assume that distance. What it is off by remains in the fitted optics as a
gradient beside the exciter, so that they are the free optics that the files mean. But a correction of it
would put a real error into the machine.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from betatron.arrays import Floats, rms
from betatron.optics.fit.findings.verdicts import Suspect
from betatron.optics.fit.solve import Fit
from betatron.optics.fit.unknowns import EXCITER
from betatron.optics.lattice.lhc import tune_trims
from betatron.optics.lattice.ring import Ring
from betatron.optics.linear.response import tune_response
from betatron.optics.linear.twiss import Optics, twiss
from betatron.optics.observations.exciters import ac_dipoles, magnets_beside

# A lens counts as needed once the data have made its variance this many times the usual one.
_NEEDED = 4.0
# Assumed tunes are off by no more than half the usual distance to the drive. The rest is the magnet's.
_LARGEST_SHIFT = 0.005
_TUNE_STEPS = 3


def without_lenses(fit: Fit, optics: Sequence[Optics]) -> list[Optics] | None:
    """Each beam's `optics` without the needed lenses, at the same tunes. None if there are none."""
    unknowns, count = fit.equations.unknowns, len(fit.values)
    needed = (unknowns.group == EXCITER) & (fit.posterior.variance > _NEEDED * fit.usual_variance)[:count]
    if not needed.any():
        return None
    beams = zip(fit.equations.problem.rings, optics, unknowns.effects, strict=True)
    shifts = needed * fit.values.clip(-_LARGEST_SHIFT, _LARGEST_SHIFT)
    return [_at_same_tunes(ring, at, -effects @ shifts) for ring, at, effects in beams]


def lens_warnings(fit: Fit, optics: Sequence[Optics], without: Sequence[Optics]) -> Iterator[str]:
    for beam, fitted, plain in zip(fit.equations.beams, optics, without, strict=True):
        if wave := rms(lens_beating(fitted, plain)[:, beam.ring.modelled_bpms]):
            yield (
                f"{beam.name}: the exciter acts unlike the files' natural tunes say, which makes "
                f"{wave:.1%} of beating. The error bars include that, and the correction leaves it alone. "
                "Raw kicks in which the natural tunes show can tell it from a magnet's error."
            )


def suspects_at_exciters(fit: Fit, suspects: Sequence[Suspect]) -> Iterator[str]:
    """Where the files say nothing of a drive, a fault beside an AC dipole can't be told from its lens."""
    named = {one.name for one in suspects}
    for beam in fit.equations.beams:
        ring, given = beam.ring, beam.measurement
        for exciter in ac_dipoles(ring) if named and not (given.driven or given.is_compensated) else ():
            for name in named.intersection(ring.names[magnets_beside(ring, exciter)].tolist()):
                yield (
                    f"{beam.name}: the suspect {name} stands beside {exciter}. If that drove the beam, it is "
                    "sound and the correction is wrong: give the driven phases as such, or the raw kicks."
                )


def lens_beating(fitted: Optics, plain: Optics) -> Floats:
    """(2, nodes): the relative difference in beta that the lenses make."""
    return plain.beta / fitted.beta - 1


def _at_same_tunes(ring: Ring, optics: Optics, change: Floats) -> Optics:
    """With this change of the strengths, and the trims that keep the tunes. Unchanged if that is unstable."""
    if not change.any():
        return optics
    trims, shifts = tune_trims(ring), tune_response(ring, optics)
    strengths, shift = optics.strengths.plus(change), shifts @ change[: len(ring.s)]
    for _ in range(_TUNE_STEPS):
        strengths = strengths.plus(-np.linalg.lstsq(shifts @ trims.T, shift)[0] @ trims)
        if (trimmed := twiss(ring, strengths)) is None:
            return optics
        shift = trimmed.tunes - optics.tunes
    return trimmed or optics
