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
from betatron.optics.fit import few_readings
from betatron.optics.fit.linearised.posterior import Posterior
from betatron.optics.fit.linearised.walk import Layout
from betatron.optics.fit.unknowns import (
    ARC,
    BPMS,
    CHANGES,
    CIRCUIT,
    DIPOLES,
    EXCITER,
    FIXED,
    OFFSET,
    ORBIT,
    SCALE,
    SKEW_GROUPS,
    TRIM,
    Unknowns,
)
from betatron.optics.observations.measured_machine import MeasuredBeam
from betatron.optics.observations.readings import Readings

# A variance that makes a reading count for nothing, or lets a phase start anywhere.
IGNORED = 1e2
# How many sigmas make a term an outlier.
_NOISE_LIMIT, _MAGNET_LIMIT, _SLIP_LIMIT = 2.5, 3.5, 4.0
# Wrong natural tunes are far commoner than a fault in just the magnet beside the exciter.
_EXCITER_LIMIT = 2.0
# A momentum offset is set free, with this rms, once the readings show it at so many sigmas, and prefer it to
# its rival by so many. Errors common to whole families mimic up to 5 sigmas in real machines on momentum.
_FREE_OFFSET, OFFSET_SIGMAS, _RIVAL_SIGMAS = 3e-3, 6.0, 3.0
# The weight of each size's prior, as a number of well-measured terms that would count as much. A family's
# and the dipoles' sizes are drawn towards the scale common to all families. That scale, and each noise,
# are drawn towards what was stated.
_FAMILY_WEIGHT, _SCALE_WEIGHT, _NOISE_WEIGHT, _TRUSTED_WEIGHT = 20.0, 3.0, 0.2, 200.0
# Stated error bars are often too small and seldom too large, so they weigh more against a smaller noise.
_STATED_WEIGHT = 4.0
_SMALLEST_SCALE = 0.25
# The groups of unknowns beside the families, by whether their size is learned.
_LEARNED = (DIPOLES, ARC, CIRCUIT, ORBIT, CHANGES, *BPMS, *SKEW_GROUPS)
_KEPT = (FIXED, SCALE, EXCITER, TRIM, OFFSET)
# The update converges slowly, so a size that keeps moving one way is over-relaxed: its step grows by the
# first factor each time, up to the second. The third bounds what that adds to the size's logarithm.
_STRIDE_GROWTH, _LONGEST_STRIDE, _FURTHEST_BEYOND = 1.5, 10.0, 0.3


@dataclass(frozen=True)
class _Component:
    """`phases` are the readings that it is the noise of, or with `slips` their slips, if those are phases."""

    terms: Indices
    shape: Floats
    weight: float = _NOISE_WEIGHT
    phases: Readings | None = None
    slips: bool = False
    is_stated: bool = False


def surprises(posterior: Posterior, usual: Floats, terms: Indices) -> tuple[Floats, Floats]:
    """How far these readings are from what all the others predict, and the same in sigmas."""
    miss, information = posterior.score[terms] / posterior.information[terms], posterior.information[terms]
    doubt = (1 / information - posterior.variance[terms]).clip(min=0)
    return miss, miss / np.sqrt(doubt + usual[terms])


def offset_evidence(posterior: Posterior, terms: Indices) -> tuple[Floats, Floats]:
    """The momentum offsets that the readings alone suggest, and their sigmas from zero, if they can tell."""
    offset, sigmas = surprises(posterior, np.full(len(posterior.variance), 1e-12), terms)
    is_seen = posterior.information[terms] > 0.5 / _FREE_OFFSET**2
    return offset, np.where(is_seen, np.abs(sigmas), 0)


