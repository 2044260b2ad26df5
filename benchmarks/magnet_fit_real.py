"""How well each method predicts real measurements at BPMs that it wasn't shown.

Each of ten folds removes every tenth BPM from the measurement, and runs the method from the start. The
figure is the robust rms, over all folds and both planes, of the error of the phase advance that ends at a
removed BPM, in 1e-3 × 2π. BETATRON_REFERENCE_DATA names the data.

The methods are compared on the same input, the folders' free phases. But under an AC dipole those aren't what
was measured: omc3 and GetLLM derive them from the driven ones, with the nominal model or without coupling. By
default the fit takes the driven phases, so it is also scored on those.
"""

import os
from pathlib import Path

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from benchmarks.magnet_machines import arguments, per_error, trained_ridge
from betatron import BetatronError, find_magnet_errors
from betatron.arrays import robust_rms
from betatron.optics.lattice.loading import load_rings
from betatron.optics.lattice.magnets import Magnets
from betatron.optics.learning.predictor import Predictor
from betatron.optics.linear.twiss import nominal_optics, twiss
from betatron.optics.observations.measurement import Measurement, place_measurement
from tests.support.optics import held_out


def prototype(ring, measurement):
    """A plain fit: independent advances, a Student-t likelihood, a fixed prior and a noise floor of 1e-3."""
    magnets, optics = Magnets.of([ring]), nominal_optics(ring)
    read, precision = place_measurement(ring, measurement), np.linalg.inv(magnets.covariance())
    rows = np.r_[read.arrivals(0), read.arrivals(1)]
    sigma, errors = np.hypot(read.link_error[rows], 1e-3), np.zeros(len(precision))

    def residual(optics):
        return np.concatenate([read.advance_residual(plane, read.residual(optics)) for plane in range(2)])

    def cost(errors, optics, scale):
        return 5 * np.log1p((residual(optics) / scale) ** 2 / 4).sum() + errors @ precision @ errors

    widening = max(1, robust_rms(residual(optics) / sigma))
    for _ in range(40):
        scale, left = sigma * widening, residual(optics)
        weight = np.sqrt(5 / (4 + (left / scale) ** 2)) / scale
        phases = read.response(ring, optics).matrix(per_error(ring))
        jacobian = (phases[rows] - phases[rows - 1]) * weight[:, None]
        gradient = jacobian.T @ (weight * left) - precision @ errors
        step = cho_solve(cho_factor(jacobian.T @ jacobian + precision), gradient)
        if widening == 1 and step @ gradient < 0.5:
            break
        for trial in errors + 0.5 ** np.arange(12)[:, None] * step:
            found = twiss(ring, magnets.strengths(0, ring, trial))
            if found and cost(trial, found, scale) < cost(errors, optics, scale):
                errors, optics = trial, found
                break
        widening = max(1, widening / 2)
    return optics


def fitted(ring, shown, otherwise):
    try:
        return find_magnet_errors([ring], [shown], correct=False).estimate.optics[0]
    except BetatronError as error:
        print(f"A fold was refused, and counts as no fit: {error}")
        return otherwise


def default_scores(ring, measurement):
    """Given the whole folder: the errors of the phases as measured and of the free ones, and its estimate."""
    whole = find_magnet_errors([ring], [measurement], correct=False)
    beam, fits = whole.problem.beams[0], {}  # The fitted optics are at the nodes of this beam's ring.

    def once(shown):
        hidden = frozenset(measurement.bpm_names - shown.bpm_names)
        if hidden not in fits:
            fits[hidden] = fitted(ring, measurement.without(hidden), beam.nominal)
        return fits[hidden]

    scores = [held_out(beam.ring, scored, once) for scored in (beam.measurement, measurement)]
    return 1e3 * np.array([*scores, whole.summary.residual_held_out])


def compare(name, model, folder, work):
    ring, measurement = load_rings(model)[0], Measurement.load(folder)
    ridge = trained_ridge(work / f"ridge {name}", [str(model)], 15_000, "phases")
    methods = [
        lambda _: nominal_optics(ring),
        lambda shown: twiss(ring, Predictor(ridge, [ring], [shown]).predict()[0][1][0]),
        lambda shown: prototype(ring, shown),
        lambda shown: fitted(ring, shown, nominal_optics(ring)),
    ]
    *others, fit = (1e3 * held_out(ring, measurement.free_and_uncoupled(), method) for method in methods)
    scores = *others, fit, *default_scores(ring, measurement)
    verdict = "met" if fit <= np.nanmin(others) else "MISSED"
    print(f"{name:30}", *(f"{one:9.2f}" for one in scores), f"  {verdict}", flush=True)


def main():
    given = arguments(__doc__)
    print(f"{'':30}{'Given and scored on the free phases':>40}{'The fit of the whole folder':>30}")
    titles = "nominal", "ridge", "prototype", "fit", "measured", "free", "it says"
    print(f"{'Target: the fit is the best':30}", *(f"{one:>9}" for one in titles))
    for model in sorted(Path(os.environ["BETATRON_REFERENCE_DATA"], "optics").glob("*/model*")):
        folder = model.with_name(model.name.removeprefix("model").lstrip("_") or "measurement")
        if folder.is_dir():
            compare(f"{model.parent.name} {folder.name}", model, folder, given.work)


if __name__ == "__main__":
    main()
