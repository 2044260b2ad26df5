"""The stand-alone report.html, in Chromium."""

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