class Variances:
    """`noise` is the readings' terms, and `excess` what each outlier has beyond its usual variance."""

    def __init__(self, unknowns: Unknowns, beams: Sequence[MeasuredBeam], layouts: Sequence[Layout]) -> None:
        count = len(unknowns.rms) + sum(len(one.noise_terms) + len(one.slip_terms) for one in layouts)
        self._fixed, self._limit = np.zeros(count), np.full(count, np.inf)
        self.noise = np.concatenate([layout.noise_terms for layout in layouts])
        self._limit[: len(unknowns.names)], self._limit[self.noise] = _MAGNET_LIMIT, _NOISE_LIMIT
        for terms in (unknowns.rolls, *(change.terms for change in unknowns.changes)):
            self._limit[terms] = _MAGNET_LIMIT
        self._limit[np.flatnonzero(unknowns.group == EXCITER)] = _EXCITER_LIMIT
        self._fixed[: len(unknowns.rms)] = np.isin(unknowns.group, _KEPT) * unknowns.rms**2
        self.excess, self.always_kept = np.zeros(count), np.zeros(count, bool)
        self._offsets, self._magnets = unknowns.offsets, len(unknowns.names)

        families = sorted(set(unknowns.group) - {*_KEPT, *_LEARNED})
        self._families = len(families)
        components = []
        for group in (*families, *_LEARNED):
            terms = np.flatnonzero(unknowns.group == group)
            components.append(_Component(terms, unknowns.rms[terms] ** 2, _SCALE_WEIGHT))
        for beam, layout in zip(beams, layouts, strict=True):
            components += self._add_beam(beam, layout)
        entries = [np.concatenate([getattr(one, part) for one in components]) for part in ("shape", "terms")]
        columns = np.repeat(np.arange(len(components)), [len(one.terms) for one in components])
        self._shapes = sparse.csr_array((entries[0], (entries[1], columns)), shape=(count, len(components)))
        self._weight = np.array([one.weight for one in components])
        self._weight[: self._families] = _FAMILY_WEIGHT
        self._is_stated = np.array([one.is_stated for one in components])
        self._sizes = np.ones(len(components))
        self._stride, self._last_step = np.ones(len(components)), np.zeros(len(components))
        self.scale = 1.0
        self._draws = self._drawn_sizes(components) if len(self.noise) <= few_readings.FEW else None

    @property
    def usual(self) -> Floats:
        """Each term's variance if it is no outlier."""
        return self._fixed + self._shapes @ self._sizes

    @property
    def total(self) -> Floats:
        return self.usual + self.excess

    def learn_sizes(self, posterior: Posterior) -> None:
        """One step of MacKay's update (Neural Computation 4, 1992) for each component's size s.

        s becomes (Σ mean²/shape + n·s₀) / (γ + n). Here γ counts the component's terms that the data
        determine, s₀ is the size expected beforehand, and n the weight of that expectation.
        """
        squares = self._sizes**2 * (posterior.score**2 @ self._shapes)
        measured = self._sizes * (posterior.information @ self._shapes)
        families, expected = slice(self._families), np.ones(len(squares))
        common = (squares[families].sum() + _SCALE_WEIGHT) / (measured[families].sum() + _SCALE_WEIGHT)
        # The dipoles' size comes next. The data hardly tell it from the quadrupoles', so it follows theirs.
        expected[: self._families + 1] = common = max(common, _SMALLEST_SCALE**2)
        self.scale = float(np.sqrt(common))
        weight = np.where(self._is_stated & (squares < measured), _STATED_WEIGHT, self._weight)
        step = np.log((squares + weight * expected) / (measured + weight) / self._sizes)
        # Components of similar shape would otherwise trade variance for dozens of iterations.
        longer = np.minimum(_STRIDE_GROWTH * self._stride, _LONGEST_STRIDE)
        self._stride, self._last_step = np.where(step * self._last_step > 0, longer, 1), step
        self._sizes *= np.exp(step + ((self._stride - 1) * step).clip(-_FURTHEST_BEYOND, _FURTHEST_BEYOND))
        if self._draws is not None:
            self._average_draws(posterior, self._draws)

    def learn_outliers(self, posterior: Posterior, structural: bool) -> None:
        """With `structural`, also learn which magnets and slips are outliers; otherwise only readings."""
        usual, noise = self.usual, self.noise
        pull = posterior.score**2 / posterior.information / self._limit**2
        wanted = posterior.variance * pull.clip(0.25, 10) if structural else self.total
        # The other readings predict a reading well, so its variance can go most of the way at once.
        miss, sigmas = surprises(posterior, usual, noise)
        far = np.maximum((sigmas / self._limit[noise]) ** 2, 1)
        extra = (miss / _NOISE_LIMIT) ** 2 * (1 - 1 / far)
        needed = (usual[noise] + extra) * far
        wanted[noise] = np.minimum(needed**0.6 * (usual + self.excess)[noise] ** 0.4, IGNORED)
        shown, rival = (offset_evidence(posterior, self._offsets + which)[1] for which in (0, 1))
        # With few sextupoles, one faulty magnet beside them is a rival too.
        rival = np.maximum(rival, _MAGNET_LIMIT * np.sqrt(pull[: self._magnets].max()))
        is_free = (shown > OFFSET_SIGMAS) & (shown > np.hypot(rival, _RIVAL_SIGMAS))
        wanted[self._offsets] = is_free * _FREE_OFFSET**2
        self.excess = (wanted - usual).clip(min=0)

    def allow_for_doubt(self, posterior: Posterior) -> None:
        """Go from each size's likeliest value to its mean, which is larger where few terms measure it.

        A variance that n terms measure has a mean of about 1 + 2/n times its likeliest value.
        """
        measured = self._sizes * (posterior.information @ self._shapes)
        families = slice(self._families)
        terms = measured + self._weight
        terms[families] = np.minimum(terms[families], measured[families].sum() + _SCALE_WEIGHT)
        if self._draws is None:
            self._sizes *= 1 + 2 / np.maximum(terms, 2)

    def _drawn_sizes(self, components: Sequence[_Component]) -> Floats:
        """(draws, components), with NaN for those that are neither the errors' nor the phases'."""
        rng, draws = np.random.default_rng(0), np.full((few_readings.DRAWS, len(components)), np.nan)
        errors = few_readings.draw_error_sizes(rng, self._families + 1)
        draws[:, : self._families + 1] = np.maximum(errors, _SMALLEST_SCALE**2)
        for group in (CHANGES, *BPMS):
            draws[:, self._families + _LEARNED.index(group)] = few_readings.draw_error_sizes(rng, 1)[:, 0]
        common, last = rng.normal(size=(2, few_readings.DRAWS)), None
        for column, one in enumerate(components):
            if one.phases is not None:
                if one.phases is not last:
                    noise, last = (
                        few_readings.draw_noise_sizes(rng, common, bool(one.phases.error.any())),
                        one.phases,
                    )
                draws[:, column] = noise[one.slips]
        return draws

    def _average_draws(self, posterior: Posterior, draws: Floats) -> None:
        sizes = np.where(np.isnan(draws), self._sizes, draws)
        self._sizes = few_readings.weighted_sizes(
            posterior, self._fixed + self.excess, self._shapes, sizes, self._magnets
        )
        self.scale = float(np.sqrt(self._sizes[: self._families].mean()))

    def _add_beam(self, beam: MeasuredBeam, layout: Layout) -> list[_Component]:
        read, components = beam.readings, []
        self._fixed[layout.noise_terms[beam.is_set_aside]] = IGNORED
        for kind, rows in read.by_kind():
            part = read.part(kind, rows)
            terms, noise = layout.noise_terms[rows], kind.noise(part, beam.nominal)
            phases = part if kind.accumulates else None
            weight = _TRUSTED_WEIGHT if noise.trusted else _NOISE_WEIGHT
            components += [
                _Component(terms, shape, weight, phases, is_stated=kind.accumulates and not place)
                for place, shape in enumerate(noise.shapes)
            ]
            self.always_kept[terms] = noise.always_kept
            if noise.fixed:
                self._fixed[terms], self._limit[terms] = noise.fixed, np.inf
            if kind.accumulates:
                slips = layout.slip_terms[np.searchsorted(read.phases, np.arange(rows.start, rows.stop))]
                linked = read.linked[rows]
                # Where no measured advance leads to a phase, it may start anywhere.
                self._fixed[slips[~linked]], self._limit[slips[linked]] = 1.0, _SLIP_LIMIT
                components += [
                    _Component(slips[linked], shape[linked], weight, phases, slips=True)
                    for shape in noise.slip_shapes
                ]
        return components
