"""A magnet job's figures of merit, and the warnings that they call for."""

from collections.abc import Iterator

import numpy as np

from betatron.arrays import rms, robust_rms
from betatron.optics.correction.changes import Correction
from betatron.optics.fit.found_errors import Estimate
from betatron.optics.lattice.lhc import beam_number
from betatron.optics.linear.twiss import Optics
from betatron.optics.observations.measured_machine import MeasuredBeam, MeasuredMachine
from betatron.optics.observations.observable import PLANES
from betatron.optics.output.correction_findings import compare_corrections, correction_warnings
from betatron.optics.output.summary import BeamFolder, BetaStar, MagnetsSummary, PlaneSummary

# Errors this many times the prior's usually mean that the machine didn't run the model's settings.
_SURPRISING_SCALE = 5.0
_WIDE_GAP = 0.2


def summarise(problem: MeasuredMachine, estimate: Estimate, correction: Correction | None) -> MagnetsSummary:
    beams = problem.beams
    planes = [_plane(beam, plane, estimate, correction) for beam in beams for plane in range(2)]
    corrected = np.array([plane.beta_beating_corrected for plane in planes], float)
    return MagnetsSummary(
        method=estimate.method,
        magnets=len(problem.magnets.names),
        iterations=estimate.iterations,
        error_scale=estimate.scale,
        residual_held_out=robust_rms(np.concatenate([one for beam in estimate.held_out for one in beam])),
        beta_beating=rms(np.array([plane.beta_beating for plane in planes])),
        beta_beating_corrected=rms(corrected) if correction else None,
        correctors=len(correction.circuits) if correction else 0,
        at_limit=correction.at_limit if correction else [],
        corrections=compare_corrections(estimate, correction),
        beams=[
            BeamFolder(
                beam=one.place, folder=one.folder, name=one.name, measurement=one.measurement.folder.name
            )
            for one in beams
        ],
        planes=planes,
        beta_star=[star for beam in beams for star in _beta_stars(beam, estimate)],
        suspects=estimate.suspects,
        rejected=estimate.rejected,
        warnings=[
            *_doubts(problem, estimate, planes),
            *_cautions(problem),
            *correction_warnings(problem, estimate, correction),
        ],
    )


def _plane(beam: MeasuredBeam, plane: int, estimate: Estimate, correction: Correction | None) -> PlaneSummary:
    read, bpms, index, sigma = beam.readings, beam.ring.bpms, beam.place - 1, estimate.optics_sigma

    def residual(optics: Optics) -> float:
        return robust_rms(read.advance_residual(plane, read.residual(optics)))

    def beating(optics: Optics) -> float:
        return rms((optics.beta / beam.nominal.beta - 1)[plane, bpms])

    return PlaneSummary(
        beam=beam.place,
        plane=PLANES[plane],
        pairs=len(read.arrivals(plane)),
        residual_before=residual(beam.nominal),
        residual_after=residual(estimate.optics[index]),
        residual_held_out=robust_rms(estimate.held_out[index][plane]),
        beta_beating=beating(estimate.optics[index]),
        beta_sigma=rms(sigma[index][plane, bpms]) if sigma else None,
        beta_beating_corrected=beating(correction.optics[index]) if correction else None,
    )


def _beta_stars(beam: MeasuredBeam, estimate: Estimate) -> Iterator[BetaStar]:
    beta, sigma = estimate.optics[beam.place - 1].beta, estimate.optics_sigma
    for node in beam.ring.ips:
        for plane, letter in enumerate(PLANES):
            yield BetaStar(
                beam=beam.place,
                name=str(beam.ring.names[node]),
                plane=letter,
                nominal=beam.nominal.beta[plane, node],
                beta=beta[plane, node],
                sigma=sigma[beam.place - 1][plane, node] * beta[plane, node] if sigma else None,
            )


def _doubts(problem: MeasuredMachine, estimate: Estimate, planes: list[PlaneSummary]) -> Iterator[str]:
    """Reasons not to trust the estimate."""
    yield from estimate.warnings
    for one in planes:
        beam = problem.beams[one.beam - 1]
        if one.residual_held_out > one.residual_before:
            yield f"{beam.name} {one.plane}: held-out BPMs are predicted no better than by the model."
        read, length = beam.readings, beam.ring.s[-1]
        s = beam.ring.s[read.node[read.phases_in(PLANES.index(one.plane))]]
        if (gap := np.diff(s, append=s[0] + length).max() / length) > _WIDE_GAP:
            yield f"{beam.name} {one.plane}: {gap:.0%} of the ring has no BPM; is a file cut off?"
    for tune in estimate.rejected:
        if tune.quantity.startswith("tune"):
            name = problem.beams[tune.beam - 1].name
            yield f"{name}: {tune.quantity} is {tune.miss:+.4f} from what the phases say, and was left out."
    if (scale := estimate.scale or 0) > _SURPRISING_SCALE:
        yield f"The errors are {scale:.0f} times the prior's: were the machine's settings the model's?"


def _cautions(problem: MeasuredMachine) -> Iterator[str]:
    """What to know before using the files."""
    for beam in problem.beams:
        if beam_number(beam.ring) not in (None, beam.place):
            yield f"{beam.folder}/ holds {beam.name.lower()}: folders follow the order of the measurements."
        if beam.ring.repeats_names:
            yield f"`seterr` skips the repeated names in {beam.folder}/errors.tfs: call errors.madx instead."
