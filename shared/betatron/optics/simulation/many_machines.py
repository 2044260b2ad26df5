"""The optics of one ring with thousands of sets of errors, from the batch kernel."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from betatron.arrays import Floats
from betatron.errors import InputError
from betatron.optics.lattice.magnets import Magnets
from betatron.optics.lattice.ring import Ring
from betatron.optics.linear.twiss import nominal_optics
from betatron.optics.simulation.ensemble import GRADIENT, BeamErrors
from betatron.optics.simulation.features import Monitors
from betatron.optics.simulation.kernel import Kernel
from betatron.optics.simulation.lanes import LANES


@dataclass(frozen=True, repr=False)
class ManyOptics:
    """Arrays of (machines, BPMs), and the tunes of each machine. An unstable machine has NaN.

    `names` are the BPMs'. Beta and the dispersion are in m, and phases in 2π from the ring's start.
    """

    names: list[str]
    betx: Floats
    bety: Floats
    mux: Floats
    muy: Floats
    dx: Floats
    qx: Floats
    qy: Floats

    def __repr__(self) -> str:
        return f"<ManyOptics: {len(self.qx)} machines at {len(self.names)} BPMs>"


def twiss_many(ring: Ring, errors: pd.DataFrame | ArrayLike) -> ManyOptics:
    """The optics at the BPMs for each row of relative gradient errors, good to about 1e-6.

    A DataFrame's columns name the magnets that have errors. An array has a column for each of
    `ring.magnet_names`.

    >>> errors = np.random.default_rng().normal(0, 1e-3, (1000, len(ring.magnet_names)))
    >>> twiss_many(ring, errors).qx.std()  # doctest: +SKIP
    """
    draws, kernel = _in_order(ring, errors), _kernel(ring)
    nominal, bpms, buffers = nominal_optics(ring), ring.bpms, kernel.buffers()
    beta, phase = np.empty((2, 2, len(draws), len(bpms)))
    dispersion, tunes = np.empty(beta.shape[1:]), np.empty((2, len(draws)))
    for start in range(0, len(draws), LANES):
        rows, lanes = slice(start, start + LANES), np.zeros((draws.shape[1], LANES), np.float32)
        count = len(draws[rows])
        lanes[:, :count] = draws[rows].T
        found = kernel.deviations(lanes, np.zeros((2, LANES)), buffers)
        tunes[:, rows] = nominal.tunes[:, None] + found.tunes[:, :count]
        for plane, (advances, beating, _) in enumerate(buffers):
            beta[plane, rows] = nominal.beta[plane, bpms] * (1.0 + beating[:-1, :count].T)
            phase[plane, rows] = nominal.phase[plane, bpms] + advances[:-1, :count].cumsum(axis=0).T
        normalised = nominal.normalised_dispersion[bpms] + found.dispersion[:, :count].T
        dispersion[rows] = normalised * np.sqrt(beta[0, rows])
    unstable = np.isnan(tunes).any(axis=0)
    beta[:, unstable] = phase[:, unstable] = dispersion[unstable] = tunes[:, unstable] = np.nan
    return ManyOptics(ring.bpm_names, beta[0], beta[1], phase[0], phase[1], dispersion, tunes[0], tunes[1])


def _in_order(ring: Ring, errors: pd.DataFrame | ArrayLike) -> Floats:
    names = ring.magnet_names
    if isinstance(errors, pd.DataFrame):
        errors = errors.rename(columns=lambda name: str(name).upper())
        if len(unknown := errors.columns.difference(names)):
            raise InputError(f"{unknown[0]} is no powered magnet of this ring")
        errors = errors.reindex(columns=names, fill_value=0.0)
    values = np.asarray(errors, float)
    if values.ndim != 2 or values.shape[1] != len(names) or not np.isfinite(values).all():
        raise InputError(
            f"errors must be numbers, with a row a machine and a column for each of {len(names)} magnets"
        )
    return values


@lru_cache(2)
def _kernel(ring: Ring) -> Kernel:
    bpms, variables = ring.rows[ring.bpms], Magnets.of([ring]).columns[0]
    changes = {
        "ROW": ring.rows[ring.magnets],
        "KIND": GRADIENT,
        "VARIABLE": variables,
        "WEIGHT": ring.k1l[ring.magnets],
    }
    monitors = Monitors((bpms, bpms), (bpms[:0], bpms[:0]))
    return Kernel(BeamErrors(ring, monitors, pd.DataFrame(changes), np.zeros((len(ring.elements), 2))))
