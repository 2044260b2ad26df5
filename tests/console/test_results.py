"""From a form to a result, in Chromium, on the whole stack."""

import re
import uuid

import numpy as np
import pytest
from playwright.sync_api import expect

from betatron.examples import BAD_MAGNET, REVERSED_BPM
from betatron.jobs.kinds import all_kinds

MARKUP = "<img src=x onerror=\"throw 'ran'\"><a href=//example.invalid>"


@pytest.fixture
def visit(page, stack):
    page.goto(f"{stack.url}/#key={stack.key}")
    expect(page.locator("h1")).to_have_text("Jobs")
    return lambda address: page.goto(f"{stack.url}/#/{address}")


@pytest.fixture(scope="module")
def fill():
    """A label that tells this module's jobs from the others on the shared stack."""
    return uuid.uuid4().hex[:8]


@pytest.fixture(scope="module")
def ramps(client, example, fill):
    params = {"file": example / "ramp.npy", "window": (0.26, 0.31), "labels": {"fill": fill}}
    jobs = [
        client.submit("tune", f"{method} {MARKUP}", method=method, **params) for method in ("tracker", "bq")
    ]
    return [client.wait(job.id) for job in jobs]


def traces(page, index=0):
    """What a plot shows, once it is drawn."""
    plot = page.locator(".plot").nth(index)
    plot.scroll_into_view_if_needed()
    expect(plot.locator(".scatterlayer .trace").first).to_be_attached()
    return plot.evaluate(
        "p => p._fullData.map(t => ({name: t.name, type: t.type, y: Array.from(t.y ?? [])}))"
    )


def job_shown(page, client):
    page.wait_for_url(re.compile("#/jobs/"))
    expect(page.locator(".heading .badge")).to_have_text("succeeded")
    return client.job(page.url.rpartition("/")[2])


def drop(page, field, path):
    """Drag a file or a folder from the desktop onto a field, and wait until it is listed there."""
    box = page.locator(f"[data-name={field}] .drop").bounding_box()
    dragged = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
    devtools = page.context.new_cdp_session(page)
    for event in ("dragEnter", "dragOver", "drop"):
        devtools.send(
            "Input.dispatchDragEvent", {"type": event, "x": box["x"] + 9, "y": box["y"] + 9, "data": dragged}
        )
    expect(page.locator(f"[data-name={field}] .chosen")).to_contain_text(path.name)


def run(page):
    page.get_by_role("button", name="Run", exact=True).click()


def test_a_dropped_file_offers_its_channels_and_errors_show_beside_their_fields(page, visit, client, example):
    visit("new/tune")
    run(page)
    expect(page.locator("[data-name=file] .error").first).to_have_text("This is needed.")

    drop(page, "file", example / "planes.h5")
    page.locator("select#field-channel").select_option("vertical")
    low, high = page.locator("[data-name=window] input").all()
    low.fill("0,35")
    high.fill("0.29")
    run(page)
    expect(page.locator("[data-name=window] .error")).to_contain_text("low < high")

    low.fill("0,29")
    high.fill("0.35")
    page.get_by_label("Labels and tags").fill("beam = 2, md")
    run(page)
    job = job_shown(page, client)
    assert (job.params["channel"], job.params["window"]) == (["vertical"], [0.29, 0.35])
    assert (job.labels["beam"], job.tags) == ("2", ["md"])
    shown = traces(page)
    assert shown[0]["type"] == "heatmap"
    assert any(
        np.nanmedian(np.array(trace["y"], float)) == pytest.approx(0.32, abs=1e-3) for trace in shown[1:]
    )

    with page.expect_download() as download:
        page.get_by_role("button", name="tune.csv").click()
    result = client.download(job.id)
    assert download.value.path().read_bytes() == (result.folder / "tune.csv").read_bytes()

    page.get_by_role("link", name="Rerun with changes").click()
    expect(page.locator("select#field-channel")).to_have_value("vertical")
    expect(page.get_by_label("Labels and tags")).to_have_value("beam=2, md")
    page.get_by_label("Method").select_option("wma15")
    run(page)
    assert job_shown(page, client).params == job.params | {"method": "wma15"}


