"""One beam's readings as a random walk along the ring.

Every random *term* is treated alike: the unknowns, then for each beam the noise of each reading, and the
slip of the measured phase before each phase reading. The *local* unknowns, the noises and the slips are the
events of a walk (see `smoother`). The few other unknowns, and the walk's own end state on which every
reading depends, are *shared*: they are solved for densely.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from betatron.arrays import Floats, Indices, Mask
from betatron.errors import InputError
from betatron.optics.fit.smoother import STATE
from betatron.optics.fit.unknowns import Unknowns
from betatron.optics.linear.response import TERMS, Response
from betatron.optics.linear.twiss import Optics
from betatron.optics.observations.measured_machine import MeasuredBeam
from betatron.optics.observations.readings import Readings

# Both beams of the LHC have 115.
MAX_SHARED = 4000


@dataclass(frozen=True)
class Layout:
    """The order of one beam's events, which doesn't depend on the optics.

    Attributes:
        kicks, slips, rows, closure: the events of the local unknowns, the slips, the readings and the end.
        term: each event's place among all terms, or -1 for the closure.
        local: (kicks, nodes): the local unknowns' change of k1l, in 1/m.
        shared: the shared unknowns that act on this beam, and `shared_effects` their (nodes, shared).
        scale: the place in `shared` of the dispersion's scale.
    """

    kicks: Indices
    slips: Indices
    rows: Indices
    closure: Indices
    is_reading: Mask
    term: Indices
    local: sparse.csr_array
    shared: Indices
    shared_effects: sparse.csr_array
    scale: int

    @property
    def noise_terms(self) -> Indices:
        return self.term[self.rows]

    @property
    def slip_terms(self) -> Indices:
        return self.term[self.slips]


def local_unknowns(unknowns: Unknowns, beams: Sequence[MeasuredBeam]) -> Mask:
    """Those that act on one beam with no BPM, IP or reading amid their magnets, and so are a single kick."""
    kicks = np.zeros(len(unknowns.rms), int)
    for beam, effects in zip(beams, unknowns.effects, strict=True):
        watched = np.unique(np.r_[beam.ring.bpms, beam.ring.ips, beam.readings.node])
        acting = np.flatnonzero(np.diff(effects.indptr))
        first, last = effects.indices[effects.indptr[acting]], effects.indices[effects.indptr[acting + 1] - 1]
        kicks[acting] += np.where(np.searchsorted(watched, first) == np.searchsorted(watched, last), 1, 2)
    if (count := np.count_nonzero(kicks > 1)) > MAX_SHARED:
        raise InputError(f"the model has {count} circuits and shared magnets; the limit is {MAX_SHARED}")
    return kicks == 1


def lay_out(unknowns: Unknowns, is_local: Mask, readings: Sequence[Readings]) -> list[Layout]:
    layouts, first_term = [], len(unknowns.rms)
    for beam, (effects, read) in enumerate(zip(unknowns.effects, readings, strict=True)):
        acts, scale = np.diff(effects.indptr) > 0, unknowns.dispersion_scale(beam)
        acts[scale] = True
        local, shared = np.flatnonzero(acts & is_local), np.flatnonzero(acts & ~is_local)
        last_nodes = effects.indices[effects.indptr[local + 1] - 1]
        groups = [last_nodes, read.node[read.phases], read.node, np.full(TERMS, effects.shape[0])]
        events = np.argsort(np.argsort(np.concatenate(groups), kind="stable"))
        kicks, slips, rows, closure = np.split(events, np.cumsum([len(group) for group in groups[:-1]]))
        term, is_reading = np.full(len(events), -1), np.zeros(len(events), bool)
        term[kicks], term[np.r_[rows, slips]] = local, first_term + np.arange(len(rows) + len(slips))
        is_reading[rows] = is_reading[closure] = True
        first_term += len(rows) + len(slips)
        of_unknowns = effects[:, local].T, shared, effects[:, shared].tocsr(), shared.tolist().index(scale)
        layouts.append(Layout(kicks, slips, rows, closure, is_reading, term, *of_unknowns))
    return layouts


@dataclass(frozen=True)
class Walk:
    """One beam, linearised.

    Attributes:
        vectors: (events, STATE), as `smoother` takes them.
        signals: (readings in the walk's order, columns): what they read of each shared unknown and of
            the end state, and last the data.
    """

    layout: Layout
    response: Response
    vectors: Floats
    signals: Floats

    @classmethod
    def at(cls, layout: Layout, beam: MeasuredBeam, optics: Optics) -> "Walk":
        read = beam.readings
        response = read.response(beam.ring, optics)
        vectors = np.zeros((len(layout.term), STATE))
        vectors[layout.kicks, :TERMS] = layout.local @ response.terms
        vectors[layout.rows, :TERMS] = response.near
        vectors[layout.closure, :TERMS] = np.eye(TERMS)
        slip = TERMS + read.plane[read.phases]
        vectors[layout.slips, slip] = vectors[layout.rows[read.phases], slip] = 1

        count, predicted = len(layout.shared), read.predict(optics)
        signals = np.zeros((len(read.node) + TERMS, count + TERMS + 1))
        rows = (np.cumsum(layout.is_reading) - 1)[layout.rows]
        signals[rows, :count] = response.matrix(layout.shared_effects)
        signals[rows, layout.scale] = predicted * read.where(lambda kind: kind.has_common_scale)
        signals[rows, count:-1] = response.around
        signals[-TERMS:, count:-1] = -np.eye(TERMS)
        signals[rows, -1] = read.value - predicted + response.change(optics.k1l - beam.setting)
        return cls(layout, response, vectors, signals)
