"""Coupling that wasn't measured, but that shows in the phases.

A skew gradient k1sl kicks the horizontal mode by k1sl·y, and in a coupled ring that mode has y = r·x with a
complex r. So to second order, a rolled magnet is a lens of complex strength, and another one in each plane.
No upright gradient does that. Left out of the fit, such lenses would be blamed on sound magnets.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from betatron.arrays import Floats
from betatron.optics.fit.faults import fault_evidence
from betatron.optics.fit.linearised.posterior import Posterior
from betatron.optics.fit.linearised.walk import Walk
from betatron.optics.fit.solve import Fit, FitError
from betatron.optics.lattice.ring import Ring
from betatron.optics.linear.response import PHASE_SHIFT

# The magnets whose rolls would couple the most stand for all.
_MAGNETS = 32
# The rms of the strongest one's lens, as β·Δk1l, may be any of these.
_SIZES = np.logspace(-3.5, 0, 29)
# The logarithm of odds of 3,000 to 1. Nine real measurements of corrected machines reach 2.6.
_DECISIVE = 8.0


def refuse_hidden_coupling(fit: Fit) -> None:
    for beam, walk in zip(fit.equations.beams, fit.posterior.walks, strict=True):
        # For one measurement by itself, the BPMs' lasting errors are noise.
        variance, layout = fit.posterior.variance.copy(), walk.layout
        variance[layout.term[layout.phase_rows][: len(layout.bpm_terms)]] += variance[layout.bpm_terms]
        if not beam.is_coupled and _evidence(beam.ring, walk, variance) > _DECISIVE:
            raise FitError(
                f"{beam.measurement.folder}: its phases show strong coupling, which would pass for errors of "
                "sound magnets; add f1001.tfs and f1010.tfs or getcouple_free.out, or give the raw kicks"
            )


def _evidence(ring: Ring, walk: Walk, variance: Floats) -> float:
    """The logarithm of the Bayes factor for such lenses, at their likeliest variance v.

    With their information matrix I and scores s, it is (sᵀ·(I + 1/v)⁻¹·s − log det(1 + v·I)) / 2.
    """
    lenses, layout = _lens_responses(ring, walk), walk.layout
    signals = np.zeros((len(walk.signals), lenses.shape[1]))
    signals[(np.cumsum(layout.is_reading) - 1)[layout.rows]] = lenses
    terms, (before, after) = (
        len(variance) + np.arange(lenses.shape[1]),
        np.hsplit(walk.signals, [len(layout.shared)]),
    )
    wider = replace(
        walk,
        layout=replace(layout, shared=np.r_[layout.shared, terms]),
        signals=np.c_[before, signals, after],
    )
    information, scores = Posterior([wider], np.r_[variance, np.full(len(terms), 1e-4)]).from_readings(terms)
    strengths, directions = np.linalg.eigh(information)
    each = fault_evidence(scores @ directions, strengths.clip(min=0), _SIZES[:, None] ** 2)
    return float(each.sum(axis=1).max())


def _lens_responses(ring: Ring, walk: Walk) -> Floats:
    """(readings, lenses): for each plane, to a real and to an imaginary lens at each of the magnets."""
    terms = walk.response.terms[0]
    lever = np.abs(ring.k1l) * np.sqrt(np.abs(terms[:, PHASE_SHIFT].prod(axis=1)))
    nodes = np.argsort(-lever)[:_MAGNETS]
    sizes = sparse.csr_array(
        (lever[nodes] / lever.max(), (nodes, np.arange(len(nodes)))), (len(lever), len(nodes))
    )
    responses = []
    for shift in PHASE_SHIFT:
        wave = (terms[:, shift + 1] + 1j * terms[:, shift + 2]) / terms[:, shift]
        for strength in (1 + 0j, 1j):
            own = np.zeros_like(terms)
            own[:, shift], own[:, shift + 1], own[:, shift + 2] = (
                strength.real,
                (strength * wave).real,
                (strength * wave).imag,
            )
            responses.append(replace(walk.response, terms=own[None]).matrix(sizes))
    return np.hstack(responses)
