"""The page's figures: pictures of the jobs' own reports."""

import tempfile
from dataclasses import replace
from pathlib import Path

from betatron.reports import Figure, Report
from betatron.results import Result
from tests.support.browser import chromium

BASELINES = ["BQ", "WMA15", "WMA30", "GP70"]
TWO_COLUMNS = "main {display: grid !important; grid-template-columns: repeat(2, minmax(0, 1fr)) !important}"


def draw(simulator: Result, ml1: Result, refined: Result, fills: Result, folder: Path) -> None:
    on_simulator, on_fills = simulator.report, fills.report
    stable = ["BQ", "WMA15", "GP70", "ML#1", "ML#5", "ML-Refined"]
    pictures = {
        "errors": [
            _pick(on_simulator, "Errors", "Linear", BASELINES, "Figure 3: the baselines"),
            _pick(
                on_simulator,
                "Errors",
                "Linear",
                ["ML#0", "ML#1", "ML#2", "ML#1, paper's recipe"],
                "Figure 6: dense",
            ),
            _pick(
                on_simulator, "Errors", "Linear", [f"ML#{n}" for n in range(3, 8)], "Figure 8: convolutional"
            ),
            _pick(on_simulator, "Errors", "Logarithmic", [*BASELINES, "ML#1", "ML#5"], "Figure 9: the tails"),
        ],
        "training": [
            _pick(ml1.report, "Loss", "", None, "Figure 10: the loss of ML#1"),
            _pick(refined.report, "Loss", "", None, "The loss of ML-Refined"),
            _pick(refined.report, "Refined spectra", "Spectrum 1", None, "Figure 13: refined spectra"),
            _pick(
                refined.report, "Refined spectra", "From the recordings", None, "Windows of the training fill"
            ),
        ],
        "fill": [_pick(on_fills, "Spectrogram", name, None, f"Figures 14, 15: {name}") for name in stable],
        "stability": [
            _pick(on_fills, "Stability", tab, stable, f"Figure 16: {tab.lower()}")
            for tab in ("Fast, 2 s", "Slow, 10 s")
        ],
    }
    folder.mkdir(exist_ok=True)
    with chromium() as browser, tempfile.TemporaryDirectory() as scratch:
        for name, figures in pictures.items():
            Report("", {}, list(figures)).write(Path(scratch))
            page = browser.new_page(viewport={"width": 1300, "height": 3400})
            page.set_default_timeout(300_000)
            page.goto(Path(scratch, "report.html").as_uri())
            page.add_style_tag(content=TWO_COLUMNS)
            page.wait_for_function(f"document.querySelectorAll('.js-plotly-plot').length == {len(figures)}")
            page.evaluate(
                "Promise.all([...document.querySelectorAll('.js-plotly-plot')].map(Plotly.Plots.resize))"
            )
            page.locator("main").screenshot(path=folder / f"tune-paper-{name}.jpg", quality=80)
            page.close()


def _pick(report: Report, title: str, tab: str, names: list[str] | None, heading: str) -> Figure:
    figure = next(each for each in report.sections if (each.title, each.tab) == (title, tab))
    assert isinstance(figure, Figure)
    traces = [trace for trace in figure.traces if names is None or trace["name"] in names]
    return replace(figure, title=heading, tab="", caption="", traces=traces)
