"""What the fit solves for: each magnet's error, and the other things that would be mistaken for them."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from betatron.arrays import Floats, Indices
from betatron.optics.lattice.gradients import column
from betatron.optics.lattice.lhc import ARC_TRIMS, tune_trims
from betatron.optics.lattice.magnets import nearest_magnets
from betatron.optics.lattice.ring import Ring
from betatron.optics.lattice.skew_circuits import skew_circuits
from betatron.optics.linear.response import tune_response
from betatron.optics.observations.exciters import assumed_exciters, magnets_beside
from betatron.optics.observations.measured_machine import MeasuredBeam, MeasuredMachine
from betatron.optics.observations.momentum import chromatic_gradients
from betatron.optics.observations.observable import Observable

# Groups of unknowns, beside the families. The first two keep their prior size; the others learn it.
FIXED, SCALE = "(fixed)", "(common factors)"
DIPOLES, ARC, CIRCUIT, ORBIT = "(dipoles)", "(arc trims)", "(circuits)", "(orbit in sextupoles)"
SKEW_GROUPS = ROLLS, SKEW_DIPOLES, SKEW_CIRCUITS = "(rolls)", "(dipoles' a2)", "(skew circuits)"
EXCITER = "(exciter)"
# These keep their prior size too.
TRIM, OFFSET = "(tune trims)", "(momentum offset)"
# Where a beam was measured several times: how the magnets changed, and in x and y the BPMs' lasting errors.
CHANGES, BPMS = "(changes)", ("(BPMs in x)", "(BPMs in y)")

# As a tune shift: how well the natural tunes under a drive are known, unless the data show otherwise.
_EXCITER_RMS = 5e-4
# A quadrupole's roll in rad, and the skew gradients that the model lacks as fractions of a main quadrupole's
# strength: that of the dipoles in a half cell, and a skew quadrupole's setting.
_ROLL_RMS, _DIPOLE_A2_RMS, _SKEW_SETTING_RMS = 5e-4, 5e-4, 2e-3
# The error that a circuit's magnets have in common, from its current or calibration, over their own.
_CIRCUIT_SHARE = 0.3
# Three LHC dipoles with 0.7 units of b2 have this fraction of a main quadrupole's strength.
_DIPOLE_B2_RMS = 1.3e-3
# As tune shifts: whatever the operators did to set the tunes, and what single arcs' trims add to that.
_TRIM_RMS, _ARC_RMS = 0.1, 2e-3
# As a tune shift: each gradient that stands in for the optics of a region which the model doesn't describe.
_STAND_IN_RMS = 0.01
# In m: the size of orbit bumps.
_ORBIT_RMS = 1e-3
# As good as zero, until the readings show that the beam was off momentum: Δp/p, and the most that it may
# shift a tune by at one element.
_OFFSET_RMS = 1e-6
# A change between measurements, over the error itself. A BPM's lasting error, over its stated noise.
_CHANGE_SHARE, _LASTING_SHARE = 0.2, 0.3
_LEAST_LASTING_RMS = 1e-4


@dataclass(frozen=True)
class Change:
    """From each beam's first measurement to a later one.

    `terms` are the changes of the unknowns that have `names`, and `relative` is (magnets, unknowns): what
    each adds to a magnet's relative change.
    """

    terms: Indices
    relative: sparse.csr_array


@dataclass(frozen=True)
class Unknowns:
    """Independent, zero-mean unknowns.

    Attributes:
        names: of the first unknowns, which can be faults: each magnet's own error, then each circuit's.
        circuits: those circuits, with the places of their magnets.
        effects: for each beam, (strengths, unknowns): the change of its `stacked` strengths, in 1/m.
        relative: (magnets, unknowns): what each adds to a magnet's relative error.
        rolls: the unknown that is each magnet's roll, in rad. It is empty if no beam is fitted with coupling.
        scales: for each beam, the unknown that is the common factor of a kind of reading.
        changes: for the beams' second measurements, their third, and so on.
        bpms: for each beam's phases, the unknown that is its BPM's error in all measurements; or none.
    """

    names: list[str]
    circuits: dict[str, list[int]]
    effects: list[sparse.csc_array]
    relative: sparse.csr_array
    rms: Floats
    group: NDArray[np.str_]
    scales: list[dict[Observable, int]]
    rolls: Indices
    changes: list[Change]
    bpms: list[Indices]

    @property
    def offsets(self) -> Indices:
        """Each beam's Δp/p, beyond what its files tell.

        The unknown after each is its rival, a weakness of all gradients. That is only ever tested for.
        """
        return np.flatnonzero(self.group == OFFSET)[::2]

    def effects_on_momentum(self, beam: int) -> sparse.csr_array:
        return sparse.csr_array(self.effects[beam] * (self.group != OFFSET))


@dataclass
class _Entries:
    """A sparse matrix with a column for each unknown, as it grows."""

    parts: list[tuple[Floats, Indices, Indices]] = field(default_factory=list)

    def add(self, rows: Indices | list[int], columns: Indices | int, sizes: Floats | float) -> None:
        self.parts.append(np.broadcast_arrays(sizes, rows, columns))  # type: ignore[arg-type]

    def add_dense(self, columns: Indices, matrix: Floats) -> None:
        rows, places = matrix.nonzero()
        self.add(rows, columns[places], matrix[rows, places])

    def matrix(self, rows: int, columns: int) -> sparse.csr_array:
        sizes, *places = map(np.concatenate, zip(*self.parts, strict=True))
        return sparse.csr_array((sizes, places), shape=(rows, columns), dtype=float)


def list_unknowns(problem: MeasuredMachine) -> Unknowns:
    magnets, sizes, groups = problem.magnets, list[float](), list[str]()

    def new(group: str, rms: float = 1.0, count: int = 1) -> Indices:
        sizes.extend([max(rms, 1e-9)] * count)
        groups.extend([group] * count)
        return np.arange(len(sizes) - count, len(sizes))

    # Those that are a part of the magnets' errors.
    sizes += [max(family.rms, 1e-9) for family in magnets.families]
    groups += [family.name for family in magnets.families]
    relative, own, family = _Entries(), np.array(sizes), np.array(groups)
    relative.add(np.arange(len(own)), np.arange(len(own)), 1.0)
    circuits = problem.circuits.members(problem.rings, magnets)
    circuits = {name: members for name, members in circuits.items() if not ARC_TRIMS.fullmatch(name)}
    for members in circuits.values():
        relative.add(members, new(CIRCUIT, _CIRCUIT_SHARE * own[members].mean()), 1.0)
    systematic = np.array([one.systematic for one in magnets.families])
    for name in np.unique(family[systematic > 0]):
        relative.add_dense(new(FIXED), ((family == name) * systematic)[:, None])
    sextupoles = [
        _sextupoles_beside(ring) if problem.orbit_is_unknown else np.zeros(len(ring.magnets))
        for ring in problem.rings
    ]
    for ring, places, k2l in zip(problem.rings, magnets.columns, sextupoles, strict=True):
        at = np.flatnonzero(k2l * ring.k1l[ring.magnets])
        relative.add(places[at], new(ORBIT, _ORBIT_RMS, len(at)), k2l[at] / ring.k1l[ring.magnets[at]])

    # Their changes in each later round of measurements.
    named = relative.matrix(len(own), len(sizes))[:, : len(own) + len(circuits)].tocoo()
    changed, change_terms = [_Entries() for _ in range(problem.rounds - 1)], []
    for entries in changed:
        change_terms.append(
            np.concatenate([new(CHANGES, _CHANGE_SHARE * rms) for rms in sizes[: named.shape[1]]])
        )
        entries.add(named.row, change_terms[-1][named.col], 1.0)

    lasting: dict[tuple[str, int, str], int] = {}

    def same_in_each(group: str, rms: float, beam: MeasuredBeam, nodes: Indices) -> Indices:
        """One unknown at each of these nodes, for all measurements of the beam."""
        keys = [(group, beam.first, name) for name in beam.ring.names[nodes].tolist()]
        missing = [key for key in keys if key not in lasting]
        lasting.update(zip(missing, new(group, rms, len(missing)).tolist(), strict=True))
        return np.array([lasting[key] for key in keys], np.intp)

    # Those that only change each beam's strengths.
    hidden, scales, bpms = [_Entries() for _ in problem.beams], [], []
    arcs = problem.circuits.only(filter(ARC_TRIMS.fullmatch, problem.circuits.names)).effects
    for beam, places, of_arcs, entries in zip(problem.beams, magnets.columns, arcs, hidden, strict=True):
        ring, shifts = beam.ring, tune_response(beam.ring, beam.nominal)
        trims = _per_tune_shift(tune_trims(ring).T, shifts) * _TRIM_RMS
        columns = new(TRIM, count=trims.shape[1])
        if trims[ring.magnets].any(axis=1).mean() > 0.5 and not trims[ring.k1l == 0].any():
            # Where the main magnets set the tunes, their setting is a part of their error.
            of_magnets = np.zeros((len(own), len(columns)))
            of_magnets[places] = trims[ring.magnets] / ring.k1l[ring.magnets, None]
            [relative, *changed][beam.round].add_dense(columns, of_magnets)
        else:
            entries.add_dense(columns, trims)
        chromatic = chromatic_gradients(ring)
        least = _OFFSET_RMS / max(np.abs(shifts * chromatic).max(), 1)
        entries.add_dense(new(OFFSET, least, 2), np.c_[chromatic, -ring.k1l])
        trims = _per_tune_shift(of_arcs.toarray(), shifts) * _ARC_RMS
        entries.add_dense(new(ARC, count=trims.shape[1]), trims)
        b2 = _DIPOLE_B2_RMS * ring.typical_strength
        entries.add(ring.b2_nodes, same_in_each(DIPOLES, 1.0, beam, ring.b2_nodes), b2)
        if beam.round:
            entries.add(ring.b2_nodes, new(CHANGES, _CHANGE_SHARE, len(ring.b2_nodes)), b2)
        bpms.append(np.empty(0, np.intp))
        if sum(other.course == beam.course for other in problem.beams) > 1:
            for plane, group in enumerate(BPMS):
                rows = beam.readings.phases_in(plane)
                rms = max(_LASTING_SHARE * np.median(beam.readings.error[rows]), _LEAST_LASTING_RMS)
                bpms[-1] = np.r_[bpms[-1], same_in_each(group, rms, beam, beam.readings.node[rows])]
        lenses = _per_tune_shift(_beside_exciters(beam), shifts)
        entries.add_dense(new(EXCITER, _EXCITER_RMS, lenses.shape[1]), lenses)
        at = ring.magnets[~ring.is_modelled[ring.magnets]]
        stand_ins = _STAND_IN_RMS / np.abs(shifts[:, at]).max(axis=0)
        for first in range(0, len(beam.stacked_setting), len(ring.s)):
            entries.add(first + at, new(FIXED, count=len(at)), stand_ins)
        kinds = [kind for kind, _ in beam.readings.by_kind() if kind.scale_rms]
        scales.append({kind: int(new(SCALE, kind.scale_rms)[0]) for kind in kinds})

    # Those that change the skew gradients. A roll by ψ adds −2ψ·k1l.
    coupled = [place for place, beam in enumerate(problem.beams) if beam.is_coupled]
    rolls = new(ROLLS, _ROLL_RMS, len(own) if coupled else 0)
    skew = skew_circuits(problem.rings) if coupled else None
    # Coupling is corrected often, so each round has settings of its own.
    settings = [
        new(SKEW_CIRCUITS, _SKEW_SETTING_RMS, len(skew) if skew else 0) for _ in range(problem.rounds)
    ]
    for place in coupled:
        ring, entries = problem.rings[place], hidden[place]
        first = len(ring.s)
        entries.add(
            first + ring.magnets,
            rolls[magnets.columns[place]],
            -2 * problem.beams[place].setting[ring.magnets],
        )
        a2 = same_in_each(SKEW_DIPOLES, _DIPOLE_A2_RMS, problem.beams[place], ring.b2_nodes)
        entries.add(first + ring.b2_nodes, a2, ring.typical_strength)
        at = np.flatnonzero(sextupoles[place])
        entries.add(first + ring.magnets[at], new(ORBIT, _ORBIT_RMS, len(at)), sextupoles[place][at])
        if skew:
            wires = skew.effects[place].tocoo()
            entries.add(
                first + wires.row,
                settings[problem.beams[place].round][wires.col],
                np.sign(wires.data) * ring.typical_strength,
            )

    in_magnets, effects = relative.matrix(len(own), len(sizes)), []
    changes = [
        Change(terms, one.matrix(*in_magnets.shape)) for terms, one in zip(change_terms, changed, strict=True)
    ]
    for beam, places, entries in zip(problem.beams, magnets.columns, hidden, strict=True):
        in_round = in_magnets + changes[beam.round - 1].relative if beam.round else in_magnets
        ring, rows = beam.ring, in_round[places].tocoo()
        entries.add(ring.magnets[rows.row], rows.col, ring.k1l[ring.magnets[rows.row]] * rows.data)
        if ring.is_coupled:
            # A tilted magnet's error has a skew part.
            entries.add(
                len(ring.s) + ring.magnets[rows.row], rows.col, ring.k1sl[ring.magnets[rows.row]] * rows.data
            )
        effects.append(entries.matrix(len(beam.stacked_setting), len(sizes)).tocsc())
    names = [*magnets.names, *circuits]
    return Unknowns(
        names, circuits, effects, in_magnets, np.array(sizes), np.array(groups), scales, rolls, changes, bpms
    )


def _sextupoles_beside(ring: Ring) -> Floats:
    """For each magnet, the k2l of the sextupoles that are nearest to it, in 1/m²."""
    k2l = column(ring.elements, "K2L")
    rows = np.flatnonzero(k2l)
    return np.bincount(nearest_magnets(ring, rows), k2l[rows], len(ring.magnets)).astype(float)


def _beside_exciters(beam: MeasuredBeam) -> Floats:
    """(nodes, lenses): a gradient in the magnet on each side of an exciter whose natural tunes were assumed.

    An exciter is a lens whose strength is the distance from the natural tune to the drive's. If the files
    have that wrong, the rest looks just like errors of these magnets, and must not be blamed on them.
    """
    ring, exciters = beam.ring, assumed_exciters(beam.ring, beam.measurement)
    nodes = np.unique([magnet for name in exciters for magnet in magnets_beside(ring, name)])
    return (np.arange(len(ring.s))[:, None] == nodes).astype(float)


def _per_tune_shift(knobs: Floats, shifts: Floats) -> Floats:
    """The knobs (nodes, knobs) that move a tune, each scaled to move one by 1."""
    largest = np.abs(shifts @ knobs).max(axis=0, initial=0)
    return knobs[:, largest > 0] / largest[largest > 0]
