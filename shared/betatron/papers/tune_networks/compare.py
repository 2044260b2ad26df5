"""Estimators side by side: their errors where the tune is known, and their stability on recordings."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from betatron.errors import InputError
from betatron.files.names import short_names
from betatron.papers.tune_networks import second_order
from betatron.papers.tune_networks.least_squares import fit_true_model
from betatron.papers.tune_networks.options import ComparisonOptions
from betatron.papers.tune_networks.recordings import read_recording
from betatron.papers.tune_networks.truth import read_truth
from betatron.tune.baselines import BQ_MARGIN, baseline_peaks, baseline_tunes
from betatron.tune.frames.spectra import Spectra
from betatron.tune.learning.manifests import ComparisonSummary, MethodScore
from betatron.tune.learning.model import TuneModel
from betatron.tune.learning.windows import BIN_WIDTH
from betatron.tune.options import BASELINES
from betatron.tune.stability import LHC_WINDOW_WIDTH, Stability, switched_off

LEAST_SQUARES, TRUTH = "Least squares", "True tune"


@dataclass(frozen=True)
class Comparison:
    """Each dictionary has an entry a method, with a row a spectrum.

    Attributes:
        errors: in bins; empty if the true tune isn't known.
        stability: Equation 7's fast and slow measures; empty for the simulator, which has no time.
        shown: the first recording, and each method's tunes on it.
    """

    summary: ComparisonSummary
    errors: dict[str, np.ndarray]
    stability: dict[str, np.ndarray] = field(default_factory=dict)
    shown: tuple[Spectra, dict[str, np.ndarray]] | None = None


@threadpool_limits.wrap(1, "blas")  # Threads only wait for each other over products this small.
def compare_on_simulator(models: Sequence[TuneModel], options: ComparisonOptions) -> Comparison:
    """On fresh spectra from Equation 1. The tunes keep off the window's ends, which BQ never searches."""
    for model in models:
        if model.manifest.scale != "linear":
            raise InputError(
                f"{model.name} was trained on spectra in dB, and the paper's simulator is linear: "
                "give a recording to compare it on"
            )
    simulated = second_order.simulate(options.samples, np.random.default_rng(options.seed), edge=BQ_MARGIN)
    peaks = {method.upper(): np.empty(options.samples) for method in BASELINES}
    for first_bin, rows in simulated.blocks():
        levels, usable = simulated.levels[rows], second_order.outside_notches(first_bin)
        for method in BASELINES:
            peaks[method.upper()][rows] = baseline_peaks(
                method, levels, "linear", usable, second_order.BIN_HERTZ
            )
    peaks |= {label: model.peaks(simulated.levels) for label, model in _by_label(models).items()}
    peaks[LEAST_SQUARES] = fit_true_model(simulated)
    errors = {method: found - simulated.peaks for method, found in peaks.items()}
    scores = [_score(method, found, errors[method], None) for method, found in peaks.items()]
    summary = ComparisonSummary(
        data="the paper's simulator", spectra=options.samples, stability_unit=None, scores=scores
    )
    return Comparison(summary, errors)


def compare_on_recordings(
    models: Sequence[TuneModel],
    recordings: Sequence[Path],
    truths: Sequence[Path],
    options: ComparisonOptions,
) -> Comparison:
    """`truths` is empty, or has a table of the true tune for each recording."""
    unit = LHC_WINDOW_WIDTH if options.stability_unit == "window" else 1.0
    found, measured, shown = [], [], None
    for number, path in enumerate(recordings):
        spectra = read_recording(path, options)
        inside = spectra.within(options.window)
        tunes = {method.upper(): baseline_tunes(method, inside) for method in BASELINES}
        tunes |= {label: model.tunes(spectra, options.window) for label, model in _by_label(models).items()}
        if truths:
            tunes[TRUTH] = read_truth(truths[number], spectra.times)
        period = float(np.median(np.diff(spectra.times))) if len(spectra.times) > 1 else 1.0
        found.append(tunes)
        measured.append({method: Stability(period, unit).update(tunes[method]) for method in tunes})
        shown = shown or (inside, tunes)
    tunes, stability = (
        {m: np.concatenate([one[m] for one in each]) for m in found[0]} for each in (found, measured)
    )
    errors = {m: (tunes[m] - tunes[TRUTH]) / BIN_WIDTH for m in tunes if truths and m != TRUTH}
    summary = ComparisonSummary(
        data=short_names(recordings),
        spectra=len(tunes["BQ"]),
        stability_unit=options.stability_unit,
        scores=[_score(method, tunes[method], errors.get(method), stability[method]) for method in tunes],
    )
    return Comparison(summary, errors, stability, shown)


def _by_label(models: Sequence[TuneModel]) -> dict[str, TuneModel]:
    """A label that is taken gets a number."""
    taken, labelled = {LEAST_SQUARES, TRUTH, *map(str.upper, BASELINES)}, {}
    for model in models:
        label, number = model.name, 1
        while label in taken:
            label = f"{model.name} ({(number := number + 1)})"
        taken.add(label)
        labelled[label] = model
    return labelled


def _score(
    method: str, tunes: np.ndarray, errors: np.ndarray | None, measures: np.ndarray | None
) -> MethodScore:
    score = MethodScore(method=method, answered=float(np.isfinite(tunes).mean()))
    if errors is not None and len(known := errors[np.isfinite(errors)]):
        score.rms, score.bias = float(np.sqrt(np.mean(known**2))), float(known.mean())
        score.beyond_3_bins = float(np.mean(np.abs(known) > 3))
    if measures is not None and score.answered:
        score.fast, score.slow = np.sqrt(np.mean(measures**2, axis=0)).tolist()
        score.feedback_off = float(switched_off(measures).mean())
    return score
