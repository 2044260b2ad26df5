"""How long a 10,000-frame tune result takes to open in Chromium, with no GPU.

python -m benchmarks.console
"""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from betatron import Client
from betatron.cli.stack import running_stack
from betatron.tune.beam import Beam
from tests.support.browser import chromium

FRAMES, REPEATS = 10_000, 5
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def time_to_plot(page, address):
    """From asking for the page until the spectrogram is painted: wall seconds, and the page's CPU seconds."""
    meter = page.context.new_cdp_session(page)
    meter.send("Performance.enable", {"timeDomain": "threadTicks"})
    start = time.perf_counter()
    page.goto(address, wait_until="commit")
    page.wait_for_function("() => document.querySelector('.plot .scatterlayer .trace')")
    page.evaluate(PAINTED)
    wall = time.perf_counter() - start
    metrics = meter.send("Performance.getMetrics")["metrics"]
    return wall, next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")


def main():
    with (
        tempfile.TemporaryDirectory() as scratch,
        running_stack(Path(scratch, "service"), port=0) as stack,
        chromium() as browser,
    ):
        recording = Path(scratch, "fill.npy")
        np.save(recording, Beam(tune=((0.2, 0.28), (0.8, 0.29))).simulate(1800 * FRAMES + 248, seed=1))
        result = Client(stack.url, stack.key).run("tune", file=recording)
        assert result.summary["frames"] == FRAMES
        cases = {
            "in the console, from the list of jobs": f"{stack.url}/#/jobs/{result.stored_id}",
            "report.html, in a new browser window": (result.folder / "report.html").as_uri(),
        }
        print(f"A simulated {FRAMES:,}-frame result; median of {REPEATS}; target: about 1 s")
        for name, address in cases.items():
            times = []
            for _ in range(REPEATS):
                page = browser.new_page(viewport={"width": 1366, "height": 768})
                if address.startswith("http"):
                    page.goto(f"{stack.url}/#key={stack.key}")
                    # The console fetches plotly.js a second after its first page.
                    page.wait_for_function("() => Boolean(window.Plotly)")
                times.append(time_to_plot(page, address))
                page.close()
            wall, cpu = map(statistics.median, zip(*times, strict=True))
            print(f"  {name:40} {wall:5.2f} s  ({cpu:.2f} s of the page's CPU time)")


if __name__ == "__main__":
    main()
