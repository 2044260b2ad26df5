"""The paper's figures, for a comparison."""

import numpy as np
import pandas as pd
from scipy import ndimage

from betatron.papers.tune_networks.compare import TRUTH, Comparison
from betatron.papers.tune_networks.options import ComparisonOptions
from betatron.reports import Figure, Report, Table, Trace, band, heatmap, line
from betatron.tune.baselines import NOTCH_WIDTH
from betatron.tune.frames.spectra import Spectra
from betatron.tune.stability import THRESHOLD

MOVING_FRAMES = 25
MAX_POINTS = 2000
COLUMNS = {
    "method": "Method",
    "answered": "Answered",
    "rms": "Rms error [bins]",
    "bias": "Bias [bins]",
    "beyond_3_bins": "Beyond 3 bins",
    "fast": "Fast measure, rms",
    "slow": "Slow measure, rms",
    "feedback_off": "Feedback off",
}


def comparison_report(comparison: Comparison, options: ComparisonOptions) -> Report:
    summary = comparison.summary
    scores = [score.model_dump() for score in summary.scores]
    names = [name for name in COLUMNS if any(score[name] is not None for score in scores)]
    rows = [[score[name] for name in names] for score in scores]
    caption = "A bin is 1/2048 in tune. Answered, beyond 3 bins and feedback off are shares of the spectra."
    sections: list[Figure | Table] = [Table("Scores", [COLUMNS[name] for name in names], rows, caption)]
    facts = {"Data": summary.data, "Spectra": f"{summary.spectra:,}"}
    if comparison.errors:
        sections += _error_densities(comparison.errors)
    if comparison.shown:
        unit = "share of a 100-bin window" if summary.stability_unit == "window" else "tune"
        facts["Window"] = "{:g} to {:g}".format(*options.window)
        if options.channel:
            facts["Channel"] = options.channel
        facts["Unit of Equation 7"] = unit
        sections += _spectrograms(*comparison.shown) + _stabilities(comparison.stability, unit)
    return Report(f"Tune estimators compared on {summary.data}", facts, sections)


def _error_densities(errors: dict[str, np.ndarray]) -> list[Figure]:
    edges = np.linspace(-8, 8, 81)
    traces = [_density(method, values, edges) for method, values in errors.items()]
    return [
        Figure("Errors", "Error [bins]", "Density", traces, {"yaxis": {"type": axis}}, caption, tab)
        for axis, tab, caption in (
            ("linear", "Linear", "The paper's Figures 3, 6 and 8."),
            ("log", "Logarithmic", "The paper's Figure 9."),
        )
    ]


def _spectrograms(spectra: Spectra, tunes: dict[str, np.ndarray]) -> list[Figure]:
    image = heatmap(spectra.times, spectra.tunes, _without_comb(spectra))
    shown = slice(None, None, -(-len(spectra.times) // MAX_POINTS))
    times = spectra.times[shown]
    truth = [line(TRUTH, times, tunes[TRUTH][shown], line={"color": "#ffe14d"})] if TRUTH in tunes else []
    layout = {"yaxis": {"range": [float(spectra.tunes[0]), float(spectra.tunes[-1])]}}
    caption = (
        f"The paper's Figures 14 and 15: the mean and 3σ over {MOVING_FRAMES} frames. Harmonics are hidden."
    )
    figures = []
    for method in (method for method in tunes if method != TRUTH):
        moving = pd.Series(tunes[method]).rolling(MOVING_FRAMES, center=True, min_periods=2)
        mean, sigma = moving.mean().to_numpy()[shown], moving.std().to_numpy()[shown]
        traces = [image, band(method, times, mean, 3 * sigma), line(method, times, mean), *truth]
        figures.append(Figure("Spectrogram", "Time [s]", "Tune", traces, layout, caption, method))
    return figures


def _without_comb(spectra: Spectra) -> np.ndarray:
    """Power, smoothed in time and frequency over the bins outside the notches."""
    weight = np.isfinite(spectra.power) & (spectra.distance_to_comb() > NOTCH_WIDTH / 2)
    total, weight = (
        ndimage.gaussian_filter(part.astype(np.float32), (2, 1.5))
        for part in (np.where(weight, spectra.power, 0), weight)
    )
    return np.divide(total, weight, out=np.full_like(total, np.nan), where=weight > 0)


def _stabilities(stability: dict[str, np.ndarray], unit: str) -> list[Figure]:
    reach = max(np.quantile(np.abs(measures), 0.999) for measures in stability.values())
    edges = np.linspace(-1, 1, 82) * max(reach, THRESHOLD * 1.2 * (unit != "tune"), 1e-9)
    dashed = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": {"dash": "dash", "width": 1}}
    layout = {
        "yaxis": {"type": "log"},
        "xaxis": {"range": [edges[0], edges[-1]]},
        "shapes": [dashed | {"x0": limit, "x1": limit} for limit in (-THRESHOLD, THRESHOLD)],
    }
    return [
        Figure(
            "Stability",
            f"Equation 7 [{unit}]",
            "Density",
            [_density(method, measures[:, column], edges) for method, measures in stability.items()],
            layout,
            f"The paper's Figure 16. The feedback switches off beyond ±{THRESHOLD}.",
            tab,
        )
        for column, tab in enumerate(("Fast, 2 s", "Slow, 10 s"))
    ]


def _density(name: str, values: np.ndarray, edges: np.ndarray) -> Trace:
    """Over all the values, so that one with tails beyond the edges stands lower."""
    counts = np.histogram(values, edges)[0]
    return line(
        name, (edges[1:] + edges[:-1]) / 2, counts / np.diff(edges) / max(np.isfinite(values).sum(), 1)
    )
