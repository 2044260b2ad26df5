"""Machines with rolled magnets, in MAD-X too, and what is measured on them."""

import numpy as np
import pandas as pd

from betatron import Measurement
from betatron.optics.lattice.lhc import tune_trims
from betatron.optics.lattice.madx.sequences import set_errors
from betatron.optics.lattice.magnets import Magnets
from betatron.optics.lattice.ring import TWISS_COLUMNS
from betatron.optics.linear.resonances import closest_approach
from betatron.optics.linear.response import tune_response
from betatron.optics.linear.strengths import Strengths
from betatron.optics.linear.twiss import nominal_optics, twiss
from tests.support.optics import random_errors

COUPLING_COLUMNS = ("DY", "R11", "R12", "R21", "R22")
# `seterr` takes its columns by position.
_ERROR_COLUMNS = [f"K{order}{skew}L" for order in range(21) for skew in ("", "S")]
_ERROR_COLUMNS += ["DX", "DY", "DS", "DPHI", "DTHETA", "DPSI"]


def rolled_machine(ring, rng, c_minus):
    """Errors from the fit's prior at the nominal tunes, then random rolls that give about this |C⁻|.

    Returns k1l and the roll at every node.
    """
    design, trims = nominal_optics(ring), tune_trims(ring)
    per_trim, optics = tune_response(ring, design) @ trims.T, None
    while optics is None:
        k1l = Magnets.of([ring]).strengths(0, ring, random_errors([ring], rng).to_numpy())
        shift = tune_response(ring, design) @ (k1l - ring.k1l)
        for _ in range(4):
            k1l = k1l - np.linalg.solve(per_trim, shift) @ trims
            if not (optics := twiss(ring, k1l)):
                break
            shift = optics.tunes - design.tunes
    # Rolls whose sum happens to cancel would have to be huge.
    tries = rng.normal(0, 1e-6, (3, len(k1l))) * (ring.k1l != 0)
    sizes = [abs(closest_approach(twiss(ring, Strengths(k1l).rolled(one)), ring.s)) for one in tries]
    return k1l, tries[np.argmax(sizes)] * c_minus / max(sizes)


def measure_coupled(table, rng, noise=5e-4, term_noise=2e-3, tunes=None):
    """From a twiss table at the BPMs, by NAME. With no `term_noise`, f1001 and f1010 aren't measured."""
    names, tables = table.index.to_numpy(), {}
    for letter in "XY":
        advances = np.diff(rng.normal(table[f"MU{letter}"], noise)) % 1
        columns = {f"PHASE{letter}": advances, f"ERRPHASE{letter}": noise * 2**0.5}
        tables[f"phase_{letter.lower()}"] = pd.DataFrame({"NAME": names[:-1], "NAME2": names[1:]} | columns)
    for name in ("F1001", "F1010") if term_noise else ():
        real, imag = (rng.normal(table[name + part], term_noise) for part in "RI")
        columns = {"REAL": real, "IMAG": imag, "ERRREAL": term_noise, "ERRIMAG": term_noise}
        tables[name.lower()] = pd.DataFrame({"NAME": names} | columns)
    return Measurement.from_tables(tunes or table.attrs["tunes"], **tables)


def set_machine(madx, ring, k1l, rolls, gradients=None):
    """Both are given at every node. The rolls go in as misalignments. `gradients` adds to k1l, by name."""
    table = pd.DataFrame(0.0, index=ring.element_names, columns=_ERROR_COLUMNS)
    table.loc[ring.names, "DPSI"], table.loc[ring.names, "K1L"] = rolls, k1l - ring.k1l
    table["K1L"] = ring.direction * table["K1L"].add(0 if gradients is None else gradients, fill_value=0)
    # Every magnet is listed, so that it loses an earlier machine's errors.
    set_errors(madx, table[table.any(axis=1) | table.index.isin(ring.magnet_names)].reset_index())


def coupled_twiss(madx, ring):
    """MAD-X's optics at the BPMs, with the columns of f1001 and f1010, and the tunes among its `attrs`."""
    table = madx.twiss((*TWISS_COLUMNS, *COUPLING_COLUMNS))
    for name, term in driving_terms_of(table).items():
        table[f"{name}R"], table[f"{name}I"] = term.real, term.imag
    at_bpms = table.drop_duplicates("NAME").set_index("NAME").loc[ring.bpm_names]
    at_bpms.attrs["tunes"] = tuple(table[["MUX", "MUY"]].iloc[-1])
    return at_bpms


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