def test_one_click_finds_the_hidden_faults_and_they_enter_the_history(page, visit, client):
    visit("new/magnets")
    page.get_by_role("button", name="Run the example").click()
    job = job_shown(page, client)
    expect(page.locator(".report")).to_contain_text(BAD_MAGNET)
    expect(page.locator(".report")).to_contain_text(REVERSED_BPM)
    first = traces(page)
    page.get_by_role("tab", name="Beam 2 y").first.click()
    assert traces(page) != first

    page.get_by_role("tab", name="Inputs").click()
    page.locator(".tree").get_by_role("link", name="example").click()
    expect(page.locator(f"a[href$='{job.id}']")).to_be_visible()

    visit(f"history/magnets?magnet={BAD_MAGNET.lower()}&source={job.id}")
    assert traces(page)[0]["y"] == [pytest.approx(200, abs=50)]


def test_folders_upload_whole_and_keep_their_order(page, visit, client, example):
    visit("new/magnets")
    page.locator("[data-name=model] select").select_option("collider")
    page.locator("[data-name=measurement] input[webkitdirectory]").set_input_files(example / "b2")
    drop(page, "measurement", example / "b1")
    run(page)
    job = job_shown(page, client)
    names = {upload.id: upload.name for upload in job.inputs}
    assert [names[upload] for upload in job.params["measurement"]] == ["b2", "b1"]


def test_jobs_are_searched_and_compared_and_their_names_stay_text(page, visit, ramps, fill):
    page.get_by_label("Search").fill(f"fill={fill} median_tune > 0.27")
    expect(page.locator("tbody tr")).to_have_count(2)
    for job in ramps:
        page.get_by_label(f"Compare {job.name}").check()
    page.get_by_label("Search").fill(f"fill={fill} bq")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".card", has_text="Parameters that differ").locator("td")).to_contain_text(
        ["method", "tracker", "bq"]
    )
    spectrogram, *curves = traces(page)
    assert spectrogram["type"] == "heatmap"
    assert {curve["name"][:2] for curve in curves} == {"A:", "B:"}
    assert page.locator("main img").count() == 0


def test_the_tune_history_spans_the_ramp(page, visit, ramps, fill):
    visit(f"history/tunes?labels=fill%3D{fill}")
    tunes = np.array(traces(page)[-1]["y"], float)
    assert np.nanpercentile(tunes, [5, 95]) == pytest.approx([0.28, 0.29], abs=2e-3)
    expect(page.locator("tbody a")).to_have_count(2)


def test_the_live_view_follows_a_stream(page, visit, client, example):
    frames = np.lib.stride_tricks.sliding_window_view(np.load(example / "ramp.npy"), 2048)[::1800]
    with client.open_stream("ramp", window=(0.26, 0.31)) as stream:
        visit("live")
        page.locator(f"a[href$='{stream.id}']").click()
        for batch in (frames[:10], frames[10:20]):
            answer = [stream.send(frame) for frame in batch][-1]
            expect(page.locator(".facts dd").first).to_have_text(f"{answer.tune:.5f}")
    expect(page.locator(".heading .badge")).to_have_text("closed")
    table = stream.table()
    assert table["frame"].tolist() == list(range(20))
    np.testing.assert_array_equal(np.array(traces(page)[-1]["y"], float), table["tune"].astype(float))


def test_every_form_opens_and_no_page_overflows_a_phone(page, visit, ramps):
    page.set_viewport_size({"width": 375, "height": 700})
    pages = ["new", "jobs", "live", "history", "library/uploads", "workers", f"jobs/{ramps[0].id}"]
    for address in [*pages, *(f"new/{name}" for name in all_kinds())]:
        page.evaluate("document.querySelector('.page').replaceChildren()")
        visit(address)
        expect(page.locator("h1")).to_be_visible()
        expect(page.locator(".page .card, .page .empty").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, address


def test_the_api_page_is_served_locally_and_lists_the_routes(page, stack):
    page.goto(f"{stack.url}/docs")
    page.locator(".opblock-post [data-path='/api/v1/jobs']").click()
    expect(page.locator(".examples-select option")).to_have_count(len(all_kinds()))
    assert page.locator(".errors-wrapper").count() == 0
