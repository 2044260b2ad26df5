"""Warnings about the readings that a fit doesn't explain."""

from collections.abc import Iterator

import numpy as np

from betatron.arrays import Floats, rms
from betatron.optics.fit.solve import Fit
from betatron.optics.fit.variances import OFFSET_SIGMAS, offset_evidence, surprises
from betatron.optics.observations.kinds.beta import Beta
from betatron.optics.observations.measured_machine import MeasuredBeam
from betatron.optics.observations.observable import PLANES

_DISAGREES = 3.5


def doubts(fit: Fit, unexplained: Floats) -> Iterator[str]:
    """`unexplained` is the `unexplained_beating`."""
    for index, beam in enumerate(fit.equations.beams):
        for plane, letter in enumerate(PLANES):
            if beating := unexplained[index, plane]:
                stated, scatter = _scatter(fit, index, plane)
                yield (
                    f"{beam.name} {letter}: the phases miss the fit by {scatter / stated:.1f} times their "
                    "error bars. Errors of the BPMs explain both planes better than magnets do. If it is "
                    f"beating after all, it is about {beating:.1%}, which the error bars of beta allow for."
                )
        yield from _k_modulation(fit, beam)
        yield from _momentum(fit, beam)


def unexplained_beating(fit: Fit, optics_sigma: list[Floats]) -> Floats:
    """(beams, 2): the rms beating that would give the phases' scatter beyond their error bars.

    It is zero unless that scatter is over twice the bars, and would outweigh all the beating that was found.
    """
    found = np.zeros((len(fit.optics), 2))
    for index, plane in np.ndindex(found.shape):
        beam, (stated, scatter) = fit.equations.beams[index], _scatter(fit, index, plane)
        fitted = (fit.optics[index].beta / beam.nominal.beta - 1)[plane, beam.ring.modelled_bpms]
        # A wave of Δβ/β moves the phase by half as many radians.
        beating = 4 * np.pi * np.sqrt(max(scatter**2 - stated**2, 0))
        if 0 < 2 * stated < scatter and beating > rms(
            np.hypot(fitted, optics_sigma[index][plane, beam.ring.modelled_bpms])
        ):
            found[index, plane] = beating
    return found


def _scatter(fit: Fit, beam: int, plane: int) -> tuple[float, float]:
    """The rms of the phases' error bars, and of their distances from the fit."""
    read, misses = fit.equations.beams[beam].readings, fit.misses[beam].copy()
    if len(lasting := fit.equations.unknowns.bpms[beam]):
        misses[read.phases] -= fit.posterior.mean[lasting]
    rows = read.phases_in(plane)
    rows = rows[~(fit.left_out[beam] | fit.equations.beams[beam].is_set_aside)[rows]]
    return rms(read.error[rows]), rms(misses[rows])


def _k_modulation(fit: Fit, beam: MeasuredBeam) -> Iterator[str]:
    read, index = beam.readings, beam.place - 1
    rows = np.flatnonzero(read.where(lambda kind: isinstance(kind, Beta)))
    terms = fit.equations.layouts[index].noise_terms[rows]
    for row, miss, sigmas in zip(rows, *surprises(fit.posterior, fit.usual_variance, terms), strict=True):
        if abs(sigmas) > _DISAGREES or fit.left_out[index][row]:
            yield (
                f"{beam.name} {PLANES[read.plane[row]]}: k-modulation at {beam.ring.names[read.node[row]]} "
                f"is {np.expm1(miss):+.1%} ({abs(sigmas):.0f}σ) from what the other readings say, and "
                f"{'was left out' if fit.left_out[index][row] else 'counts less'}."
            )


def _momentum(fit: Fit, beam: MeasuredBeam) -> Iterator[str]:
    fitted = fit.momentum_offsets[beam.place - 1]
    if fitted:
        yield f"{beam.name} was measured off momentum, at Δp/p = {fitted:.2e}. The results are on momentum."
    [offset], [sigmas] = offset_evidence(fit.posterior, fit.equations.unknowns.offsets[[beam.place - 1]])
    if fitted == beam.momentum_offset and sigmas > OFFSET_SIGMAS:
        yield (
            f"{beam.name}: a momentum offset of {offset:.1e} would look like a part of these errors, and the "
            "phases can't tell the two apart. If the beam was off momentum, give `momentum_offset`."
        )
