"""A magnet job's figures of merit, and the warnings that they call for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from betatron.arrays import rms, robust_rms
from betatron.optics.correction.beating import beta_beating, likeliest_suspects
from betatron.optics.correction.changes import Correction
from betatron.optics.fit.findings.verdicts import BetaStar
from betatron.optics.fit.findings.waists import beta_stars
from betatron.optics.fit.found_errors import Estimate
from betatron.optics.lattice.lhc import beam_number
from betatron.optics.observations.measured_machine import MeasuredBeam, MeasuredMachine
from betatron.optics.observations.observable import PLANES
from betatron.optics.observations.provenance import date_of, measurement_digest, ring_digest
from betatron.optics.output.correction_findings import compare_corrections, correction_warnings
from betatron.optics.output.coupling_findings import coupling_cautions, coupling_of_beams
from betatron.optics.output.rounds import Round, with_all_optics
from betatron.optics.output.summary import BeamFolder, MagnetsSummary, PlaneSummary

# Errors this many times the prior's usually mean that the machine didn't run the model's settings.
_SURPRISING_SCALE = 5.0
_WIDE_GAP, _CHANGES_NAMED = 0.2, 3


def summarise(problem: MeasuredMachine, estimate: Estimate, rounds: Sequence[Round]) -> MagnetsSummary:
    beams, correction = problem.beams, with_all_optics(problem, estimate, rounds)
    planes = list(_planes(problem, estimate, correction))
    corrected = np.array([plane.beta_beating_corrected for plane in planes], float)
    coupling = coupling_of_beams(estimate, rounds)
    return MagnetsSummary(
        method=estimate.method,
        magnets=len(problem.magnets.names),
        iterations=estimate.iterations,
        error_scale=estimate.scale,
        residual_held_out=robust_rms(np.concatenate([one for beam in estimate.held_out for one in beam])),
        beta_beating=rms(np.array([plane.beta_beating for plane in planes])),
        beta_sigma=rms(np.array([plane.beta_sigma for plane in planes])) if estimate.optics_sigma else None,
        beta_beating_corrected=rms(corrected) if correction else None,
        correctors=len(correction.circuits) if correction else 0,
        at_limit=correction.at_limit if correction else [],
        corrections=compare_corrections(rounds[0].estimate, rounds[0].correction),
        beams=[_described(beam, estimate) for beam in beams],
        inputs=dict(problem.inputs),
        planes=planes,
        beta_star=_beta_stars(problem, estimate),
        suspects=estimate.suspects,
        c_minus=max((one.c_minus for one in coupling), default=None),
        coupling=coupling,
        roll_suspects=estimate.coupling.suspects if estimate.coupling else [],
        rejected=estimate.rejected,
        warnings=[
            *doubts(problem, estimate, planes),
            *_cautions(problem),
            *_changes(problem, estimate),
            *_of_corrections(rounds),
        ],
    )


def _planes(
    problem: MeasuredMachine, estimate: Estimate, correction: Correction | None
) -> Iterator[PlaneSummary]:
    rings, unseen = problem.rings, estimate.unseen_beating(problem.rings)
    before, after = (
        np.hypot(beta_beating(rings, one.optics), unseen) for one in (estimate, correction or estimate)
    )
    for beam, plane in product(problem.beams, range(2)):
        read, at = beam.readings, (beam.place - 1, plane)
        nominal, fitted = (
            robust_rms(read.advance_residual(plane, read.residual(optics)))
            for optics in (beam.nominal, estimate.as_measured(beam.place))
        )
        yield PlaneSummary(
            beam=beam.place,
            plane=PLANES[plane],
            pairs=len(read.arrivals(plane)),
            residual_before=nominal,
            residual_after=fitted,
            residual_held_out=robust_rms(estimate.held_out[beam.place - 1][plane]),
            beta_beating=before[at],
            beta_sigma=unseen[at] if estimate.optics_sigma else None,
            beta_beating_corrected=after[at] if correction else None,
        )


def _beta_stars(problem: MeasuredMachine, estimate: Estimate) -> list[BetaStar]:
    if estimate.beta_stars is not None:
        return estimate.beta_stars
    return [star for beam in zip(problem.beams, estimate.optics, strict=True) for star in beta_stars(*beam)]


def _described(beam: MeasuredBeam, estimate: Estimate) -> BeamFolder:
    return BeamFolder(
        beam=beam.place,
        folder=beam.folder,
        name=beam.name,
        measurement=beam.measurement.folder.name,
        date=date_of(beam.measurement),
        digest=measurement_digest(beam.measurement),
        tunes=estimate.optics[beam.place - 1].tunes.tolist(),
        momentum_offset=estimate.off_momentum.get(beam.place, (0.0,))[0],
        model=beam.model,
        model_digest=ring_digest(beam.ring),
        model_tunes=beam.nominal.tunes.tolist(),
    )


def doubts(problem: MeasuredMachine, estimate: Estimate, planes: list[PlaneSummary]) -> Iterator[str]:
    """Reasons not to trust the estimate."""
    yield from estimate.warnings
    if not estimate.optics_sigma:
        yield "A trained model doesn't know its own error in beta, so the real beating is larger than stated."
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
    for beam in problem.beams:
        yield from beam.measurement.warnings


def _changes(problem: MeasuredMachine, estimate: Estimate) -> Iterator[str]:
    for index, suspects in enumerate(estimate.changes, 1):
        later = " and ".join(str(beam + 1) for beam in problem.indices_in(index))
        if changed := likeliest_suspects(replace(estimate, suspects=suspects)):
            named = ", ".join(f"{one.name} by {one.error:+.2%}" for one in changed[:_CHANGES_NAMED])
            more = f" and {len(changed) - _CHANGES_NAMED} more" * (len(changed) > _CHANGES_NAMED)
            yield (
                f"Magnets had changed by measurement {later}, likeliest {named}{more}. The errors are "
                "those of the first round."
            )


def _of_corrections(rounds: Sequence[Round]) -> list[str]:
    """Each warning once. One that is only of a later round's correction names its folder."""
    found: dict[str, str] = {}
    for one in rounds:
        of_beating = correction_warnings(one.problem, one.estimate, one.correction)
        for text in (*of_beating, *coupling_cautions(one.estimate, one.correction)):
            found.setdefault(text, f"{one.folder}/: {text}" if one.index else text)
    return list(found.values())


def _cautions(problem: MeasuredMachine) -> Iterator[str]:
    """What to know before using the files."""
    for beam in problem.beams:
        if not beam.is_in_series and beam_number(beam.ring) not in (None, beam.place):
            yield f"{beam.folder}/ holds {beam.name.lower()}: folders follow the order of the measurements."
        if beam.ring.repeats_names:
            yield f"`seterr` skips the repeated names in {beam.folder}/errors.tfs: call errors.madx instead."
        elif beam.ring.has_unlisted_errors:
            yield f"The model has field errors, which `seterr` would erase: call {beam.folder}/errors.madx."
