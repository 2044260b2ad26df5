"""The library's objects, which have no job of their own, on rings of three sizes."""

import numpy as np
from cpymad.madx import Madx

import betatron
from benchmarks.interfaces.cases import SEED

CELLS = (12, 120, 1200)
CELL = """qf{0}: qf, at={1}+0.5; bpm{0}a: monitor, at={1}+1.2; b, at={1}+3;
qd{0}: qd, at={1}+5.5; bpm{0}b: monitor, at={1}+6.2; b, at={1}+8;"""


def fodo(madx, cells):
    """With tunes near 0.28 and 0.31 above an integer."""
    madx.input(
        f"kf = 0.3; kd = -0.3; qf: quadrupole, l=1, k1:=kf; qd: quadrupole, l=1, k1:=kd;"
        f"b: sbend, l=2, angle=pi/{cells}; ring: sequence, l={10 * cells};\n"
        + "\n".join(CELL.format(cell, 10 * cell) for cell in range(cells))
        + f"endsequence; beam, energy=45; use, sequence=ring; match, sequence=ring;"
        f"global, q1={cells // 4}.28, q2={cells // 4 - 1}.31; vary, name=kf; vary, name=kd; lmdif; endmatch;"
    )
    return madx.twiss()


def object_calls():
    """For each ring: its description, and each call by name. MAD-X's own twiss comes first, as the floor."""
    for cells in CELLS:
        with Madx(stdout=False) as madx:
            yield f"{2 * cells:,} magnets", _calls(madx, fodo(madx, cells).dframe())


def _calls(madx, table):
    ring, rng = betatron.Ring.load(table), np.random.default_rng(SEED)
    size = 0.01 / len(ring.magnet_names) ** 0.5
    errors, rolls = (
        dict(zip(ring.magnet_names, rng.normal(0, size, len(ring.magnet_names)), strict=True)) for _ in "er"
    )
    many = rng.normal(0, size, (1000, len(errors)))
    measurement = betatron.Measurement.simulate(ring.with_errors(errors), seed=SEED)
    fit = betatron.find_magnet_errors(ring, measurement, correct=False)
    return {
        "MAD-X's twiss": madx.twiss,
        "`Ring.load`": lambda: betatron.Ring.load(table),
        "`twiss`": lambda: ring.twiss(errors),
        "with rolls": lambda: ring.twiss(errors, rolls),
        "1,000 in `twiss_many`": lambda: betatron.twiss_many(ring, many),
        "Fit": lambda: betatron.find_magnet_errors(ring, measurement, correct=False),
        "Correction": fit.correct,
    }
