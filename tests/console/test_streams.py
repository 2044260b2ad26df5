"""The live view and the history of streams, in Chromium, on the whole stack."""

import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.support.console import traces

WINDOW = (0.26, 0.31)


@pytest.fixture(scope="module")
def frames(example):
    return np.lib.stride_tricks.sliding_window_view(np.load(example / "ramp.npy"), 2048)[::1800]


def fact(page, name):
    return page.locator(".facts > div", has=page.get_by_text(name, exact=True)).locator("dd")


def keep_sending(page, stream, frames, name, wanted):
    """A stream is live for only seconds after a frame, which a loaded machine may miss."""
    for frame in frames:
        answer = stream.send(frame)
        page.wait_for_timeout(700)
        if fact(page, name).inner_text() == wanted(answer):
            return
    pytest.fail(f"the page never showed the stream's {name}")


def test_the_live_view_follows_a_stream_and_looks_live_only_while_it_is(page, visit, client, frames):
    page.clock.install()
    with client.open_stream("ramp", window=WINDOW) as stream:
        visit("live")
        row = page.locator("tr", has=page.locator(f"a[href$='{stream.id}']"))
        expect(row.locator(".badge")).to_have_text("no data")
        row.get_by_role("link").click()
        noise = np.random.default_rng(0).normal(size=(20, 2048))
        keep_sending(page, stream, noise, "Tune", lambda _: "No peak")
        expect(fact(page, "Stability")).to_have_text("–")
        for frame in frames[:10]:
            stream.send(frame)
        keep_sending(page, stream, frames[10:40], "Tune", lambda answer: f"{answer.tune or 0:.5f}")

        held = []
        page.route("**/api/v1/**", lambda route: held.append(route))
        expect(page.locator("#offline")).to_be_visible()
        expect(page.locator(".heading .badge")).to_have_text("no data")
        expect(page.locator(".facts dd")).to_have_text(["No data", "–", "–", "–", re.compile(r"\d+ s ago")])
        page.clock.fast_forward("02:00")
        expect(fact(page, "Last frame")).to_have_text(re.compile(r"\d min ago"))
        page.unroute_all(behavior="ignoreErrors")
        keep_sending(page, stream, frames[40:140], "Tune", lambda answer: f"{answer.tune or 0:.5f}")
    expect(page.locator(".heading .badge")).to_have_text("closed")
    expect(fact(page, "Tune")).to_have_text("No data")
    tunes = stream.table()["tune"].astype(float)
    np.testing.assert_array_equal(np.array(traces(page)[-1]["y"], float)[-10:], tunes[-10:])


def test_the_history_breaks_at_gaps_says_that_it_averages_and_exports_every_frame(page, visit, client, stack):
    start, count = pd.Timestamp("2026-05-01 12:00Z").timestamp(), 2304
    times = start + 0.16 * np.arange(count) + 600 * (np.arange(count) >= 1024)
    frame = np.sin(2 * np.pi * 0.28 * np.arange(512)) + np.random.default_rng(0).normal(0, 0.3, (count, 512))
    with client.open_stream("long", window=WINDOW) as stream:
        for first in range(0, count, 256):
            body = {
                "frames": frame[first : first + 256].round(2).tolist(),
                "times": times[first : first + 256].tolist(),
            }
            headers = {"Authorization": f"Bearer {stack.key}"}
            assert page.request.post(
                f"{stack.url}/api/v1/streams/{stream.id}/frames", data=body, headers=headers
            ).ok
    tunes = stream.table()["tune"].dropna()
    assert len(tunes) > 2000

    visit(f"history/tunes?source={stream.id}")
    assert sum(tune is None for tune in traces(page)[-1]["y"][:-1]) == 1
    expect(page.locator(".caption")).to_contain_text(f"The downloads have all {len(tunes):,}")
    expect(page.locator("td").last).to_have_text(f"{tunes.iloc[-1]:.5f}")
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").click()
    np.testing.assert_allclose(pd.read_csv(download.value.path())["tune"], tunes)

    page.get_by_label("From").fill("2026-05-01 14:10")
    page.get_by_label("From").press("Enter")
    expect(page.locator(".caption")).to_have_count(0)
    assert "since=2026-05-01T12%3A10%3A00.000Z" in page.url
