"""From a form to a result, in Chromium, on the whole stack."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

from betatron.examples import BAD_MAGNET, REVERSED_BPM
from betatron.jobs.kinds import all_kinds
from tests.support.console import drop, job_shown, pick, run, traces

MARKUP = "<img src=x onerror=\"throw 'ran'\"><a href=//example.invalid>"


@pytest.fixture(scope="module")
def ramps(client, example, fill):
    params = {"file": example / "ramp.npy", "window": (0.26, 0.31), "labels": {"fill": fill}}
    jobs = [
        client.submit("tune", f"{method} {MARKUP}", method=method, **params) for method in ("tracker", "bq")
    ]
    return [client.wait(job.id) for job in jobs]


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

    page.get_by_role("link", name="Rerun with changes").click()
    drop(page, "file", example / "ramp.npy")
    expect(page.locator("[data-name=file] .chosen li")).to_have_count(1)
    expect(page.get_by_label("Labels and tags")).to_have_value("md")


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


def test_the_history_shows_the_rolls_of_a_measurement_with_coupling(page, visit, client, example):
    job = client.wait(client.submit("magnets", model="collider", measurement=example / "kicks_b1").id)
    (row,) = client.magnet_history(source=job.id, magnet=BAD_MAGNET).itertuples()
    visit(f"history/magnets?magnet={BAD_MAGNET}&source={job.id}")
    assert traces(page, 1)[0]["y"] == [pytest.approx(1e3 * row.roll)]
    expect(page.locator("th", has_text="Roll [mrad]")).to_be_visible()


def test_folders_upload_whole_and_keep_their_order(page, visit, client, example):
    visit("new/magnets")
    pick(page, "model", "collider")
    page.locator("[data-name=measurement] input[webkitdirectory]").set_input_files(example / "b2")
    drop(page, "measurement", example / "b1")
    run(page)
    job = job_shown(page, client)
    names = {upload.id: upload.name for upload in job.inputs}
    assert [names[upload] for upload in job.params["measurement"]] == ["b2", "b1"]


def test_jobs_are_searched_and_compared_and_their_names_stay_text(page, visit, ramps, fill):
    page.get_by_label("Search").fill(f"fill={fill} tune > 0.27")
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
    assert [curve["name"][:6] for curve in curves[1::2]] == ["A: tra", "B: bq "]
    a, b = (curve["colour"] for curve in curves[1::2])
    assert a != b
    assert [curve["colour"] for curve in traces(page, 2)] == [a, a, b, b]
    assert page.locator("main img").count() == 0


def test_a_comparison_goes_by_contents_matches_channels_and_says_what_it_leaves_out(
    page, visit, client, example, tmp_path
):
    turns = np.load(example / "ramp.npy")[:100_000]
    wild = turns.copy()
    wild[50_000:52_000] += 50 * turns.std() * np.sin(2 * np.pi * 0.3075 * np.arange(2000))
    options = {"window": (0.26, 0.31), "method": "wma15"}
    jobs = []
    for year, channels in ((2017, {"V": turns, "H": turns}), (2018, {"H": wild})):
        (tmp_path / str(year)).mkdir()
        np.savez(file := tmp_path / str(year) / "fill.npz", **channels)
        jobs.append(client.submit("tune", file=file, channel=list(channels), **options))
    shutil.copy(file, copy := tmp_path / "copy.npz")
    jobs.append(client.submit("tune", file=copy, channel=["H"], **options))
    jobs.append(client.submit("channels", file=copy))
    first, second, same, listing = (client.wait(job.id).id for job in jobs)
    differing = page.locator(".card", has_text="Parameters that differ")

    visit(f"compare?a={first}&b={second}")
    expect(differing.locator("tr", has_text="file").locator("code")).to_have_count(2)
    expect(page.locator(".card", has_text="Not plotted")).to_contain_text("only job A has V")
    expect(page.locator("tr", has_text="Last tune (H)")).not_to_contain_text("–")
    assert np.nanmax(np.array(traces(page)[-1]["y"], float)) > 0.3
    assert 0.28 < page.locator(".plot").first.evaluate("p => p._fullLayout.yaxis.range[1]") < 0.3
    visit(f"compare?a={second}&b={same}")
    expect(differing).to_contain_text("the same contents")
    visit(f"compare?a={second}&b={listing}")
    expect(page.locator(".card", has_text="No plot")).to_contain_text("B: Channels copy.npz has no report")


def test_the_tune_history_spans_the_ramp_with_a_curve_for_each_method(page, visit, ramps, fill):
    visit(f"history/tunes?q=fill%3D{fill}")
    curves = {curve["name"]: np.array(curve["y"], float) for curve in traces(page)[1::2]}
    assert curves.keys() == {"tracker", "bq"}
    assert np.nanpercentile(curves["tracker"], [5, 95]) == pytest.approx([0.28, 0.29], abs=2e-3)
    expect(page.locator("tbody a")).to_have_count(2)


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
