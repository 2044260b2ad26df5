"""What the fit solves for: each magnet's error, and the other things that would be mistaken for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from betatron.optics.circuits import ARC_TRIMS, circuit_effects, tune_trims
from betatron.optics.families import Magnets
from betatron.optics.response import tune_response
from betatron.optics.ring import Floats, Indices, Ring
from betatron.optics.twiss import Optics

# Groups of unknowns, beside the families. Those of FIXED keep their prior size; the others learn it.
FIXED, STRAY, ARC = "(fixed)", "(dipoles)", "(arc trims)"

# Three LHC dipoles with 0.7 units of b2 have this fraction of a main quadrupole's strength.
_STRAY_RMS = 1.3e-3
# As tune shifts: whatever the operators did to set the tunes, and what single arcs' trims add to that.
_TRIM_RMS, _ARC_RMS = 0.1, 2e-3
# The analysis fixes the normalised dispersion only up to a common factor.
_DISPERSION_SCALE_RMS = 0.02


@dataclass(frozen=True)
class Unknowns:
    """Independent, zero-mean unknowns. The first are the magnets' own errors, the last one for each beam's
    dispersion scale.

    Attributes:
        effects: for each beam, (nodes, unknowns): the change of k1l, in 1/m.
        relative: (magnets, unknowns): what each adds to a magnet's relative error.
    """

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
        return len(self.rms) - len(self.effects) + beam


def list_unknowns(
    rings: Sequence[Ring], nominal: Sequence[Optics], magnets: Magnets, wiring: pd.DataFrame
) -> Unknowns:
    names = np.array([family.name for family in magnets.families])
    rms, systematic = np.array([(family.rms, family.systematic) for family in magnets.families]).T
    common = [(names == name) * systematic for name in np.unique(names[systematic > 0])]
    hidden = []
    for beam, (ring, optics) in enumerate(zip(rings, nominal, strict=True)):
        shifts = tune_response(ring, optics)
        trims = _per_tune_shift(tune_trims(ring).T, shifts) * _TRIM_RMS
        if trims[ring.magnets].any(axis=1).mean() > 0.5 and not trims[ring.k1l == 0].any():
            # Where the main magnets set the tunes, their setting is a part of their error.
            for trim in trims.T:
                common.append(np.zeros(len(names)))
                common[-1][magnets.columns[beam]] = trim[ring.magnets] / ring.k1l[ring.magnets]
            trims = trims[:, :0]
        circuits = wiring["CIRCUIT"][wiring["CIRCUIT"].astype(str).str.fullmatch(ARC_TRIMS)].unique()
        arcs = _per_tune_shift(circuit_effects(wiring, ring, list(circuits)).toarray(), shifts) * _ARC_RMS
        strays = _placed(np.full(len(ring.strays), _STRAY_RMS * typical_strength(ring)), ring.strays, ring)
        groups = [FIXED] * trims.shape[1] + [ARC] * arcs.shape[1] + [STRAY] * len(ring.strays)
        hidden.append((sparse.hstack([sparse.csc_array(np.c_[trims, arcs]), strays]), groups))

    relative = sparse.hstack(
        [sparse.eye_array(len(names)), sparse.csc_array(np.reshape(common, (-1, len(names))).T)]
    )
    group = [*names, *[FIXED] * len(common), *(name for _, groups in hidden for name in groups)]
    group += [FIXED] * len(rings)
    effects = []
    for beam, ring in enumerate(rings):
        own = _placed(ring.k1l[ring.magnets], ring.magnets, ring) @ relative.tocsr()[magnets.columns[beam]]
        others = [
            block if other == beam else sparse.csc_array((len(ring.s), block.shape[1]))
            for other, (block, _) in enumerate(hidden)
        ]
        effects.append(sparse.hstack([own, *others, sparse.csc_array((len(ring.s), len(rings)))], "csc"))
    relative = relative.tocsr()
    relative.resize((len(names), len(group)))
    sizes = np.ones(len(group))
    sizes[: len(names)], sizes[-len(rings) :] = np.maximum(rms, 1e-9), _DISPERSION_SCALE_RMS
    return Unknowns(effects, relative, sizes, np.array(group))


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
