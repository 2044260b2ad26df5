"""Searching, sorting and deleting in the lists, in Chromium."""

import pytest
from playwright.sync_api import expect


@pytest.fixture(scope="module")
def uploads(client, fill, tmp_path_factory):
    """More than a page of them. As text, their sizes would sort in another order."""
    folder = tmp_path_factory.mktemp("uploads")
    for size in range(1, 56):
        (folder / f"{fill}-{size}.txt").write_text("x" * 200 * size)
    return [client.upload(folder / f"{fill}-{size}.txt") for size in range(1, 56)]


def test_the_whole_list_sorts_by_size_and_back_returns_to_the_place(page, visit, uploads, fill):
    visit(f"library/uploads?q={fill}")
    page.get_by_role("button", name="Size").click()
    expect(page.locator("tbody data").first).to_have_text("11 kB")
    page.get_by_role("button", name="Size").click()
    expect(page.locator("tbody data").first).to_have_text("200 B")
    page.get_by_role("button", name="Show more").click()
    last = page.get_by_role("link", name=f"{fill}-55.txt")
    last.click()
    expect(page.locator("h1")).to_have_text(f"{fill}-55.txt")
    page.go_back()
    expect(last).to_be_in_viewport()
    expect(page.locator("tbody tr")).to_have_count(55)


def test_jobs_are_found_by_what_the_list_shows_and_a_needed_upload_names_them(
    page, visit, client, uploads, fill
):
    about = {"tags": ["machine development"], "labels": {"fill": fill, "beam": 1}}
    for upload in uploads[:2]:
        client.submit("channels", file=upload, **about)
    for search in (
        f"channels {fill}-2.txt",
        f"#machine development, {fill}-2",
        f"fill={fill}, beam=1, -2.txt",
    ):
        page.get_by_label("Search").fill("nothing like this")
        expect(page.get_by_text("Nothing matches")).to_be_visible()
        page.get_by_label("Search").fill(search)
        expect(page.locator("tbody a")).to_have_text([f"Channels {fill}-2.txt"])
    page.get_by_label("Search").fill(f"fill={fill}")
    page.get_by_role("button", name="Job", exact=True).click()
    expect(page.locator("tbody a")).to_have_text([f"Channels {fill}-{number}.txt" for number in (1, 2)])

    visit(f"library/uploads/{uploads[0]}")
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_role("dialog").get_by_role("link")).to_have_text(f"Channels {fill}-1.txt")


@pytest.mark.parametrize("address", ["library/uploads", "history"])
def test_a_page_that_was_opened_while_the_server_was_away_catches_up(page, visit, address):
    page.route("**/api/v1/**", lambda route: route.abort())
    visit(address)
    expect(page.locator("#offline")).to_be_visible()
    page.unroute("**/api/v1/**")
    expect(page.locator(".page .card, .page .empty").first).to_be_visible()
    expect(page.locator("#offline")).to_be_hidden()
    expect(page.get_by_text("Back to the jobs")).to_have_count(0)
