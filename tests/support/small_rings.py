"""Small rings of random shape, and measurements of them with random errors."""

import numpy as np
import pandas as pd
from cpymad.madx import Madx, TwissFailed

from betatron import Ring
from tests.support.optics import measure, optics_with


def small_rings(rng, count):
    """FODO and triplet rings of 8 to 24 cells, with a BPM in each, and tunes clear of the half-integers."""
    with Madx(stdout=False) as madx:
        madx.beam()
        for number in range(20 * count):
            cells, k1, ratio = (
                rng.choice([8, 8, 10, 12, 16, 24]),
                rng.uniform(0.3, 0.6),
                rng.uniform(0.95, 1.05),
            )
            fodo, triplet = {1: 1, 5: -ratio}, {1: 1, 3: -1.8 * ratio, 5: 1}
            angle, elements = 2 * np.pi / cells, []
            for cell in range(cells):
                for at, factor in (fodo, triplet)[number % 2].items():
                    name = f"q{'fd'[factor < 0]}{number}_{cell}_{at}"
                    elements.append(f"{name}: quadrupole, l=0.5, k1={factor * k1}, at={10 * cell + at};")
                elements.append(f"bpm{number}_{cell}: monitor, at={10 * cell + 5.5};")
                shape = f"l=4, angle={angle}, e1={angle / 4}, e2={angle / 4}"
                elements.append(f"b{number}_{cell}: sbend, {shape}, at={10 * cell + 8};")
            madx.input(f"ring{number}: sequence, l={10 * cells}; {''.join(elements)} endsequence;")
            madx.use(f"ring{number}")
            try:
                table = madx.twiss()
            except TwissFailed:
                continue
            if min(abs(np.sin(2 * np.pi * table.summary[tune])) for tune in ("q1", "q2")) > 0.6:
                yield Ring.load(table)
                if not (count := count - 1):
                    return


def random_case(ring, rng):
    """Errors of 0.03 to 1% rms, the true optics, and a measurement with a noise of 1e-4 to 2e-3."""
    while True:
        size, noise = 10 ** rng.uniform(-3.5, -2), 10 ** rng.uniform(-4, -2.7)
        errors = pd.Series(rng.normal(0, size, len(ring.magnet_names)), ring.magnet_names)
        if true := optics_with([ring], errors)[0]:
            return errors, true, measure(ring, true, rng, noise)
