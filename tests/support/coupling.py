"""Rolled magnets in MAD-X, and the coupling that its tables show."""

import numpy as np
import pandas as pd

from betatron.optics.lattice.madx.sequences import set_errors

COUPLING_COLUMNS = ("DY", "R11", "R12", "R21", "R22")
# `seterr` takes its columns by position.
_ERROR_COLUMNS = [f"K{order}{skew}L" for order in range(21) for skew in ("", "S")]
_ERROR_COLUMNS += ["DX", "DY", "DS", "DPHI", "DTHETA", "DPSI"]


def set_rolls(madx, ring, rolls, errors):
    """Rolls in rad, as misalignments, and relative gradient errors, both by magnet."""
    table = pd.DataFrame(0.0, index=pd.Index(ring.magnet_names, name="NAME"), columns=_ERROR_COLUMNS)
    k1l = pd.Series(ring.direction * ring.k1l, ring.names)
    table["DPSI"], table["K1L"] = pd.Series(rolls, dtype=float), k1l * pd.Series(errors, dtype=float)
    set_errors(madx, table.fillna(0.0).reset_index())


def driving_terms_of(table):
    """f1001 and f1010 from MAD-X's R matrix, by the C matrix's definition."""
    r11, r12, r21, r22 = (table[name].to_numpy() for name in COUPLING_COLUMNS[1:])
    gamma = (1 + r11 * r22 - r12 * r21) ** -0.5

    def normalising(letter):
        root, alpha = np.sqrt(table["BET" + letter].to_numpy()), table["ALF" + letter].to_numpy()
        return np.array([[1 / root, 0 * root], [alpha / root, root]]).transpose(2, 0, 1)

    c = normalising("X") @ (gamma * np.array([[r22, -r12], [-r21, r11]])).transpose(2, 0, 1)
    (c11, c12), (c21, c22) = (c @ np.linalg.inv(normalising("Y"))).transpose(1, 2, 0) / (4 * gamma)
    return {"F1001": c12 - c21 + 1j * (c11 + c22), "F1010": -c12 - c21 + 1j * (c11 - c22)}
