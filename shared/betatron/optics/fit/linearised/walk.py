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
from betatron.optics.fit.unknowns import Unknowns
from betatron.optics.linear.response import Response
from betatron.optics.linear.twiss import Optics
from betatron.optics.observations.measured_machine import MeasuredBeam
from betatron.optics.observations.observable import Observable

# Both beams of the LHC have 115.
MAX_SHARED = 4000


@dataclass(frozen=True)
class Layout:
    """The order of one beam's events, which doesn't depend on the optics.

    Attributes:
        kicks, slips, rows: the events of the local unknowns, the slips and the readings.
        closure: the events that tie the state at any exciter, and at the ring's end, to its shared copy.
        term: each event's place among all terms, or -1 for the closure.
        local: (kicks, strengths): the local unknowns' change of the `stacked` strengths, in 1/m.
        shared: the shared unknowns that act on this beam, and `shared_effects` their (strengths, shared).
        scales: for each kind of reading that has a common factor, its place in `shared`.
        course, place: the walks of one course go side by side (see `joint_walk`), each event at its place.
        phase_rows, bpm_terms: the events of the phases and, in a course of several, their BPMs' errors.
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
    scales: dict[Observable, int]
    course: int
    place: Floats
    phase_rows: Indices
    bpm_terms: Indices

    @property
    def noise_terms(self) -> Indices:
        return self.term[self.rows]

    @property
    def slip_terms(self) -> Indices:
        return self.term[self.slips]


def local_unknowns(unknowns: Unknowns, beams: Sequence[MeasuredBeam]) -> Mask:
    """Those that act on one course with no BPM, IP or reading amid their magnets, so in a single kick."""
    kicks = np.zeros(len(unknowns.rms), int)
    for course in {beam.course for beam in beams}:
        first, last, watched = np.full(len(kicks), np.inf), np.full(len(kicks), -np.inf), []
        for beam, effects in zip(beams, unknowns.effects, strict=True):
            if beam.course == course:
                ring, read, acting = beam.ring, beam.readings, np.flatnonzero(np.diff(effects.indptr))
                watched.append(
                    beam.places[np.r_[ring.bpms, ring.ips, read.node, read.exciters].astype(np.intp)]
                )
                start, end = _first_and_last_nodes(effects, len(ring.s), acting)
                np.minimum.at(first, acting, beam.places[start])
                np.maximum.at(last, acting, beam.places[end])
        passed = np.searchsorted(np.unique(np.concatenate(watched)), [first, last])
        kicks += np.where(passed[0] == passed[1], 1, 2) * (first <= last)
    if (count := np.count_nonzero(kicks > 1)) > MAX_SHARED:
        raise InputError(f"the model has {count} circuits and shared magnets; the limit is {MAX_SHARED}")
    return kicks == 1


def lay_out(unknowns: Unknowns, is_local: Mask, beams: Sequence[MeasuredBeam]) -> list[Layout]:
    layouts, first_term = [], len(unknowns.rms)
    for beam, effects, scales, bpms in zip(
        beams, unknowns.effects, unknowns.scales, unknowns.bpms, strict=True
    ):
        read, count, acts = beam.readings, len(beam.ring.s), np.diff(effects.indptr) > 0
        acts[list(scales.values())] = True
        local, shared = np.flatnonzero(acts & is_local), np.flatnonzero(acts & ~is_local)
        ends = np.repeat([*read.exciters, count], beam.nominal.terms)
        groups = [_first_and_last_nodes(effects, count, local)[1], read.node[read.phases], read.node, ends]
        events = np.argsort(np.argsort(np.concatenate(groups), kind="stable"))
        kicks, slips, rows, closure = np.split(events, np.cumsum([len(group) for group in groups[:-1]]))
        term, is_reading = np.full(len(events), -1), np.zeros(len(events), bool)
        term[kicks], term[np.r_[rows, slips]] = local, first_term + np.arange(len(rows) + len(slips))
        is_reading[rows] = is_reading[closure] = True
        first_term += len(rows) + len(slips)
        places = {kind: int(np.searchsorted(shared, unknown)) for kind, unknown in scales.items()}
        of_unknowns = effects[:, local].T, shared, effects[:, shared].tocsr(), places
        place = np.r_[beam.places, np.inf][np.sort(np.concatenate(groups)).astype(np.intp)]
        joining = beam.course, place, rows[read.phases], bpms
        layouts.append(Layout(kicks, slips, rows, closure, is_reading, term, *of_unknowns, *joining))
    return layouts


def _first_and_last_nodes(effects: sparse.csc_array, nodes: int, columns: Indices) -> tuple[Indices, Indices]:
    """Where each of these unknowns acts, with either gradient."""
    chosen = effects[:, columns]
    at, starts = chosen.indices % nodes, chosen.indptr[:-1]
    return np.minimum.reduceat(at, starts), np.maximum.reduceat(at, starts)


@dataclass(frozen=True)
class Walk:
    """One beam, linearised.

    Attributes:
        vectors: (events, state), as `smoother` takes them: the driving terms, and each plane's slip.
        signals: (readings in the walk's order, columns): what they read of each shared unknown and of
            the closure's copies, and last the data.
    """

    layout: Layout
    response: Response
    vectors: Floats
    signals: Floats

    @classmethod
    def at(cls, layout: Layout, beam: MeasuredBeam, optics: Optics) -> "Walk":
        read = beam.readings
        response = read.response(beam.ring, optics)
        terms, copies = optics.terms, len(layout.closure)
        vectors = np.zeros((len(layout.term), terms + 2))
        vectors[layout.kicks, :terms] = layout.local @ response.terms.reshape(-1, terms)
        vectors[layout.rows, :terms] = response.near
        vectors[layout.closure, np.arange(copies) % terms] = 1
        slip = terms + read.plane[read.phases]
        vectors[layout.slips, slip] = vectors[layout.rows[read.phases], slip] = 1

        count, predicted, in_order = (
            len(layout.shared),
            read.predict(optics),
            np.cumsum(layout.is_reading) - 1,
        )
        signals, rows = np.zeros((len(read) + copies, count + copies + 1)), in_order[layout.rows]
        signals[rows, :count] = response.matrix(layout.shared_effects)
        for kind, own in read.by_kind():
            if kind in layout.scales:
                signals[rows[own], layout.scales[kind]] = kind.scale_derivative(predicted[own])
        signals[rows, count:-1] = response.around
        signals[in_order[layout.closure], count + np.arange(copies)] = -1
        signals[rows, -1] = (
            read.value - predicted + response.change(optics.strengths.stacked - beam.stacked_setting)
        )
        return cls(layout, response, vectors, signals)
