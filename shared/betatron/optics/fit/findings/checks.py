"""Reasons to refuse a fit."""

from collections.abc import Sequence

import numpy as np

from betatron.arrays import Floats, robust_rms
from betatron.optics.fit.solve import Fit, FitError
from betatron.optics.observations.observable import PLANES

# A held-out residual, in 2π, that no working BPM system explains.
_UNEXPLAINED_RMS = 0.015


def check_fit(fit: Fit, held_out: Sequence[Sequence[Floats]]) -> None:
    """A fit can always stop somewhere. Refuse one that got there by ignoring data or breaking magnets."""
    for beam, given in enumerate(fit.equations.beams):
        ring, read = given.ring, given.readings
        failure = f"{given.measurement.folder}: the fit found no machine that explains it"
        before = read.residual(given.nominal)
        for plane, letter in enumerate(PLANES):
            rows = read.phases_in(plane)
            residual = robust_rms(held_out[beam][plane])
            if residual > max(_UNEXPLAINED_RMS, 0.5 * robust_rms(read.advance_residual(plane, before))):
                raise FitError(
                    f"{failure}: the {letter} plane is noise, {residual:.3f} × 2π rms at held-out BPMs"
                )
            faulty, jumps = fit.left_out[beam][rows].sum(), np.count_nonzero(fit.jumps[beam][rows])
            if faulty > 0.3 * len(rows) or jumps > max(3, 0.05 * len(rows)):
                raise FitError(
                    f"{failure}: of {len(rows)} BPMs in {letter}, {faulty} disagree with it and the phase "
                    f"jumps at {jumps}; is the model the right one?"
                )
        change = ring.is_modelled * np.abs(fit.optics[beam].k1l - given.setting)
        broken = change > 0.05 * ring.strength_scale
        if broken.sum() > 4:
            raise FitError(
                f"{failure}: it needs errors over 5% in {broken.sum()} magnets, such as "
                f"{ring.names[change.argmax()]}; the model is of other optics"
            )
