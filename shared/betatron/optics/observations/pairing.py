"""Finding each measurement's ring, and refusing one that doesn't belong to it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from betatron.arrays import Floats, robust_rms, wrap
from betatron.errors import InputError
from betatron.optics.lattice.lhc import in_other_beam
from betatron.optics.lattice.ring import Ring
from betatron.optics.linear.twiss import nominal_optics
from betatron.optics.observations.measured_machine import MeasuredBeam
from betatron.optics.observations.measurement import Measurement
from betatron.optics.observations.momentum import (
    LARGEST_OFFSET,
    at_offset,
    has_sextupoles,
    offset_of_model_columns,
)
from betatron.optics.observations.observable import PLANES

MIN_PAIRS, MIN_COVERAGE = 7, 0.1
# In 2π. Random phases give 0.37, and 100% of beta-beating about 0.08.
_GARBAGE_RMS = 0.12
# The part of two models' difference that a momentum offset may leave: to be fitted with it, and to be named.
_EXPLAINED, _MOSTLY_EXPLAINED = 0.15, 0.35
# The Δp/p that an analysis gives for a beam on momentum is not quite zero.
_ON_MOMENTUM = 5e-5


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


def declared_offset(measurement: Measurement, ring: Ring, model: str, given: float | None) -> float:
    """Δp/p as it is `given`, or else according to the model that the analysis used, or to the header DPP."""
    if given is None:
        given, left = offset_of_model_columns(ring, measurement)
        if not (has_sextupoles(ring) and left < _EXPLAINED):
            stated = pd.to_numeric(measurement.headers.get("DPP", 0), errors="coerce")
            given = float(stated) if _ON_MOMENTUM < abs(stated) < LARGEST_OFFSET else 0.0
    if given and not (has_sextupoles(ring) and at_offset(ring, given)):
        raise InputError(_off_momentum(measurement, ring, given, model))
    return given


def check_measurement(beam: MeasuredBeam, model: str) -> None:
    measurement, ring = beam.measurement, beam.ring
    folder, needed = measurement.folder, max(MIN_PAIRS, round(MIN_COVERAGE * len(ring.bpms)))
    for plane, (letter, pairs) in enumerate(zip(PLANES, measurement.phases, strict=True)):
        start, end = (ring.nodes_named(pairs[column]) for column in ("NAME", "NAME2"))
        forward = (start >= 0) & (end > start)
        if ((end >= 0) & (start > end)).sum() > max(int(forward.sum()), 2):
            raise InputError(
                f"{folder}: its {letter} pairs run in the opposite direction to {model}: NAME2 comes before "
                "NAME there; give the model that the analysis used"
            )
        if (count := len(beam.readings.arrivals(plane))) < needed:
            if len(pairs) >= 2 * needed and share_on(ring, pairs) > 0.5:
                raise InputError(f"{folder}: its {letter} pairs don't follow the BPMs of {model}")
            raise InputError(f"{folder}: too few BPMs: {count} pairs in {letter}; {needed} are needed")
        phases = nominal_optics(ring).phase[plane, [start, end]][:, forward]
        measured, theirs = (pairs[column].to_numpy(float)[forward] for column in ("PHASE", "MODEL"))
        ours = phases[1] - phases[0]
        if robust_rms(wrap(measured + ours)) < min(_GARBAGE_RMS, 0.5 * robust_rms(wrap(measured - ours))):
            raise InputError(
                f"{folder}: the {letter} phases advance in the opposite direction to those of {model}; "
                "was the mirror line at 1 − Q analysed, or does the beam run the other way?"
            )
        theirs = np.where(np.isfinite(theirs), theirs, ours)
        if (scatter := robust_rms(wrap(measured - theirs))) > _GARBAGE_RMS:
            raise InputError(
                f"{folder}: the {letter} plane is noise: its advances are {scatter:.2f} × 2π "
                "rms from the model's; was the beam excited in this plane, and the right line analysed?"
            )
        if mismatch := _other_model(wrap(theirs - ours), phases, letter, model):
            offset, left = offset_of_model_columns(ring, measurement)
            if left > _MOSTLY_EXPLAINED:
                raise InputError(f"{folder}: {mismatch}")
            if left > _EXPLAINED or not has_sextupoles(ring):
                raise InputError(_off_momentum(measurement, ring, offset, model))


def _off_momentum(measurement: Measurement, ring: Ring, offset: float, model: str) -> str:
    lack = "doesn't reproduce those optics" if has_sextupoles(ring) else "has no sextupole strengths (K2L)"
    return (
        f"{measurement.folder}: was measured off momentum, at Δp/p ≈ {offset:.1e}, and {model} {lack}; "
        "give phases on momentum, or a model with the machine's sextupoles"
    )


def _other_model(difference: Floats, phases: Floats, letter: str, model: str) -> str | None:
    """What it means that the advances of the analysis's model differ from ours by so much, if anything."""
    if _is_one_beating_wave(difference, phases):
        return (
            f"the {letter} phases were analysed with a model that beats against {model}, as driven motion "
            "does; give the free phases and their own model"
        )
    far = np.abs(difference) > 0.01
    if far.sum() > max(2, 0.01 * len(far)) or robust_rms(difference) > 3e-3:
        return (
            f"was analysed with other optics than {model}: their {letter} phase advances differ by up to "
            f"{np.abs(difference).max():.3f} × 2π; give its own model"
        )
    return None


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
