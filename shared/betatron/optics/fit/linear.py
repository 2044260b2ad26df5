"""The Gaussian posterior of the linearised problem.

Every random *term* is treated alike: the unknowns, then for each beam the noise of each reading, and the
slip of the measured phase before each phase reading. The local unknowns, noises and slips form a walk
along the ring (see `smoother`). The few others, and the walk's own end state on which every reading
depends, are *shared*: they are solved for densely.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from betatron.errors import InputError
from betatron.optics.fit import smoother
from betatron.optics.fit.readings import Readings
from betatron.optics.fit.unknowns import Unknowns
from betatron.optics.response import GAINS, Quantity, Response, values
from betatron.optics.ring import Floats, Indices, Mask, Ring
from betatron.optics.twiss import Optics

# Of the readings that tie the walk's end to the shared copy of it: as near exact as rounding allows.
_CLOSURE_VARIANCE = 1e-13
_COLUMNS_AT_ONCE = 256
# Both beams of a sliced LHC have 1,900.
MAX_SHARED = 4000

# The first four arguments of the smoother's functions.
_Filter = tuple[Floats, Mask, Floats, Floats]


@dataclass(frozen=True)
class Layout:
    """The order of one beam's events, which doesn't depend on the optics.

    Attributes:
        kick_nodes: the nodes that any unknown acts on.
        kicks, slips, rows, closure: the events of those nodes, the slips, the readings and the end.
        noise_terms, slip_terms: where the beam's own terms are among all terms.
        term, scale: each event's term (or -1), and the size of the event when that term is 1.
        shared: the shared unknowns that act on this beam. `inputs` is their kick at each of `kicks`.
    """

    kick_nodes: Indices
    kicks: Indices
    slips: Indices
    rows: Indices
    closure: Indices
    is_reading: Mask
    noise_terms: Indices
    slip_terms: Indices
    term: Indices
    scale: Floats
    shared: Indices
    inputs: Floats


def lay_out(unknowns: Unknowns, readings: Sequence[Readings]) -> list[Layout]:
    if (count := np.count_nonzero(~unknowns.is_local)) > MAX_SHARED:
        raise InputError(f"the model has {count} circuits and sliced magnets; the limit is {MAX_SHARED}")
    layouts, first_term = [], len(unknowns.rms)
    for beam, (effects, read) in enumerate(zip(unknowns.effects, readings, strict=True)):
        kick_nodes = np.unique(effects.indices)
        groups = [kick_nodes, read.node[read.phases], read.node, np.full(GAINS, effects.shape[0])]
        places = np.argsort(np.argsort(np.concatenate(groups), kind="stable"))
        kicks, slips, rows, closure = np.split(places, np.cumsum([len(group) for group in groups[:-1]]))
        noise_terms, slip_terms = np.split(first_term + np.arange(len(rows) + len(slips)), [len(rows)])
        first_term += len(rows) + len(slips)

        acts = np.diff(effects.indptr) > 0
        acts[unknowns.dispersion_scale(beam)] = True
        local, shared = np.flatnonzero(acts & unknowns.is_local), np.flatnonzero(acts & ~unknowns.is_local)
        own = kicks[np.searchsorted(kick_nodes, effects.indices[effects.indptr[local]])]
        term, scale = np.full(len(places), -1), np.zeros(len(places))
        term[own], term[rows], term[slips] = local, noise_terms, slip_terms
        scale[own], scale[rows], scale[slips] = effects.data[effects.indptr[local]], 1, 1
        is_reading = np.isin(np.arange(len(places)), np.r_[rows, closure])
        inputs = effects[:, shared].toarray()[kick_nodes]
        events = (kick_nodes, kicks, slips, rows, closure, is_reading)
        layouts.append(Layout(*events, noise_terms, slip_terms, term, scale, shared, inputs))
    return layouts


@dataclass(frozen=True)
class Walk:
    """One beam, linearised. The columns of `signals` are its shared unknowns, its end state and the data."""

    layout: Layout
    response: Response
    vectors: Floats
    signals: Floats

    @classmethod
    def at(cls, layout: Layout, ring: Ring, optics: Optics, readings: Readings, fitted: Floats) -> "Walk":
        """`fitted` is the part of `optics.k1l` that the unknowns account for."""
        response = Response.of(ring, optics, readings.quantity, readings.node)
        vectors = np.zeros((len(layout.term), smoother.STATE))
        vectors[layout.kicks, :GAINS] = response.gains[layout.kick_nodes]
        vectors[layout.rows, :GAINS] = response.near
        vectors[layout.closure, :GAINS] = np.eye(GAINS)
        slip = GAINS + readings.quantity[readings.phases]
        vectors[layout.slips, slip] = vectors[layout.rows[readings.phases], slip] = 1

        count, predicted = len(layout.shared), values(optics, readings.quantity, readings.node)
        signals = np.zeros((len(vectors), count + GAINS + 1))
        signals[layout.kicks, :count] = layout.inputs
        # The dispersion's scale is the beam's last unknown.
        signals[layout.rows, count - 1] = predicted * (readings.quantity == Quantity.NORMALISED_DISPERSION)
        signals[layout.rows, count:-1] = response.around
        signals[layout.closure, count:-1] = -np.eye(GAINS)
        signals[layout.rows, -1] = readings.value - predicted + response.change(fitted)
        return cls(layout, response, vectors, signals)


class Posterior:
    """With K the covariance of all readings y, and j their response to a term:

    `score` is jᵀK⁻¹y and `information` is jᵀK⁻¹j. So for a term of prior variance v, the posterior has the
    mean v·score and the variance v − v²·information, and score / √information is a standard normal.
    """

    def __init__(self, walks: Sequence[Walk], variance: Floats) -> None:
        self.walks, self.variance = walks, variance
        self._shared = np.unique(np.concatenate([walk.layout.shared for walk in walks]))
        count = len(self._shared)
        normal, projected = np.diag(np.pad(1 / variance[self._shared], (0, GAINS * len(walks)))), []
        self._filters, self._white, self._columns = [], [], []
        for beam, walk in enumerate(walks):
            layout = walk.layout
            of_events = variance[layout.term] * layout.scale**2
            of_events[layout.closure] = _CLOSURE_VARIANCE
            events = (walk.vectors, layout.is_reading)
            self._filters.append((*events, *smoother.filter_gains(*events, of_events)))
            white = smoother.whiten(*self._filters[-1], walk.signals)
            columns = np.r_[
                np.searchsorted(self._shared, layout.shared), count + GAINS * beam + np.arange(GAINS)
            ]
            gram = white.T @ white
            normal[np.ix_(columns, columns)] += gram[:-1, :-1]
            projected.append(np.bincount(columns, gram[:-1, -1], len(normal)))
            self._white.append(white)
            self._columns.append(columns)
        # The shared unknowns' covariance is rootᵀ·root.
        size = np.sqrt(np.diag(normal))
        self._root = np.linalg.inv(np.linalg.cholesky(normal / np.outer(size, size))) / size
        self._mean = self._root.T @ (self._root @ sum(projected))

    @cached_property
    def score(self) -> Floats:
        result = np.zeros(len(self.variance))
        result[self._shared] = self._mean[: len(self._shared)] / self.variance[self._shared]
        for walk, walk_filter, white, columns in self._beams():
            left = white @ np.r_[-self._mean[columns], 1]
            _gather(result, walk.layout, smoother.scores(*walk_filter, left[:, None])[:, 0], 1)
        return result

    @cached_property
    def information(self) -> Floats:
        result, prior = np.zeros(len(self.variance)), self.variance[self._shared]
        result[self._shared] = (1 - (self._root**2).sum(axis=0)[: len(prior)] / prior) / prior
        for walk, walk_filter, white, columns in self._beams():
            root = np.asarray(np.linalg.qr(self._root[:, columns], mode="r"))
            explained = smoother.scores(*walk_filter, white[:, :-1] @ root.T)
            left = smoother.informations(*walk_filter) - np.einsum("ij,ij->i", explained, explained)
            _gather(result, walk.layout, left, 2)
        return np.maximum(result, 1e-300)

    @property
    def mean(self) -> Floats:
        return self.variance * self.score

    def sigma(self, combinations: sparse.csr_array) -> Floats:
        """The posterior rms of each row of (combinations, unknowns)."""
        starts = range(0, combinations.shape[0], _COLUMNS_AT_ONCE)
        parts = [self._variance_of(combinations[start : start + _COLUMNS_AT_ONCE]) for start in starts]
        return np.sqrt(np.concatenate([[], *parts]).clip(min=0))

    def _variance_of(self, combinations: sparse.csr_array) -> Floats:
        weights = combinations.T.toarray()
        variance, shared = np.zeros(weights.shape[1]), np.zeros((len(self._root), weights.shape[1]))
        shared[: len(self._shared)] = weights[self._shared]
        for walk, walk_filter, white, columns in self._beams():
            layout = walk.layout
            events = layout.kicks[layout.term[layout.kicks] >= 0]
            terms = layout.term[events]
            if not weights[terms].any():
                continue
            signals = np.zeros((len(layout.term), len(variance)))
            signals[events] = (layout.scale[events] * self.variance[terms])[:, None] * weights[terms]
            seen = smoother.whiten(*walk_filter, signals)
            variance += self.variance[terms] @ weights[terms] ** 2 - np.einsum("ij,ij->j", seen, seen)
            shared[columns] -= white[:, :-1].T @ seen
        return variance + ((self._root @ shared) ** 2).sum(axis=0)

    def _beams(self) -> "zip[tuple[Walk, _Filter, Floats, Indices]]":
        return zip(self.walks, self._filters, self._white, self._columns, strict=True)


def _gather(result: Floats, layout: Layout, of_events: Floats, power: int) -> None:
    events = layout.term >= 0
    result[layout.term[events]] = (of_events * layout.scale**power)[events]
