"""The Gaussian posterior of the linearised problem."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dtrtri

from betatron.arrays import Floats, Indices, Mask
from betatron.optics.fit.linearised import smoother
from betatron.optics.fit.linearised.joint_walk import CLOSURE, WIDE_KICK, JointWalk, joined
from betatron.optics.fit.linearised.walk import Walk
from betatron.optics.linear.response import add_passed

# Of the readings that tie the walk's end to the shared copy of it: as near exact as rounding allows.
_CLOSURE_VARIANCE = 1e-13
# Far above that of any BPM's error, in (2π)².
_WIDE_VARIANCE = 0.1
_COLUMNS_AT_ONCE = 256


@dataclass(frozen=True)
class _Filtered:
    """A walk's Kalman filter, its whitened signals, and where their columns are in the dense system."""

    walk: JointWalk
    filter: tuple[Floats, Mask, Floats, Floats]
    white: Floats
    columns: Indices

    @classmethod
    def of(cls, walk: JointWalk, variance: Floats, columns: Indices) -> "_Filtered":
        of_events, events = variance[walk.term], (walk.vectors, walk.is_reading)
        of_events[walk.term == CLOSURE], of_events[walk.term == WIDE_KICK] = _CLOSURE_VARIANCE, _WIDE_VARIANCE
        kalman, white = (*events, *smoother.filter_gains(*events, of_events)), walk.signals.copy()
        smoother.whiten(*kalman, white)
        return cls(walk, kalman, white, columns)

    @cached_property
    def information(self) -> Floats:
        """Of each event, if the shared unknowns were known."""
        return smoother.informations(*self.filter)

    def scores(self, white: Floats) -> Floats:
        """(events, columns)."""
        smoother.scores(*self.filter, white, out := np.empty((len(self.walk.vectors), white.shape[1])))
        return out

    def explained(self, kicks: sparse.csr_array) -> Floats:
        """kᵀ·J·k for each row k of (combinations, events), with J the events' information matrix."""
        # Most are one magnet, and then only the diagonal counts. That keeps the time linear in the ring.
        result, several = kicks.power(2) @ self.information, np.flatnonzero(np.diff(kicks.indptr) > 1)
        vectors, readings = self.walk.vectors, np.flatnonzero(self.walk.is_reading)
        for start in range(0, len(several), _COLUMNS_AT_ONCE):
            rows = several[start : start + _COLUMNS_AT_ONCE]
            seen = np.zeros((len(readings), len(rows)))
            add_passed(seen, readings, vectors[readings], vectors, kicks[rows].T.tocsr())
            smoother.whiten(*self.filter, seen)
            result[rows] = np.einsum("ij,ij->j", seen, seen)
        return result

    def put(self, of_events: Floats, of_terms: Floats) -> None:
        """Copy the events' values to their terms. Some have none."""
        term = self.walk.term
        of_terms[term[term >= 0]] = of_events[term >= 0]


class Posterior:
    """With K the covariance of all readings y, and j their response to a term:

    `score` is jᵀK⁻¹y and `information` is jᵀK⁻¹j. So for a term of prior variance v, the posterior has the
    mean v·score and the variance v − v²·information, and score / √information is a standard normal.
    """

    def __init__(self, walks: Sequence[Walk], variance: Floats) -> None:
        self.walks, self.variance = walks, variance
        joint = joined(walks)
        self._shared = np.unique(np.concatenate([walk.shared for walk in joint]))
        count, self._beams = len(self._shared), []
        copies = count + np.cumsum([0, *(np.count_nonzero(walk.term == CLOSURE) for walk in joint)])
        normal = np.diag(np.r_[1 / variance[self._shared], np.zeros(copies[-1] - count)])
        projected = np.zeros(len(normal))
        for beam, walk in enumerate(joint):
            end_state = np.arange(copies[beam], copies[beam + 1])
            columns = np.concatenate([np.searchsorted(self._shared, walk.shared), end_state])
            self._beams.append(_Filtered.of(walk, variance, columns))
            gram = self._beams[-1].white.T @ self._beams[-1].white
            normal[np.ix_(columns, columns)] += gram[:-1, :-1]
            projected[columns] += gram[:-1, -1]
        # The shared unknowns' covariance is rootᵀ·root.
        size = np.sqrt(np.diag(normal))
        self._root = dtrtri(np.linalg.cholesky(normal / np.outer(size, size)), lower=True)[0] / size
        self._mean = self._root.T @ (self._root @ projected)

    @cached_property
    def score(self) -> Floats:
        result = np.zeros(len(self.variance))
        result[self._shared] = self._mean[: len(self._shared)] / self.variance[self._shared]
        for beam in self._beams:
            left = beam.white @ np.append(-self._mean[beam.columns], 1)
            beam.put(beam.scores(left[:, None])[:, 0], result)
        return result

    @cached_property
    def information(self) -> Floats:
        result, prior = np.zeros(len(self.variance)), self.variance[self._shared]
        result[self._shared] = (1 - (self._root**2).sum(axis=0)[: len(prior)] / prior) / prior
        for beam in self._beams:
            # The root of this beam's part of the covariance, as a triangle.
            root = np.linalg.qr(self._root[:, beam.columns], mode="r")
            modes = dtrmm(1.0, root, beam.white[:, :-1].T).T
            explained = smoother.scores(*beam.filter, modes, np.empty((0, 0)))
            beam.put(beam.information - explained, result)
        return np.maximum(result, 1e-300)

    @property
    def mean(self) -> Floats:
        return self.variance * self.score

    def from_readings(self, terms: Indices) -> tuple[Floats, Floats]:
        """The information matrix and the scores of some shared terms, as if they had no prior themselves."""
        places = np.searchsorted(self._shared, terms)
        precision = np.linalg.inv(self._root[:, places].T @ self._root[:, places])
        return precision - np.diag(1 / self.variance[terms]), precision @ self._mean[places]

    def sigma(self, combinations: sparse.csr_array) -> Floats:
        """The posterior rms of each row of (combinations, unknowns)."""
        unshared = self.variance[: combinations.shape[1]].copy()
        unshared[self._shared] = 0
        variance, shared = (
            combinations.power(2) @ unshared,
            np.zeros((combinations.shape[0], len(self._root))),
        )
        shared[:, : len(self._shared)] = combinations[:, self._shared].toarray()
        for beam in self._beams:
            walk = beam.walk
            local, prior = combinations[:, walk.term[walk.kicks]], self.variance[walk.term[walk.kicks]]
            # Each combination's prior covariance with the events.
            places = np.arange(len(prior)), walk.kicks
            kicks = local @ sparse.csr_array((prior, places), shape=(len(prior), len(walk.term)))
            variance -= beam.explained(kicks)
            shared[:, beam.columns] -= (kicks @ beam.scores(beam.white))[:, :-1]
        return np.sqrt((variance + ((shared @ self._root.T) ** 2).sum(axis=1)).clip(min=0))
