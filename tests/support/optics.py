"""Machines with known errors, and the measurements that they give."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from betatron.arrays import robust_rms
from betatron.files.tfs import write_table
from betatron.optics.lattice.magnets import Magnets
from betatron.optics.lattice.recipe import BeamRecipe, Recipe
from betatron.optics.linear.twiss import nominal_optics, twiss
from betatron.optics.observations.folder import NO_VALUES
from betatron.optics.observations.kinds.alpha import Alpha
from betatron.optics.observations.kinds.beta import Beta
from betatron.optics.observations.kinds.tune import Tune
from betatron.optics.observations.measurement import Measurement, place_measurement
from betatron.optics.observations.readings import Readings, cross_validate

FLAT = {f"on_{kind}{point}": 0 for kind in ("x", "sep", "a", "o", "oh", "ov") for point in "1258"}
FLAT |= {"on_alice": 0, "on_lhcb": 0, "on_disp": 0}


def lhc_beam(number, files, **options):
    """The recipe and the beam for `open_beam`, with a flat orbit."""
    start = ("MSIA.EXIT.B1", "MKI.A5R8.B2")[number - 1]
    beam = BeamRecipe(sequence=f"lhcb{number}", bv=3 - 2 * number, start=start, **options)
    return Recipe(files=files, energy=450, settings=FLAT, beams=[beam]), beam


def random_errors(rings, rng, scale=1.0):
    magnets = Magnets.of(rings)
    drawn = np.linalg.cholesky(magnets.covariance()) @ rng.standard_normal(len(magnets.names))
    return pd.Series(scale * drawn, magnets.names)


def optics_with(rings, errors):
    magnets = Magnets.of(rings)
    return [twiss(ring, magnets.strengths(beam, ring, errors.to_numpy())) for beam, ring in enumerate(rings)]


def rematched(ring, rng, size=0.1, count=16):
    """Relative changes of about this rms to a random run of magnets, which leave the optics outside alone."""
    first = rng.integers(len(ring.magnets) - count)
    run, end = ring.magnets[first : first + count], np.array([len(ring.s) - 1])
    kinds = [kind for kinds in (Beta, Alpha, Tune) for kind in kinds.each_plane()]
    held = Readings.join([Readings.of(kind, end, kind.predict(nominal_optics(ring), end)) for kind in kinds])
    per_change = sparse.csr_array((ring.k1l[run], (run, np.arange(count))), (len(ring.s), count))
    change, aim, optics = np.zeros(count), rng.normal(0, size / 50, count), nominal_optics(ring)
    for step in [aim] * 50 + [0 * aim] * 3:
        jacobian = held.response(ring, optics).matrix(per_change)
        change += step + np.linalg.lstsq(jacobian, held.residual(optics) - jacobian @ step)[0]
        optics = twiss(ring, ring.k1l + per_change @ change)
    return pd.Series(change, ring.names[run])


def measure(ring, optics, rng, noise=5e-4, offsets=(), stated=1.0, bpms=None):
    """`offsets` adds to the phase at named BPMs, and `stated` scales the error bars. `bpms` is per plane."""
    phases = []
    for plane, nodes in enumerate(bpms or (ring.bpms, ring.bpms)):
        names = ring.names[nodes]
        phase = rng.normal(optics.phase[plane, nodes], noise) + [dict(offsets).get(name, 0) for name in names]
        columns = {"NAME": names[:-1], "NAME2": names[1:], "PHASE": np.diff(phase) % 1}
        model = np.diff(nominal_optics(ring).phase[plane, nodes]) % 1
        phases.append(pd.DataFrame(columns | {"ERROR": stated * noise * 2**0.5, "MODEL": model}))
    nothing = (NO_VALUES, NO_VALUES)
    return Measurement(Path("simulated"), tuple(phases), tuple(optics.tunes % 1), NO_VALUES, nothing, nothing)


def without_fold(ring, measurement, fold):
    read = place_measurement(ring, measurement)
    return measurement.without(ring.names[read.node[read.fold == fold]])


def held_out(ring, measurement, method):
    """The robust rms residual at hidden BPMs, with `method` run from the start on each fold's others."""
    read = place_measurement(ring, measurement)
    [planes] = cross_validate(
        [read], lambda fold: [read.residual(method(without_fold(ring, measurement, fold)))]
    )
    return robust_rms(np.concatenate(planes))


def values_at(ring, nodes, values, error):
    return pd.DataFrame({"NAME": ring.names[nodes], "VALUE": values, "ERROR": error})


def write_phases(folder, measurement, name="phase_{}.tfs", columns=("PHASE{}", "ERRPHASE{}", "PHASE{}MDL")):
    folder.mkdir(parents=True, exist_ok=True)
    for plane, table in zip("xy", measurement.phases, strict=True):
        table = table.set_axis(["NAME", "NAME2", *(one.format(plane.upper()) for one in columns)], axis=1)
        write_table(folder / name.format(plane), table, Q1=measurement.tunes[0], Q2=measurement.tunes[1])
    return folder


def write_model(path, table, direction=1):
    end = table.iloc[-1]
    write_table(path, table, BV_FLAG=direction, LENGTH=end["S"], Q1=end["MUX"], Q2=end["MUY"])
    return path


def gaussian_sigma(table):
    """The magnets' error bars without the allowance for a fault that the readings can't show."""
    return table["PRIOR"] * np.sqrt(1 - table["RESOLVED"])


def beta_error(ring, optics, true):
    """rms of the relative difference in beta at the BPMs."""
    return np.sqrt(np.mean((optics.beta / true.beta - 1)[:, ring.bpms] ** 2))


def assert_same_optics(ring, optics, table, tolerance=1e-6):
    """`table` is MAD-X's twiss of all elements."""
    rows = table.drop_duplicates("NAME").set_index("NAME").loc[ring.names[ring.bpms]]
    np.testing.assert_allclose(optics.beta[:, ring.bpms].T, rows[["BETX", "BETY"]], rtol=tolerance)
    np.testing.assert_allclose(optics.phase[:, ring.bpms].T, rows[["MUX", "MUY"]], atol=tolerance, rtol=0)
    np.testing.assert_allclose(optics.dispersion[0, ring.bpms], rows["DX"], atol=1e-4, rtol=0)
