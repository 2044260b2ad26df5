"""Finding each measurement's ring, and refusing one that doesn't belong to it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from betatron.arrays import Floats, robust_rms, wrap
from betatron.errors import InputError
from betatron.optics.lattice.lhc import in_other_beam
from betatron.optics.lattice.ring import Ring
from betatron.optics.linear.twiss import nominal_optics
from betatron.optics.observations.measurement import Measurement
from betatron.optics.observations.observable import PLANES
from betatron.optics.observations.readings import Readings

MIN_PAIRS, MIN_COVERAGE = 8, 0.1
# In 2π. Random phases give 0.37, and 100% of beta-beating about 0.08.
_GARBAGE_RMS = 0.12


def share_on(ring: Ring, table: pd.DataFrame) -> float:
    """The fraction of the table's rows whose NAME the ring has."""
    return np.count_nonzero(ring.nodes_named(table["NAME"]) >= 0) / max(len(table), 1)


def ring_of(measurement: Measurement, rings: Sequence[Ring], model: str) -> Ring:
    """The beam of a model that has the measurement's BPMs.

    The measurement says which elements are BPMs, since tables don't always: Xsuite has no such keyword,
    and some lattices call their pickups instruments.
    """
    names = [name for table in measurement.phases for name in table["NAME"].tolist()]
    ring = max(rings, key=lambda ring: np.count_nonzero(ring.element_names.get_indexer(pd.Index(names)) >= 0))
    ring = ring.with_bpms(measurement.bpm_names)
    absent = [name for name in names if name not in ring.node_of]
    if 2 * len(absent) > len(names):
        twins = sum(in_other_beam(name) in ring.element_names for name in names)
        cause = "the other beam's" if 2 * twins > len(names) else "another ring's"
        raise InputError(
            f"{measurement.folder}: {len(absent)} of its {len(names)} BPM readings, such as "
            f"{absent[0][:40]}, are not in {model}, which is {cause} model"
        )
    return ring


def check_measurement(measurement: Measurement, ring: Ring, readings: Readings, model: str) -> None:
    folder, needed = measurement.folder, max(MIN_PAIRS, round(MIN_COVERAGE * len(ring.bpms)))
    for plane, (letter, pairs) in enumerate(zip(PLANES, measurement.phases, strict=True)):
        if (count := len(readings.arrivals(plane))) < needed:
            if len(pairs) >= 2 * needed and share_on(ring, pairs) > 0.5:
                raise InputError(f"{folder}: its {letter} pairs don't follow the BPMs of {model}")
            raise InputError(f"{folder}: too few BPMs: {count} pairs in {letter}; {needed} are needed")
        start, end = (ring.nodes_named(pairs[column]) for column in ("NAME", "NAME2"))
        forward = (start >= 0) & (end > start)
        phases = nominal_optics(ring).phase[plane, [start, end]][:, forward]
        measured, theirs = (pairs[column].to_numpy(float)[forward] for column in ("PHASE", "MODEL"))
        ours = phases[1] - phases[0]
        theirs = np.where(np.isfinite(theirs), theirs, ours)
        if (scatter := robust_rms(wrap(measured - theirs))) > _GARBAGE_RMS:
            raise InputError(
                f"{folder}: the {letter} plane is noise: its advances are {scatter:.2f} × 2π "
                "rms from the model's; was the beam excited in this plane, and the right line analysed?"
            )
        difference = wrap(theirs - ours)
        if _is_one_beating_wave(difference, phases):
            raise InputError(
                f"{folder}: the {letter} phases were analysed with a model that beats against "
                f"{model}, as driven motion does; give the free phases and their own model"
            )
        far = np.abs(difference) > 0.01
        if far.sum() > max(2, 0.01 * len(far)) or robust_rms(difference) > 3e-3:
            raise InputError(
                f"{folder}: was analysed with other optics than {model}: their {letter} phase "
                f"advances differ by up to {np.abs(difference).max():.3f} × 2π; give its own model"
            )


def _is_one_beating_wave(difference: Floats, phases: Floats) -> bool:
    """Whether two models differ all around the ring only by a wave at twice the betatron phase."""
    if robust_rms(difference) < 5e-4:
        return False
    wave = np.diff(np.exp(4j * np.pi * phases), axis=0)[0]
    left = []
    for part in np.array_split(np.arange(len(wave)), min(8, max(1, len(wave) // 8))):
        basis = np.c_[wave.real, wave.imag][part]
        fitted = basis @ np.linalg.lstsq(basis, difference[part])[0]
        left.append(np.linalg.norm(difference[part] - fitted) / (np.linalg.norm(difference[part]) + 1e-12))
    return bool(np.median(left) < 0.3)
