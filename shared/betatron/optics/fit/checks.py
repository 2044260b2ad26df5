"""Reasons to refuse a measurement, before the fit and after it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from betatron.errors import InputError
from betatron.optics.circuits import other_beams
from betatron.optics.fit.readings import Readings
from betatron.optics.fit.solve import Fit, FitError
from betatron.optics.fit.unknowns import typical_strength
from betatron.optics.measurement import PLANES, Measurement, robust_rms, wrap
from betatron.optics.ring import Floats, Ring
from betatron.optics.twiss import Optics

MIN_PAIRS, MIN_COVERAGE = 8, 0.1
_REGION = 6
# In 2π. Random phases give 0.37, and 100% of beta-beating about 0.08.
_GARBAGE_RMS = 0.12
# A held-out residual, in 2π, that no working BPM system explains.
_UNEXPLAINED_RMS = 0.015


def ring_of(measurement: Measurement, rings: Sequence[Ring], model: str) -> Ring:
    """The beam of a model that has the measurement's BPMs."""
    names = pd.concat([table["NAME"] for table in measurement.phases])
    ring = max(rings, key=lambda ring: (ring.nodes_named(names) >= 0).sum())
    if len(names) and (known := ring.nodes_named(names) >= 0).mean() < 0.5:
        twins = [other_beams(name) for name in names]
        cause = "the other beam's" if np.isin(twins, ring.names).mean() > 0.5 else "another ring's"
        raise InputError(
            f"{measurement.folder}: {(~known).sum()} of its {len(names)} BPM readings, such as "
            f"{names[~known].iloc[0][:40]}, are not in {model}, which is {cause} model"
        )
    return ring


def check_measurement(
    measurement: Measurement, ring: Ring, nominal: Optics, readings: Readings, model: str
) -> None:
    for plane, (letter, pairs) in enumerate(zip(PLANES, measurement.phases, strict=True)):
        needed = max(MIN_PAIRS, round(MIN_COVERAGE * len(ring.bpms)))
        count = len(readings.arrivals(plane))
        if count < needed:
            if len(pairs) >= 2 * needed and pairs["NAME"].isin(ring.names).mean() > 0.5:
                raise InputError(f"{measurement.folder}: its {letter} pairs don't follow the BPMs of {model}")
            raise InputError(
                f"{measurement.folder}: too few BPMs: {count} pairs in {letter}; {needed} are needed"
            )
        start, end = (ring.nodes_named(pairs[column]) for column in ("NAME", "NAME2"))
        forward = (start >= 0) & (end > start)
        phases = nominal.phase[plane, [start, end]][:, forward]
        measured, theirs = pairs[["PHASE", "MODEL"]].to_numpy(float)[forward].T
        ours = phases[1] - phases[0]
        theirs = np.where(np.isfinite(theirs), theirs, ours)
        if (scatter := robust_rms(wrap(measured - theirs))) > _GARBAGE_RMS:
            raise InputError(
                f"{measurement.folder}: the {letter} plane is noise: its advances are {scatter:.2f} × 2π "
                "rms from the model's; was the beam excited in this plane, and the right line analysed?"
            )
        difference = wrap(theirs - ours)
        if _is_one_beating_wave(difference, phases):
            raise InputError(
                f"{measurement.folder}: the {letter} phases were analysed with a model that beats against "
                f"{model}, as driven motion does; give the free phases and their own model"
            )
        if (far := np.abs(difference) > 0.01).sum() > max(2, 0.01 * len(far)) or robust_rms(
            difference
        ) > 3e-3:
            raise InputError(
                f"{measurement.folder}: was analysed with other optics than {model}: their {letter} phase "
                f"advances differ by up to {np.abs(difference).max():.3f} × 2π; give its own model"
            )


def check_fit(fit: Fit, held_out: Sequence[Sequence[Floats]], measurements: Sequence[Measurement]) -> None:
    """A fit can always stop somewhere. Refuse one that got there by ignoring data or breaking magnets."""
    problem = fit.problem
    for beam, (ring, read) in enumerate(zip(problem.rings, problem.readings, strict=True)):
        failure = f"{measurements[beam].folder}: the fit found no machine that explains it"
        before = read.residual(problem.nominal[beam])
        for plane, letter in enumerate(PLANES):
            rows = read.quantity == plane
            residual = robust_rms(held_out[beam][plane])
            if residual > max(_UNEXPLAINED_RMS, 0.5 * robust_rms(read.advance_residual(plane, before))):
                raise FitError(
                    f"{failure}: the {letter} plane is noise, {residual:.3f} × 2π rms at held-out BPMs"
                )
            faulty, jumps = fit.left_out[beam][rows].sum(), np.count_nonzero(fit.jumps[beam][rows])
            if faulty > 0.3 * rows.sum() or jumps > max(3, 0.05 * rows.sum()):
                raise FitError(
                    f"{failure}: of {rows.sum()} BPMs in {letter}, {faulty} disagree with it and the phase "
                    f"jumps at {jumps}; is the model the right one?"
                )
        regions = [unexplained_regions(fit, beam, plane) for plane in range(2)]
        if min(map(len, regions)) > 1:
            raise FitError(
                f"{failure}: it fails from {', and from '.join(regions[0][:3])}; the model is wrong there"
            )
        change = np.abs(fit.optics[beam].k1l - problem.settings[beam])
        broken = change > 0.05 * np.maximum(np.abs(ring.k1l), typical_strength(ring))
        if broken.sum() > 4:
            raise FitError(
                f"{failure}: it needs errors over 5% in {broken.sum()} magnets, such as "
                f"{ring.names[change.argmax()]}; the model is of other optics"
            )


def unexplained_regions(fit: Fit, beam: int, plane: int) -> list[str]:
    """Where so many neighbouring BPMs disagree with the fit that the model is likelier at fault than they."""
    read, names = fit.problem.readings[beam], fit.problem.rings[beam].names
    rows = np.flatnonzero((read.quantity == plane) & (fit.left_out[beam] | (fit.jumps[beam] != 0)))
    miss = fit.posterior.mean[fit.problem.layouts[beam].noise_terms]
    # BPMs that share one miss have a common fault, such as a crate that counts turns wrongly.
    runs = np.split(rows, 1 + np.flatnonzero(np.diff(rows) > 4))
    runs = [run for run in runs if len(run) >= _REGION and robust_rms(wrap(np.diff(miss[run]))) > 5e-3]
    return [f"{names[read.node[run[0]]]} to {names[read.node[run[-1]]]}" for run in runs]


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
