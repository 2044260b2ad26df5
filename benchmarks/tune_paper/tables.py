"""The page's tables, in Markdown."""

from collections.abc import Iterable
from statistics import mean
from typing import Any

from betatron.results import Result

BASELINES = ("BQ", "WMA15", "WMA30", "GP70")
PAPERS = "ML#1, paper's recipe"


def claims(simulator: Result, fills: Result) -> str:
    simulated, filled = _column(simulator, "rms"), _column(fills, "rms")
    tails, off = _column(simulator, "beyond_3_bins"), _column(fills, "feedback_off")
    fast = _column(fills, "fast")
    steadiest = min(
        (method for method in fast if method in (*BASELINES, "ML#1", "ML#5", "ML-Refined")), key=fast.get
    )
    best_dense = min((f"ML#{number}" for number in range(3)), key=simulated.get)
    best_convolutional = min((f"ML#{number}" for number in range(3, 8)), key=simulated.get)
    best_baseline = min(BASELINES, key=simulated.get)
    rows = [
        (
            "On the simulator the networks beat BQ, WMA and GP (Figure 9)",
            f"ML#1 {simulated['ML#1']:.2f} bins, against {simulated[best_baseline]:.2f} for {best_baseline}. "
            f"By the paper's recipe, {simulated[PAPERS]:.2f}",
            _verdict(
                simulated[PAPERS] < simulated[best_baseline], simulated["ML#1"] < simulated[best_baseline]
            ),
        ),
        (
            "They are practically never 3 bins off (Figure 9)",
            f"ML#1 {tails['ML#1']:.2%}, ML#5 {tails['ML#5']:.2%}, BQ {tails['BQ']:.2%}. "
            f"By the paper's recipe, {tails[PAPERS]:.0%}",
            _verdict(tails[PAPERS] < 1e-3, max(tails["ML#1"], tails["ML#5"]) < 1e-3),
        ),
        (
            "ML#1 is as good as ML#2, and ML#5 is the best convolutional network (Figures 6, 8)",
            f"ML#1 {simulated['ML#1']:.2f}, ML#2 {simulated['ML#2']:.2f}, ML#5 {simulated['ML#5']:.2f}; "
            f"the best are {best_dense} and {best_convolutional} ({simulated[best_convolutional]:.2f})",
            "Yes"
            if best_convolutional == "ML#5" and simulated["ML#1"] < 1.1 * simulated["ML#2"]
            else "Not quite",
        ),
        (
            "Off the simulator ML#1 is only as good as BQ, and ML#5 is worse (Figures 14, 15)",
            f"BQ {filled['BQ']:.2f}, ML#1 {_better_input(filled, 'ML#1'):.2f}, "
            f"ML#5 {_better_input(filled, 'ML#5'):.2f}",
            _verdict(
                _better_input(filled, "ML#5") > filled["BQ"]
                and _better_input(filled, "ML#1") > 0.8 * filled["BQ"]
            ),
        ),
        (
            "ML-Refined improves on ML#1 (Figure 15)",
            f"{filled['ML-Refined']:.2f} against {_better_input(filled, 'ML#1'):.2f}",
            _verdict(filled["ML-Refined"] < _better_input(filled, "ML#1")),
        ),
        (
            "A network overfits to one refiner (section 5.2)",
            f"{', '.join(f'{error:.2f}' for error in _singles(filled))} with one; "
            f"{filled['ML-Refined']:.2f} with 500",
            "Yes" if mean(_singles(filled)) > 1.5 * filled["ML-Refined"] else "Hardly",
        ),
        (
            "ML-Refined is the most stable, and never switches the feedback off (Figure 16)",
            f"Off {off['ML-Refined']:.2%} of the time; the true tune {off['True tune']:.2%}, WMA30 "
            f"{off['WMA30']:.2%}, BQ {off['BQ']:.2%}. The steadiest is {steadiest}",
            "No" if steadiest != "ML-Refined" else "Yes" if not off["ML-Refined"] else "Most stable, yes",
        ),
    ]
    return _table(["The paper", "Here (rms errors in bins; all simulated)", "Holds"], rows)


