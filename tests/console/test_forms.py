"""Filling in and sending a job's form, in Chromium, on the whole stack."""

import shutil

import pytest
from playwright.sync_api import expect

from betatron.examples import CHANGED_MAGNET
from tests.support.console import drop, job_shown, pick, run, submitted


@pytest.fixture(scope="module")
def fills(client, fill):
    return client.wait(client.submit("simulate.beam", f"fills {fill}", fills=2, frames=20).id)


def test_a_rerun_on_other_data_drops_the_name_labels_and_time(page, visit, client, example, fills, fill):
    visit("new/channels")
    drop(page, "file", example / "ramp.npy")
    page.get_by_label("Name", exact=True).fill("monday")
    page.get_by_label("Labels and tags").fill('fill=9000 beam=1 md, note=after the ramp, "a=b", long tag')
    page.get_by_label("Measured at").fill("2026-02-30")
    run(page)
    expect(page.locator("[data-name=measured_at] .error")).to_contain_text("isn't a time")
    page.get_by_label("Measured at").fill("2026-05-01")
    run(page)
    job = job_shown(page, client)
    labels, tags = {"fill": "9000", "beam": "1", "note": "after the ramp"}, {"md", "a=b", "long tag"}
    assert (job.labels, set(job.tags), job.measured_at.isoformat()) == (
        labels,
        tags,
        "2026-04-30T22:00:00+00:00",
    )

    page.get_by_role("link", name="Rerun with changes").click()
    same = submitted(page)
    assert (same["name"], same["labels"], same["measured_at"][:16]) == ("monday", labels, "2026-04-30T22:00")
    pick(page, "file", f"{fill} fill1")
    expect(page.get_by_text("This is other data")).to_be_visible()
    other = submitted(page)
    assert set(other.pop("tags")) == tags
    assert other == {"kind": "channels", "params": {"file": f"{fills.id}/fill1.npy"}, "labels": {}}


@pytest.mark.parametrize("kind", ["train.network", "evaluate.tune"])
def test_channels_are_those_of_the_recording(page, visit, example, kind):
    visit(f"new/{kind}")
    page.get_by_text("More options").click()
    drop(page, "dataset" if kind == "train.network" else "model", example / "ramp_truth.csv")
    drop(page, "recording", example / "planes.h5")
    expect(page.locator("select#field-channel option")).to_contain_text(["horizontal", "vertical"])
    expect(page.locator("[data-name=channel] .error:visible")).to_have_count(0)


def test_a_replaced_model_keeps_its_beam_and_loose_files_are_one_measurement(page, visit, example, tmp_path):
    visit("new/magnets")
    for name in ("old", "second", "new"):
        (tmp_path / f"{name}.tfs").write_text(name)
    drop(page, "model", tmp_path / "old.tfs", tmp_path / "second.tfs")
    drop(page, "measurement", *sorted((example / "b1").iterdir()))
    drop(page, "measurement", example / "b2")
    page.get_by_label("Remove old.tfs").click()
    run(page)
    expect(page.locator("[data-name=model] > .error")).to_contain_text("Place 1 is empty")
    drop(page, "model", tmp_path / "new.tfs")
    expect(page.locator(".pairs tbody tr")).to_contain_text([" morenew.tfs", "b2second.tfs"])
    before = submitted(page)["params"]
    page.get_by_label("Move second.tfs forward").click()
    expect(page.locator(".pairs tbody tr")).to_contain_text([" moresecond.tfs", "b2new.tfs"])
    assert submitted(page)["params"] == before | {"model": before["model"][::-1]}


def test_a_folders_loose_files_are_fitted_like_the_folder(page, visit, client, example):
    visit("new/magnets")
    pick(page, "model", "collider")
    drop(page, "measurement", *sorted((example / "b1").iterdir()))
    run(page)
    assert len(job_shown(page, client).params["measurement"]) == 1


def test_two_folders_are_compared_from_the_form(page, visit, client, example):
    visit("new/changes")
    pick(page, "model", "collider")
    drop(page, "before", example / "b1")
    drop(page, "after", *sorted((example / "b1_later").iterdir()))
    run(page)
    assert job_shown(page, client).summary["changed"]
    expect(page.locator(".card", has_text="Magnets that changed")).to_contain_text(CHANGED_MAGNET)


def test_the_form_survives_leaving_and_a_late_upload_hijacks_no_page(page, visit, example, tmp_path):
    held = []
    page.route("**/api/v1/uploads", lambda route: held.append(route))
    visit("new/channels")
    drop(page, "file", shutil.copy(example / "planes.h5", tmp_path))
    page.get_by_label("Name", exact=True).fill("late")
    page.get_by_role("link", name="Workers").click()
    expect(page.locator("h1")).to_have_text("Workers")
    page.go_back()
    expect(page.get_by_label("Name", exact=True)).to_have_value("late")
    run(page)
    expect(page.get_by_role("button", name="Waiting for the upload")).to_be_disabled()
    page.get_by_role("link", name="Workers").click()
    expect(page.locator("h1")).to_have_text("Workers")
    held[0].continue_()
    expect(page.locator(".toast")).to_have_text("Started late")
    assert page.url.endswith("#/workers")


def test_a_lost_answer_makes_no_second_job(page, visit, client, fills, fill):
    visit("new/channels")
    pick(page, "file", f"{fill} fill0")
    page.route("**/api/v1/jobs?", lambda route: (route.fetch(), route.abort()), times=1)
    page.get_by_label("Name", exact=True).fill(f"once {fill}")
    run(page)
    job = job_shown(page, client)
    assert [one.id for one in client.find_jobs(name=f"once {fill}")] == [job.id]


def test_several_recordings_go_in_one_field(page, visit, fills, fill):
    visit("new/tune")
    for number in range(2):
        pick(page, "file", f"{fill} fill{number}")
    params = submitted(page)["params"]
    assert (params["file"], params["more_files"]) == (f"{fills.id}/fill0.npy", [f"{fills.id}/fill1.npy"])


def test_both_measurements_of_a_change_show_their_models(page, visit, example, tmp_path):
    visit("new/changes")
    for name in ("first", "second"):
        (tmp_path / f"{name}.tfs").write_text(name)
    drop(page, "model", tmp_path / "first.tfs", tmp_path / "second.tfs")
    for field in ("before", "after"):
        drop(page, field, example / "b1", example / "b2")
    rows = [
        f"{when} {beam}b{beam}{model}.tfs"
        for when in ("Before", "After")
        for beam, model in ((1, "first"), (2, "second"))
    ]
    expect(page.locator(".pairs tbody tr")).to_have_text(rows)


def test_the_example_of_kicks_runs_and_shows_its_faulty_bpms(page, visit, client):
    visit("new/kicks")
    page.get_by_role("button", name="Run the example").click()
    assert job_shown(page, client).summary["kicks"] == 3
    expect(page.get_by_role("cell", name="1 turn behind").first).to_be_visible()
    expect(page.locator(".plot .scatterlayer .trace").first).to_be_attached()
