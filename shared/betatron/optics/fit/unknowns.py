"""What the fit solves for: each magnet's error, and the other things that would be mistaken for them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from betatron.optics.circuits import ARC_TRIMS, circuit_effects, tune_trims
from betatron.optics.families import Magnets
from betatron.optics.response import tune_response
from betatron.optics.ring import Floats, Indices, Ring
from betatron.optics.twiss import Optics

# Groups of unknowns, beside the families. The first two keep their prior size; the others learn it.
FIXED, SCALE = "(fixed)", "(dispersion scale)"
STRAY, ARC, CIRCUIT = "(dipoles)", "(arc trims)", "(circuits)"

# The error that a circuit's magnets have in common, from its current or calibration, over their own.
_CIRCUIT_SHARE = 0.3
# Three LHC dipoles with 0.7 units of b2 have this fraction of a main quadrupole's strength.
_STRAY_RMS = 1.3e-3
# As tune shifts: whatever the operators did to set the tunes, and what single arcs' trims add to that.
_TRIM_RMS, _ARC_RMS = 0.1, 2e-3
# The analysis fixes the normalised dispersion only up to a common factor.
_DISPERSION_SCALE_RMS = 0.02


@dataclass(frozen=True)
class Unknowns:
    """Independent, zero-mean unknowns.

    Attributes:
        names: of the first unknowns, which can be faults: each magnet's own error, then each circuit's.
        effects: for each beam, (nodes, unknowns): the change of k1l, in 1/m.
        relative: (magnets, unknowns): what each adds to a magnet's relative error.
    """

    names: list[str]
    effects: list[sparse.csc_array]
    relative: sparse.csr_array
    rms: Floats
    group: NDArray[np.str_]

    @cached_property
    def is_local(self) -> NDArray[np.bool_]:
        """Whether it acts at one node, where no other local one does. Those cost the fit almost nothing."""
        stacked = sparse.vstack(self.effects, format="csc")
        single = np.flatnonzero(np.diff(stacked.indptr) == 1)
        first = np.unique(stacked.indices[stacked.indptr[single]], return_index=True)[1]
        return np.isin(np.arange(len(self.rms)), single[first])

    def dispersion_scale(self, beam: int) -> int:
        return int(np.flatnonzero(self.group == SCALE)[beam])


def list_unknowns(
    rings: Sequence[Ring], nominal: Sequence[Optics], magnets: Magnets, wiring: pd.DataFrame
) -> Unknowns:
    family = np.array([family.name for family in magnets.families])
    rms, systematic = np.array([(family.rms, family.systematic) for family in magnets.families]).T
    circuits = circuit_members(wiring, magnets)
    common: list[np.ndarray] = [np.bincount(members, minlength=len(rms)) for members in circuits.values()]
    sizes = [*rms, *(_CIRCUIT_SHARE * rms[members].mean() for members in circuits.values())]
    group = [*family, *[CIRCUIT] * len(circuits)]
    common += [(family == name) * systematic for name in np.unique(family[systematic > 0])]
    hidden, hidden_groups = [], []
    for ring, optics, columns in zip(rings, nominal, magnets.columns, strict=True):
        shifts = tune_response(ring, optics)
        trims = _per_tune_shift(tune_trims(ring).T, shifts) * _TRIM_RMS
        if trims[ring.magnets].any(axis=1).mean() > 0.5 and not trims[ring.k1l == 0].any():
            # Where the main magnets set the tunes, their setting is a part of their error.
            for trim in trims.T:
                common.append(np.zeros(len(rms)))
                common[-1][columns] = trim[ring.magnets] / ring.k1l[ring.magnets]
            trims = trims[:, :0]
        of_arcs = [name for name in wiring["CIRCUIT"].unique() if re.fullmatch(ARC_TRIMS, name)]
        arcs = _per_tune_shift(circuit_effects(wiring, ring, of_arcs).toarray(), shifts) * _ARC_RMS
        strays = _placed(np.full(len(ring.strays), _STRAY_RMS * typical_strength(ring)), ring.strays, ring)
        # The last column is the dispersion's scale, which changes no strength.
        hidden.append(
            sparse.hstack([sparse.csc_array(np.c_[trims, arcs]), strays, sparse.csc_array((len(ring.s), 1))])
        )
        hidden_groups += (
            [FIXED] * trims.shape[1] + [ARC] * arcs.shape[1] + [STRAY] * len(ring.strays) + [SCALE]
        )

    in_common = sparse.csr_array(np.reshape(common, (-1, len(rms))).T)
    relative = sparse.hstack([sparse.eye_array(len(rms)), in_common], "csr")
    group += [FIXED] * (relative.shape[1] - len(group)) + hidden_groups
    own = [
        _placed(ring.k1l[ring.magnets], ring.magnets, ring) @ relative[columns]
        for ring, columns in zip(rings, magnets.columns, strict=True)
    ]
    stacked = sparse.hstack([sparse.vstack(own), sparse.block_diag(hidden)], "csr")
    stacked.eliminate_zeros()
    ends = np.cumsum([0, *(len(ring.s) for ring in rings)])
    effects = [stacked[start:end].tocsc() for start, end in pairwise(ends)]
    relative.resize((len(rms), len(group)))
    size = np.r_[np.maximum(sizes, 1e-9), np.ones(len(group) - len(sizes))]
    size[np.array(group) == SCALE] = _DISPERSION_SCALE_RMS
    return Unknowns([*magnets.names, *circuits], effects, relative, size, np.array(group))


def circuit_members(wiring: pd.DataFrame, magnets: Magnets) -> dict[str, list[int]]:
    """The circuits that power several magnets, and their places in `magnets`. Not the tune trims."""
    place = {name: index for index, name in enumerate(magnets.names)}
    members: dict[str, list[int]] = {}
    for circuit, name in zip(wiring["CIRCUIT"].tolist(), wiring["NAME"].tolist(), strict=True):
        if name in place and not re.fullmatch(ARC_TRIMS, circuit):
            members.setdefault(circuit, []).append(place[name])
    return {circuit: places for circuit, places in members.items() if len(places) > 1}


def typical_strength(ring: Ring) -> float:
    """The |k1l| of a main quadrupole, in 1/m: half of all the focusing is in stronger magnets."""
    strengths = np.sort(np.abs(ring.k1l[ring.magnets]))
    return float(strengths[np.searchsorted(np.cumsum(strengths), strengths.sum() / 2)])


def _placed(sizes: Floats, nodes: Indices, ring: Ring) -> sparse.csc_array:
    return sparse.csc_array((sizes, (nodes, np.arange(len(nodes)))), shape=(len(ring.s), len(nodes)))


def _per_tune_shift(knobs: Floats, shifts: Floats) -> Floats:
    """The knobs (nodes, knobs) that move a tune, each scaled to move one by 1."""
    largest = np.abs(shifts @ knobs).max(axis=0, initial=0)
    return knobs[:, largest > 0] / largest[largest > 0]