def targets(simulator: Result, fills: Result) -> str:
    simulated, filled = _column(simulator, "rms"), _column(fills, "rms")
    best = min((method for method in simulated if method.startswith("ML#")), key=simulated.get)
    refined, alike = filled["ML-Refined"], filled["ML-Refined, paper's recipe"]
    ratios = [
        (
            f"{best} / the least-squares fit, on the simulator",
            simulated[best] / simulated["Least squares"],
            1.5,
        ),
        ("ML-Refined / ML#1 as the paper trains it", refined / _better_input(filled, PAPERS), 0.5),
        ("ML-Refined / ML#1, both by the paper's recipe", alike / _better_input(filled, PAPERS), 0.5),
        ("ML-Refined / ML#1, both by the default recipe", refined / _better_input(filled, "ML#1"), 0.5),
        ("500 refiners / one (mean of three seeds)", refined / mean(_singles(filled)), 1),
    ]
    rows = [
        (name, f"{ratio:.2f}", f"{most} or less", _verdict(ratio <= most)) for name, ratio, most in ratios
    ]
    return _table(["Ratio of rms errors", "Measured", "Target", "Met"], rows)


def on_simulator(simulator: Result, networks: dict[tuple[int, str], Result]) -> str:
    rms, tails = _column(simulator, "rms"), _column(simulator, "beyond_3_bins")
    rows = [
        (name, "", f"{rms[name]:.3f}", f"{tails[name]:.2%}", "") for name in (*BASELINES, "Least squares")
    ]
    for number in range(8):
        name, by_paper = (networks[number, recipe].summary["label"] for recipe in ("best", "paper"))
        parameters = networks[number, "best"].summary["parameters"]
        rows.append(
            (name, f"{parameters:,}", f"{rms[name]:.3f}", f"{tails[name]:.2%}", f"{rms[by_paper]:.2f}")
        )
    return _table(
        ["Method", "Parameters", "Rms error [bins]", "Beyond 3 bins", "Rms by the paper's recipe"], rows
    )


def readings(models: dict[str, Result]) -> str:
    rows = [(name, f"{model.summary['scores']['validation_rms']:.2f}") for name, model in models.items()]
    return _table(["ML#1 by the paper's recipe, with", "Rms on its held-out spectra [bins]"], rows)


def on_recordings(result: Result, stability: bool = True) -> str:
    columns = {"Rms error [bins]": ("rms", ".2f"), "Beyond 3 bins": ("beyond_3_bins", ".1%")}
    if stability:
        columns |= {"Fast, rms": ("fast", ".5f"), "Slow, rms": ("slow", ".5f")}
        columns |= {"Feedback off": ("feedback_off", ".2%")}
    columns |= {"Answered": ("answered", ".1%")}
    rows = [
        [
            score["method"],
            *("" if score[key] is None else format(score[key], form) for key, form in columns.values()),
        ]
        for score in result.summary["scores"]
        if stability or score["rms"] is not None
    ]
    return _table(["Method", *columns], rows)


def ensembles(models: list[Result]) -> str:
    rows = []
    for model in models:
        ensemble = model.summary["ensemble"]
        reasons = [dropped["reason"] for dropped in ensemble["dropped"]]
        sizes = (ensemble[key] for key in ("change", "difference_same_start", "difference_other_start"))
        counts = [ensemble["kept"], reasons.count("collapsed"), reasons.count("moved the peak")]
        rows.append(
            [model.summary["label"], *counts, *("" if size is None else f"{size:.2f}" for size in sizes)]
        )
    columns = [
        "Kept",
        "Collapsed",
        "Moved the peak",
        "Change to the input",
        "Apart, same start",
        "Apart, other start",
    ]
    return _table(["Model", *columns], rows)


def _column(result: Result, name: str) -> dict[str, Any]:
    return {score["method"]: score[name] for score in result.summary["scores"]}


def _better_input(errors: dict[str, float], label: str) -> float:
    """A network from the simulator is credited with the better of linear and dB input."""
    return min(errors[label], errors[f"{label}, fed dB"])


def _singles(errors: dict[str, float]) -> list[float]:
    return [error for method, error in errors.items() if method.startswith("1 refiner")]


def _verdict(holds: bool, with_our_recipe: bool = False) -> str:
    return "Yes" if holds else "With Adam" if with_our_recipe else "No"


def _table(columns: list[str], rows: Iterable[Iterable[Any]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
