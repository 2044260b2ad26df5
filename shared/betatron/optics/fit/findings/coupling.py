"""What a coupled fit says about the skew gradients: each magnet's roll, and the closest tune approach."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from betatron.arrays import Floats, rms, robust_rms
from betatron.optics.fit.findings import diagnosis
from betatron.optics.fit.findings.verdicts import BeamCoupling
from betatron.optics.fit.found_errors import FoundCoupling
from betatron.optics.fit.solve import Fit
from betatron.optics.lattice.ring import Ring
from betatron.optics.linear.resonances import DIFFERENCE, approach_weights, closest_approach, driving_term
from betatron.optics.linear.twiss import Optics
from betatron.optics.observations.kinds.coupling import DifferenceCoupling
from betatron.optics.observations.kinds.tune import Tune
from betatron.optics.observations.measured_machine import MeasuredBeam
from betatron.optics.observations.readings import Readings


def found_coupling(fit: Fit, blind: Sequence[Sequence[Floats]]) -> FoundCoupling | None:
    """None if no beam was fitted with coupling. `blind` is `diagnosis.blind_residuals`."""
    problem, rolls = fit.equations.problem, fit.equations.unknowns.rolls
    if not len(rolls):
        return None
    count, each = len(rolls), sparse.eye_array(len(rolls), format="csr")
    parts = sparse.csr_array((np.ones(count), (np.arange(count), rolls)), shape=(count, len(fit.values)))
    rank, suspects, doubt = diagnosis.likely_faults(fit, rolls, problem.magnets.names, each)
    columns = diagnosis.estimates(fit, each, doubt, parts) | {"RANK": rank}
    return FoundCoupling(
        pd.DataFrame({"ROLL" if name == "ERROR" else f"ROLL_{name}": one for name, one in columns.items()}),
        suspects,
        diagnosis.combinations(fit, parts).rename(columns={"ERROR": "ROLL"}),
        [_of_beam(fit, beam, blind) for beam in problem.beams if beam.is_coupled],
    )


def f1001_rms(ring: Ring, optics: Optics) -> float:
    """Of |f1001| at the BPMs."""
    return rms(np.abs(driving_term(optics, DIFFERENCE, ring.modelled_bpms)))


def _of_beam(fit: Fit, beam: MeasuredBeam, blind: Sequence[Sequence[Floats]]) -> BeamCoupling:
    index, read = beam.place - 1, beam.readings
    approach = closest_approach(fit.optics[index], beam.ring.s)
    along, across = _approach_sigmas(fit, beam, approach)
    has_terms = (shown := read.where(lambda kind: kind.title == DIFFERENCE)).any()
    shown = shown if has_terms else read.where(lambda kind: kind.shows_coupling)
    held_out = [fold[index][shown & (read.fold == number)] for number, fold in enumerate(blind)]
    return BeamCoupling(
        beam=beam.place,
        c_minus=abs(approach),
        c_minus_sigma=along,
        phase=np.angle(approach) / (2 * np.pi),
        phase_sigma=np.arctan2(across, abs(approach)) / (2 * np.pi),
        f1001=f1001_rms(beam.ring, fit.optics[index]),
        measured=DIFFERENCE if has_terms else "coupling lines" if shown.any() else None,
        residual_held_out=robust_rms(np.concatenate(held_out)) if shown.any() else None,
    )


def _approach_sigmas(fit: Fit, beam: MeasuredBeam, approach: complex) -> Floats:
    """The error bars of C⁻ along itself and across. It is Δ times a mean of f1001, so the tunes count too."""
    ring, optics = beam.ring, fit.optics[beam.place - 1]
    nodes, weights = np.arange(len(ring.s)), approach_weights(optics, ring.s)
    parts = [Readings.of(kind, nodes) for kind in DifferenceCoupling.each_plane()]
    parts += [Readings.of(kind, nodes[-1:]) for kind in Tune.each_plane()]
    per_distance = approach / ((optics.tunes[0] - optics.tunes[1] + 0.5) % 1 - 0.5)
    factors = np.r_[weights, 1j * weights, per_distance, -per_distance] * np.exp(-1j * np.angle(approach))
    response = Readings.join(parts).response(ring, optics)
    gradients = np.array([response.gradient(one) for one in (factors.real, factors.imag)])
    return fit.posterior.sigma(sparse.csr_array(gradients @ fit.equations.unknowns.effects[beam.place - 1]))
