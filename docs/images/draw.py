"""Draws the README's two pictures from its own commands: an input above, and the report's figure below.

python -m docs.images.draw
"""

import subprocess
import sys
import tempfile
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np
import turn_by_turn

from betatron.reports import Figure, Report, line, points
from tests.support.browser import chromium
from tests.support.manual import blocks_of

HERE = Path(__file__).parent
BPM, FRAME_TURNS = "BPM.12R1.B2", 2048
STYLE = b'.plot { min-height: 0 !important } body { font-family: "Liberation Sans", sans-serif !important }'


def raw_kick():
    turns = turn_by_turn.read_tbt("example/kicks_b2/kick1.sdds").matrices[0].Y.loc[BPM].to_numpy()
    trace = points(BPM, np.arange(len(turns)), turns, marker={"size": 3})
    return Figure("In: raw kicks. One BPM, while the AC dipole drives", "Turn", "y [mm]", [trace])


def one_spectrum():
    frame = np.load("example/ramp.npy")[:FRAME_TURNS]
    tunes, power = np.fft.rfftfreq(FRAME_TURNS), np.abs(np.fft.rfft(frame * np.hanning(FRAME_TURNS))) ** 2
    shown = (tunes > 0.255) & (tunes < 0.315)
    trace = line("spectrum", tunes[shown], 10 * np.log10(power[shown]))
    return Figure("In: a recording. The spectrum of its first frame", "Tune", "Power [dB]", [trace])


def draw(browser, name, given, found, title):
    above = replace(given, layout={"height": 170, "margin": {"l": 70, "r": 10, "t": 10, "b": 45}})
    below = replace(found, title=title, tab="", caption="", layout=found.layout | {"height": 310})
    Report("", {}, [above, below]).write(Path())
    Path("report.html").write_bytes(
        Path("report.html").read_bytes().replace(b"</style>", STYLE + b"</style>", 1)
    )
    page = browser.new_page(viewport={"width": 700, "height": 900}, device_scale_factor=1.5)
    page.goto(Path("report.html").absolute().as_uri())
    page.locator(".plot").nth(1).locator(".scatterlayer .trace").first.wait_for(state="attached")
    page.locator("main").screenshot(path=HERE / name)


def main():
    (commands,) = (block.code for block in blocks_of(HERE.parents[1] / "README.md") if not block.skipped)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch), chromium() as browser:
        betatron = f'betatron() {{ "{sys.executable}" -m betatron.cli.main "$@"; }}\n'
        subprocess.run(["bash", "-ec", betatron + commands], check=True, stdout=subprocess.DEVNULL)
        figures = {
            (figure.title, figure.tab): figure
            for folder in ("errors", "tune")
            for figure in Report.read(Path(folder)).sections
        }
        beating, spectrogram = figures["β-beating", "Beam 2 y"], figures["Spectrogram", ""]
        draw(
            browser, "magnets.png", raw_kick(), beating, "Out: the β-beating, and what the correction leaves"
        )
        draw(
            browser, "tune.png", one_spectrum(), spectrogram, "Out: the tune of every frame, over the spectra"
        )


if __name__ == "__main__":
    main()
