"""Optics under the names of MAD-X's twiss table."""

import numpy as np

from betatron.arrays import Floats
from betatron.optics.linear.motion import PX, PY, X, Y
from betatron.optics.linear.resonances import DIFFERENCE, SUM, driving_term
from betatron.optics.linear.twiss import Optics


def twiss_columns(optics: Optics) -> dict[str, Floats]:
    """At every node. Coupled optics also have K1SL, DY, DPY, the matrix R, and the `coupling_columns`."""
    values = (optics.k1l, *optics.beta, *optics.alpha, *optics.phase, *optics.dispersion)
    names = ("K1L", "BETX", "BETY", "ALFX", "ALFY", "MUX", "MUY", "DX", "DPX", "DY", "DPY")
    columns = dict(zip(names, values, strict=False))
    if optics.strengths.k1sl is None:
        return columns
    # The second mode has (x, x') = [[R22, −R12], [−R21, R11]]·(y, y').
    x, px, y, py = (optics.basis[row, :, 2] for row in (X, PX, Y, PY))
    share = (y.conj() * py).imag
    matrix = {"R11": y.conj() * px, "R12": x.conj() * y, "R21": py.conj() * px, "R22": x.conj() * py}
    columns |= {name: product.imag / share for name, product in matrix.items()}
    return columns | {"K1SL": optics.strengths.k1sl} | coupling_columns(optics)


def coupling_columns(optics: Optics) -> dict[str, Floats]:
    """F1001R, F1001I, F1010R and F1010I."""
    columns: dict[str, Floats] = {}
    for name in (DIFFERENCE, SUM):
        term = driving_term(optics, name, np.arange(len(optics.k1l)))
        columns |= {f"{name.upper()}R": term.real, f"{name.upper()}I": term.imag}
    return columns
