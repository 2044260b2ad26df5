"""Several measurements of one beam as a single walk.

They share every magnet, which would make the shared system as large as the ring. Instead their walks go
side by side: the state holds each one's driving terms, and a magnet kicks them all at once. So the time
stays linear in the ring's length.

A BPM's own phase error is the same in each measurement. It is one more number in the state, for each plane.
At each BPM a wide kick makes that number anything, and a reading of zero, whose noise is the BPM's error,
then gives it its prior.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from betatron.arrays import Floats, Indices, Mask
from betatron.optics.fit.linearised.walk import Walk

# The `term` of events that have none.
CLOSURE, WIDE_KICK = -1, -2


@dataclass(frozen=True)
class JointWalk:
    """The events of one walk or several, as `Layout` and `Walk` describe them."""

    term: Indices
    is_reading: Mask
    kicks: Indices
    shared: Indices
    vectors: Floats
    signals: Floats


def joined(walks: Sequence[Walk]) -> list[JointWalk]:
    in_order = sorted(walks, key=lambda walk: walk.layout.course)
    return [_side_by_side(list(same)) for _, same in groupby(in_order, lambda walk: walk.layout.course)]


def _side_by_side(walks: list[Walk]) -> JointWalk:
    layouts = [walk.layout for walk in walks]
    if len(walks) == 1:
        [one] = layouts
        return JointWalk(one.term, one.is_reading, one.kicks, one.shared, walks[0].vectors, walks[0].signals)

    # Each local unknown and each BPM's error is an event once. At one place, they precede the walks' own.
    own = [np.setdiff1d(np.arange(len(one.term)), one.kicks) for one in layouts]
    local, kicked = _once([(one.term[one.kicks], one.place[one.kicks]) for one in layouts])
    bpms, read = _once([(one.bpm_terms, one.place[one.slips]) for one in layouts])
    terms = [
        local,
        np.full(len(bpms), WIDE_KICK),
        bpms,
        *(one.term[at] for one, at in zip(layouts, own, strict=True)),
    ]
    places = [kicked, read, read, *(one.place[at] for one, at in zip(layouts, own, strict=True))]
    order = np.argsort(np.concatenate(places), kind="stable")
    kicks, wide, zeros, *events = np.split(np.argsort(order), np.cumsum([len(one) for one in terms[:-1]]))

    is_reading = np.zeros(len(order), bool)
    is_reading[zeros] = True
    for one, at, moved in zip(layouts, own, events, strict=True):
        is_reading[moved] = one.is_reading[at]
    row_of, shared = np.cumsum(is_reading) - 1, np.unique(np.concatenate([one.shared for one in layouts]))
    states = np.cumsum([2, *(walk.vectors.shape[1] for walk in walks)])
    copies = np.cumsum([len(shared), *(len(one.closure) for one in layouts)])
    vectors, signals = np.zeros((len(order), states[-1])), np.zeros((is_reading.sum(), copies[-1] + 1))
    for index, (walk, one) in enumerate(zip(walks, layouts, strict=True)):
        moved = np.empty(len(one.term), np.intp)
        moved[own[index]], moved[one.kicks] = (
            events[index],
            kicks[np.searchsorted(local, one.term[one.kicks])],
        )
        vectors[moved, states[index] : states[index + 1]] = walk.vectors
        # A phase reads its plane's slip, which is last in its own state, and likewise its BPM's error.
        planes, bpm = walk.vectors[one.slips, -2:], np.searchsorted(bpms, one.bpm_terms)
        vectors[wide[bpm], :2] = vectors[zeros[bpm], :2] = vectors[moved[one.phase_rows], :2] = planes
        columns = np.r_[np.searchsorted(shared, one.shared), copies[index] : copies[index + 1], -1]
        signals[np.ix_(row_of[moved[one.is_reading]], columns)] = walk.signals
    return JointWalk(np.concatenate(terms)[order], is_reading, kicks, shared, vectors, signals)


def _once(found: Sequence[tuple[Indices, Floats]]) -> tuple[Indices, Floats]:
    """Of each walk's terms and their places: each term once, at the last place that it has."""
    terms, places = map(np.concatenate, zip(*found, strict=True))
    distinct, which = np.unique(terms, return_inverse=True)
    last = np.full(len(distinct), -np.inf)
    np.maximum.at(last, which, places)
    return distinct, last
