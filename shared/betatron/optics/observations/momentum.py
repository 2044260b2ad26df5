"""Phases that were measured off momentum, at δ = Δp/p."""

import numpy as np

from betatron.arrays import Floats, robust_rms, wrap
from betatron.optics.lattice.gradients import column
from betatron.optics.lattice.ring import Ring
from betatron.optics.linear.twiss import Optics, nominal_optics, twiss
from betatron.optics.observations.measurement import Measurement

# No ring keeps a beam further off.
LARGEST_OFFSET = 0.05
# In 2π: two models whose advances differ by less are the same but for rounding and versions.
_SAME_MODEL = 2e-4
_STEP = 1e-6


def has_sextupoles(ring: Ring) -> bool:
    """Whether the model gives their strengths, without which it can't say what an offset does."""
    return bool(column(ring.elements, "K2L").any())


def chromatic_gradients(ring: Ring) -> Floats:
    """d(k1l)/dδ = −k1l + k2l·D at each node, in 1/m, with D the dispersion at the element's middle.

    The weak focusing of bends is left out.
    """
    k2l, length, dx, dpx = (column(ring.elements, name)[ring.rows] for name in ("K2L", "L", "DX", "DPX"))
    return k2l * (dx - dpx * length / 2) - ring.k1l


def at_offset(ring: Ring, offset: float) -> Optics | None:
    """The design's optics at this δ, or None if they are unstable."""
    return twiss(ring, ring.k1l + offset * chromatic_gradients(ring)) if offset else nominal_optics(ring)


def offset_of_model_columns(ring: Ring, measurement: Measurement) -> tuple[float, float]:
    """The δ at which the ring comes nearest to the model that the analysis used, and the fraction of the
    difference between the two that is then left."""

    def difference(optics: Optics) -> Floats:
        found = []
        for phase, pairs in zip(optics.phase, measurement.phases, strict=True):
            start, end = (ring.nodes_named(pairs[name]) for name in ("NAME", "NAME2"))
            theirs = pairs["MODEL"].to_numpy(float)
            usable = (start >= 0) & (end > start) & np.isfinite(theirs)
            found.append(wrap(theirs - phase[end] + phase[start])[usable])
        return np.concatenate(found)

    offset, whole = 0.0, difference(nominal_optics(ring))
    if not len(whole) or robust_rms(whole) < _SAME_MODEL:
        return 0.0, 1.0
    left = whole
    for _ in range(3):
        if not (beside := at_offset(ring, offset + _STEP)):
            return 0.0, 1.0
        slope = (left - difference(beside)) / _STEP
        offset += float(slope @ left / (slope @ slope))
        if not abs(offset) < LARGEST_OFFSET or not (optics := at_offset(ring, offset)):
            return 0.0, 1.0
        left = difference(optics)
    return offset, robust_rms(left) / robust_rms(whole)
