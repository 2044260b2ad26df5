"""The magnet fit on small rings: simulated ones of 8 to 24 BPMs, and the PS Booster's real measurements.

BETATRON_REFERENCE_DATA names the Booster's.
"""

import os
from pathlib import Path

import numpy as np

from benchmarks.magnet_machines import arguments, per_error, rms
from betatron import BetatronError, Measurement, Ring, find_magnet_errors
from betatron.optics.linear.twiss import nominal_optics
from betatron.optics.observations.measurement import place_measurement
from tests.support.optics import beta_error
from tests.support.small_rings import random_case, small_rings


def simulated(count):
    rng, magnets, betas, kept, refused = np.random.default_rng(100), [], [], [], 0
    rings = list(small_rings(rng, 25))
    for case in range(count):
        ring = rings[case % len(rings)]
        errors, true, measured = random_case(ring, rng)
        try:
            result = find_magnet_errors(ring, measured, max_change=0.05)
        except BetatronError:
            refused += 1
            continue
        magnets.append((result.table["ERROR"] - errors.to_numpy()) / result.table["SIGMA"])
        miss = true.beta / result.estimate.optics[0].beta - 1
        betas.append((miss / result.estimate.optics_sigma[0][:2])[:, ring.bpms])
        corrected = nominal_optics(result.correction.apply(ring.with_errors(errors.to_dict())))
        kept.append(beta_error(ring, corrected, nominal_optics(ring)) / result.summary.beta_beating_corrected)
    worst = np.array([max(np.abs(one).max() for one in both) for both in zip(magnets, betas, strict=True)])
    print(
        f"{count} machines, {refused} refused. rms pulls: errors {rms(magnets):.2f}, beta {rms(betas):.2f}; "
        f"machines with one over 4: {(worst > 4).sum()}, over 5: {(worst > 5).sum()}.\n"
        f"True beating after the correction, over that promised: rms {rms(kept):.2f}, worst {max(kept):.1f}."
    )


def plain_fit(ring, read, advances, whole_bpms):
    """The errors of a linear fit with the stated bars and a 1% prior, at each advance when it is hidden.

    With `whole_bpms`, the BPM that it ends at is hidden: the two advances beside that are joined.
    """
    rows, optics = np.r_[read.arrivals(0), read.arrivals(1)], nominal_optics(ring)
    phases = read.response(ring, optics).matrix(per_error(ring))
    signal = 0.01**2 * (phases[rows] - phases[rows - 1]) @ (phases[rows] - phases[rows - 1]).T
    covariance, misses = signal + np.diag(read.link_error[rows] ** 2), []
    for index, row in enumerate(rows):
        shown = np.eye(len(rows))
        if whole_bpms and row + 1 in rows:
            shown[index + 1, index] = 1
        shown = np.delete(shown, index, axis=0)
        weights = np.linalg.solve(shown @ covariance @ shown.T, shown @ advances)
        misses.append(advances[index] - signal[index] @ shown.T @ weights)
    return np.split(np.array(misses), 2)


def booster(folder):
    ring, measurement = Ring.load(folder / "model"), Measurement.load(folder / "first")
    read, rng = place_measurement(ring, measurement), np.random.default_rng(0)
    measured = [read.advance_residual(plane, read.residual(nominal_optics(ring))) for plane in range(2)]
    # A perfect ring, whose horizontal BPMs have errors that give the same rms advance.
    noise = [
        [np.diff(rng.normal(0, size / 2**0.5, 16)) for size in (rms(measured[0]), 1e-3)] for _ in range(100)
    ]
    rows = {
        "The model": measured,
        "betatron, a BPM hidden": find_magnet_errors(ring, measurement).estimate.held_out[0],
        "Plain fit, a BPM hidden": plain_fit(ring, read, np.concatenate(measured), True),
        "Plain fit, an advance hidden": plain_fit(ring, read, np.concatenate(measured), False),
        "The same on BPM errors alone": np.hstack(
            [plain_fit(ring, read, np.concatenate(one), False) for one in noise]
        ),
    }
    print("The Booster's rms error of an advance in x and y, in 1e-3 × 2π")
    for title, planes in rows.items():
        print(f"  {title:30}", *(f"{1e3 * rms(one):5.1f}" for one in planes))


if __name__ == "__main__":
    simulated(arguments(__doc__, machines=200).machines)
    booster(Path(os.environ["BETATRON_REFERENCE_DATA"], "optics/psb2026"))
