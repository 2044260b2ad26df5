"""What a user does in the console, for its tests."""

import re

from playwright.sync_api import expect


def traces(page, index=0):
    """What a plot shows, once it is drawn."""
    plot = page.locator(".plot").nth(index)
    plot.scroll_into_view_if_needed()
    expect(plot.locator(".scatterlayer .trace").first).to_be_attached()
    return plot.evaluate(
        "p => p._fullData.map(t => ({name: t.name, type: t.type, colour: t.line?.color, y: [...t.y ?? []]}))"
    )


def job_shown(page, client):
    page.wait_for_url(re.compile("#/jobs/"))
    expect(page.locator(".heading .badge")).to_have_text("succeeded")
    return client.job(page.url.rpartition("/")[2])


def drop(page, field, *paths):
    """Drag files or folders from the desktop onto a field, and wait until they are listed there."""
    listed = page.locator(f"[data-name={field}] .chosen li:not(.vacant)")
    before = listed.all_inner_texts()
    page.locator(f"[data-name={field}] .drop").scroll_into_view_if_needed()
    box = page.locator(f"[data-name={field}] .drop").bounding_box()
    dragged = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    devtools = page.context.new_cdp_session(page)
    for event in ("dragEnter", "dragOver", "drop"):
        devtools.send(
            "Input.dispatchDragEvent", {"type": event, "x": box["x"] + 9, "y": box["y"] + 9, "data": dragged}
        )
    expect(listed).not_to_have_text(before, use_inner_text=True)


def run(page):
    page.get_by_role("button", name="Run", exact=True).click()


def pick(page, field, text):
    """Search for a stored input and take the first that is offered, by keyboard."""
    box = page.locator(f"[data-name={field}]").get_by_role("combobox")
    box.fill(text)
    expect(page.locator(f"[data-name={field}] [role=option][aria-selected=true]")).to_be_visible()
    box.press("Enter")


def submitted(page):
    """Press Run, and return the request's body. It goes no further than the browser."""
    page.route(
        "**/api/v1/jobs?", lambda route: route.fulfill(status=429, json={"message": "not now"}), times=1
    )
    with page.expect_request("**/api/v1/jobs?") as request:
        run(page)
    expect(page.get_by_text("Not now")).to_be_visible()
    return request.value.post_data_json
