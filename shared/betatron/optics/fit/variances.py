"""The prior variance of every term, learned from the data.

Stated error bars can be zero or far too small, and a machine can be better or worse than its magnets'
specification. So each variance is a sum of components of known shape, whose sizes maximise the evidence
(MacKay's update). On top of that, a term far outside its expected size gets a variance of its own: that is
how a faulty BPM drops out, and how one bad magnet keeps its error instead of sharing it with its neighbours.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from betatron.arrays import Floats, Indices
from betatron.optics.fit.posterior import Posterior
from betatron.optics.fit.unknowns import ARC, CIRCUIT, FIXED, SCALE, STRAY, Unknowns
from betatron.optics.fit.walk import Layout
from betatron.optics.linear.response import Quantity
from betatron.optics.observations.measured_machine import MeasuredBeam

# A variance that makes a reading count for nothing, or lets a phase start anywhere.
IGNORED = 1e2
# How many sigmas make a term an outlier.
_NOISE_LIMIT, _MAGNET_LIMIT, _SLIP_LIMIT = 2.5, 3.5, 4.0
_TUNE_RMS = 2e-4
# What is assumed, before the data say otherwise, for the noise that the error bars leave out.
_UNSTATED_RMS = {Quantity.BETA_X: 3e-3, Quantity.BETA_Y: 3e-3, Quantity.NORMALISED_DISPERSION: 1e-3}
_UNSTATED_PHASE_RMS, _SLIP_RMS = 1e-4, 5e-5
# A size is held as firmly as by this many well-measured terms: a family's and the dipoles' towards the
# scale common to all families, and that scale and the noises towards what was stated.
_FAMILY_BELIEF, _SCALE_BELIEF, _NOISE_BELIEF = 20.0, 3.0, 0.2
_SMALLEST_SCALE = 0.25
# A size that keeps moving one way takes ever longer steps: by this factor each time, up to so many plain
# steps, and so far (as a logarithm) beyond a plain one.
_STRIDE_GROWTH, _LONGEST_STRIDE, _FURTHEST_BEYOND = 1.5, 10.0, 0.3


@dataclass(frozen=True)
class _Component:
    terms: Indices
    shape: Floats
    belief: float = _NOISE_BELIEF


class Variances:
    """`noise` is the readings' terms, and `excess` what each outlier has beyond its usual variance."""

    def __init__(self, unknowns: Unknowns, beams: Sequence[MeasuredBeam], layouts: Sequence[Layout]) -> None:
        count = len(unknowns.rms) + sum(len(one.noise_terms) + len(one.slip_terms) for one in layouts)
        self._fixed, self._limit = np.zeros(count), np.full(count, np.inf)
        self.noise = np.concatenate([layout.noise_terms for layout in layouts])
        self._limit[: len(unknowns.names)], self._limit[self.noise] = _MAGNET_LIMIT, _NOISE_LIMIT
        self._fixed[: len(unknowns.rms)] = np.isin(unknowns.group, (FIXED, SCALE)) * unknowns.rms**2
        self.excess = np.zeros(count)

        families = sorted(set(unknowns.group) - {FIXED, SCALE, STRAY, ARC, CIRCUIT})
        self._families = len(families)
        components = []
        for group in (*families, STRAY, ARC, CIRCUIT):
            terms = np.flatnonzero(unknowns.group == group)
            components.append(_Component(terms, unknowns.rms[terms] ** 2, _SCALE_BELIEF))
        for beam, layout in zip(beams, layouts, strict=True):
            components += self._add_beam(beam, layout)
        entries = [np.concatenate([getattr(one, part) for one in components]) for part in ("shape", "terms")]
        columns = np.repeat(np.arange(len(components)), [len(one.terms) for one in components])
        self._shapes = sparse.csr_array((entries[0], (entries[1], columns)), shape=(count, len(components)))
        self._belief = np.array([one.belief for one in components])
        self._belief[: self._families] = _FAMILY_BELIEF
        self._sizes = np.ones(len(components))
        self._stride, self._last_step = np.ones(len(components)), np.zeros(len(components))
        self.scale = 1.0

    @property
    def usual(self) -> Floats:
        """Each term's variance if it is no outlier."""
        return self._fixed + self._shapes @ self._sizes

    @property
    def total(self) -> Floats:
        return self.usual + self.excess

    def learn_sizes(self, posterior: Posterior) -> None:
        squares = self._sizes**2 * (posterior.score**2 @ self._shapes)
        measured = self._sizes * (posterior.information @ self._shapes)
        families, expected = slice(self._families), np.ones(len(squares))
        common = (squares[families].sum() + _SCALE_BELIEF) / (measured[families].sum() + _SCALE_BELIEF)
        # The dipoles' size comes next. The data hardly tell it from the quadrupoles', so it follows theirs.
        expected[: self._families + 1] = common = max(common, _SMALLEST_SCALE**2)
        self.scale = float(np.sqrt(common))
        step = np.log((squares + self._belief * expected) / (measured + self._belief) / self._sizes)
        # Components of similar shape would otherwise trade variance for dozens of iterations.
        longer = np.minimum(_STRIDE_GROWTH * self._stride, _LONGEST_STRIDE)
        self._stride, self._last_step = np.where(step * self._last_step > 0, longer, 1), step
        self._sizes *= np.exp(step + ((self._stride - 1) * step).clip(-_FURTHEST_BEYOND, _FURTHEST_BEYOND))

    def learn_outliers(self, posterior: Posterior, structural: bool) -> None:
        """With `structural`, also let magnets and slips be outliers; otherwise only readings."""
        usual, noise = self.usual, self.noise
        pull = posterior.score**2 / posterior.information / self._limit**2
        wanted = posterior.variance * pull.clip(0.25, 10) if structural else usual.copy()
        # The other readings predict a reading well, so its variance can go most of the way at once.
        miss, sigmas = self.surprises(posterior)
        far = np.maximum((sigmas / self._limit[noise]) ** 2, 1)
        extra = (miss / _NOISE_LIMIT) ** 2 * (1 - 1 / far)
        needed = (usual[noise] + extra) * far
        wanted[noise] = np.minimum(needed**0.6 * (usual + self.excess)[noise] ** 0.4, IGNORED)
        self.excess = (wanted - usual).clip(min=0)

    def surprises(self, posterior: Posterior) -> tuple[Floats, Floats]:
        """How far each reading is from what all the others predict, and the same in sigmas."""
        score, information = posterior.score[self.noise], posterior.information[self.noise]
        doubt = (1 / information - posterior.variance[self.noise]).clip(min=0)
        return score / information, score / information / np.sqrt(doubt + self.usual[self.noise])

    def _add_beam(self, beam: MeasuredBeam, layout: Layout) -> list[_Component]:
        read, components = beam.readings, []
        for quantity in np.unique(read.quantity):
            rows = np.flatnonzero(read.quantity == quantity)
            terms, stated, ones = layout.noise_terms[rows], read.error[rows] ** 2, np.ones(len(rows))
            if quantity in (Quantity.TUNE_X, Quantity.TUNE_Y):
                # A tune is surer than the sum of hundreds of advances, so they give way first.
                self._fixed[terms], self._limit[terms] = _TUNE_RMS**2, np.inf
            elif quantity in _UNSTATED_RMS:
                unstated = _UNSTATED_RMS[quantity] ** 2 * np.where(stated, 1, 10)
                components += [_Component(terms, stated), _Component(terms, unstated)]
            else:
                beta, linked = beam.nominal.beta[quantity, read.node[rows]], read.linked[rows]
                floor = _UNSTATED_PHASE_RMS**2 * ones
                components += [
                    _Component(terms, shape) for shape in (stated, floor, floor * np.median(beta) / beta)
                ]
                slips = layout.slip_terms[np.searchsorted(read.phases, rows)]
                self._fixed[slips[~linked]], self._limit[slips[linked]] = 1.0, _SLIP_LIMIT
                shapes = (_SLIP_RMS**2 * ones, 0.01 * read.link_error[rows] ** 2)
                components += [_Component(slips[linked], shape[linked]) for shape in shapes]
        return components
