"""The stand-alone report.html, in Chromium."""

import base64

import numpy as np
import pytest
from playwright.sync_api import expect

from betatron.reports import Figure, Report, Table, line, points

MARKUP = "</script><!--<script><img src=x onerror=\"throw 'ran'\"><a href='//example.invalid'>a</a>"


@pytest.fixture
def report():
    x = np.arange(100.0)
    return Report(
        MARKUP,
        {MARKUP: MARKUP},
        [
            Figure(
                "Top", "Time [s]", MARKUP, [line(MARKUP, x, x), points("b", x, -x, labels=[MARKUP] * 100)]
            ),
            Figure("Bottom", "Time [s]", "y", [line("a", x, x**2)]),
            Table(
                "Rows", ["Name", "Value"], [[MARKUP, 10.0], ["b", 1.23456e-5], ["c", float("nan")], ["d", 9]]
            ),
        ],
        warnings=[MARKUP],
    )


def test_text_stays_text_tables_sort_and_figures_zoom_together(page, report, tmp_path):
    report.write(tmp_path)
    page.goto((tmp_path / "report.html").as_uri())
    for selector in ("h1", ".banner", "dd", "td", ".legendtext"):
        expect(page.locator(selector).first).to_have_text(MARKUP)
    assert page.locator("main img, main a[*|href]").count() == 0

    page.get_by_role("button", name="Value").click()
    expect(page.locator("td.number")).to_have_text(["–", "1.23e−5", "9", "10"])

    top, bottom = page.locator(".plot").all()
    top.scroll_into_view_if_needed()
    expect(bottom.locator(".nsewdrag")).to_be_attached()
    box = top.locator(".nsewdrag").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 4, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 50, steps=3)
    page.mouse.up()
    page.wait_for_function("plot => plot.layout.xaxis.range[1] < 60", arg=bottom.element_handle())
    assert bottom.evaluate("p => p.layout.xaxis.range") == top.evaluate("p => p.layout.xaxis.range")


def test_a_report_that_was_read_back_shows_in_a_notebook(page, report, tmp_path):
    report.write(tmp_path)
    page.set_content(Report.read(tmp_path)._repr_html_())
    expect(page.frame_locator("iframe").locator(".plot").first.locator(".point")).to_have_count(100)


def test_a_saved_picture_is_opaque_and_titled(page, tmp_path):
    Report("Fill 9000", {}, [Figure("Tune", "x", "y", [line("a", [0, 1], [0, 1])], tab="H")]).write(tmp_path)
    page.goto((tmp_path / "report.html").as_uri())
    page.locator(".plot .nsewdrag").hover()
    with page.expect_download() as download:
        page.get_by_label("Save a picture").click()
    assert download.value.suggested_filename.startswith("Fill 9000 Tune")
    opacity, darkest_in_the_corner = page.evaluate(
        """async (png) => {
            const image = await createImageBitmap(await (await fetch(`data:image/png;base64,${png}`)).blob());
            const canvas = new OffscreenCanvas(image.width, image.height).getContext("2d");
            canvas.drawImage(image, 0, 0);
            const least = (width, height, part) => canvas.getImageData(0, 0, width, height).data
                .reduce((low, value, place) => (place % 4 === part ? Math.min(low, value) : low), 255);
            return [least(image.width, image.height, 3), least(200, 80, 0)];
        }""",
        base64.b64encode(download.value.path().read_bytes()).decode(),
    )
    assert (opacity, darkest_in_the_corner < 80) == (255, True)


def test_a_printed_report_has_every_tab_and_row(page, tmp_path):
    x = np.arange(10.0)
    figures = [Figure("Beating", "s", f"Axis{tab}", [line("a", x, x)], tab=tab) for tab in "xy"]
    rows = Table("Magnets", ["Name"], [[f"Q{number}"] for number in range(100)])
    Report("Errors", {}, [rows, *figures]).write(tmp_path)
    page.goto((tmp_path / "report.html").as_uri())
    page.wait_for_function("window.Plotly")
    page.evaluate("""addEventListener("beforeprint", () => {
        const paper = document.querySelector(".paper"), scroll = paper.querySelector(".scroll");
        window.printed = [paper.textContent, paper.querySelectorAll(".js-line").length, scroll.clientHeight];
    })""")
    pages = page.pdf().count(b"/Type /Page\n")
    text, curves, height = page.evaluate("printed")
    assert all(part in text for part in ("Beating, x", "Axisx", "Axisy", "Q99"))
    assert (curves, height > 2000, pages >= 3) == (2, True, True)
    expect(page.locator(".paper")).to_have_count(0)
