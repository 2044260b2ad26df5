"""Signing in, and following and steering a job, in Chromium, on a small service that can be broken."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.support.service import running_service


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with running_service(tmp_path_factory.mktemp("console")) as running:
        yield running


def sign_in(page, key):
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Sign in").click()


def test_a_key_is_needed_and_a_revoked_one_ends_the_visit(page, service):
    page.goto(service.stack.url)
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("doesn't accept that key")
    sign_in(page, service.post("keys", {"name": "visitor", "access": "read"})["key"])
    expect(page.locator("#caller")).to_have_text("visitor (read-only)")
    expect(page.locator("nav").get_by_text("New job")).to_be_hidden()
    service.http.delete("keys/visitor").raise_for_status()
    expect(page.get_by_label("API key")).to_be_visible()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0


def test_a_tab_is_signed_out_when_another_has_forgotten_the_key(page, service):
    page.goto(service.stack.url)
    page.get_by_label("Stay signed in").check()
    sign_in(page, service.stack.key)
    expect(page.locator("h1")).to_have_text("Jobs")
    other = page.context.new_page()
    other.goto(service.stack.url)
    other.get_by_role("button", name="Sign out").click()
    other.close()
    expect(page.get_by_label("API key")).to_be_visible()


def test_another_site_cannot_act_with_the_key(page, service):
    page.goto(f"{service.stack.url}/#key={service.stack.key}")
    expect(page.locator("h1")).to_have_text("Jobs")
    assert service.stack.key not in page.url
    assert page.context.cookies() == []

    class Forger(BaseHTTPRequestHandler):
        def do_GET(self):
            form = f'<form method="post" action="{service.stack.url}/api/v1/jobs/any/cancel"><button>Go'
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(form.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Forger) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{site.server_port}")
        with page.expect_response("**/cancel") as forged:
            page.get_by_role("button").click()
        site.shutdown()
    assert forged.value.status == 401


def test_a_fan_out_is_followed_cancelled_and_retried_through_a_restart(page, service, tmp_path):
    page.goto(f"{service.stack.url}/#key={service.stack.key}")
    page.get_by_role("link", name="New job").click()
    page.get_by_role("link", name="Drill").click()
    page.get_by_label("Steps").fill("1,000")
    page.get_by_role("button", name="Run", exact=True).click()
    expect(page.locator("[data-name=steps] .error")).to_contain_text("isn't a number")
    for label, value in {"Steps": "6", "Held": "4", "Folder": str(tmp_path)}.items():
        page.get_by_label(label).fill(value)
    page.get_by_role("button", name="Run", exact=True).click()

    expect(page.locator(".cells [data-state=done]")).to_have_count(4)
    expect(page.get_by_role("cell", name="half way")).to_be_visible()
    expect(page.locator(".log")).to_contain_text("6 steps")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator(".heading .badge")).to_have_text("cancelled")
    service.post(f"jobs/{page.url.rpartition('/')[2]}/retry")
    expect(page.locator(".heading .badge")).to_have_text("running")
    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Retry").click()
    expect(page.locator(".heading .badge")).to_have_text("running")

    service.stack.kill("api")
    expect(page.locator("#offline")).to_be_visible()
    (tmp_path / "go").touch()
    service.stack.start("api")
    expect(page.locator(".heading .badge")).to_have_text("succeeded")
    expect(page.locator("#offline")).to_be_hidden()
    expect(page.locator(".properties")).to_contain_text("steps6")

    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_text("No jobs yet")).to_be_visible()


def test_a_rerun_keeps_every_digit_of_the_seed(page, service):
    seed = 2**62 + 1
    first = service.ended(service.drill(seed=seed))["id"]
    page.goto(f"{service.stack.url}/#key={service.stack.key}")
    expect(page.locator("h1")).to_have_text("Jobs")
    page.goto(f"{service.stack.url}/#/new/drill?from={first}")
    with page.expect_response(lambda response: response.request.method == "POST") as submitted:
        page.get_by_role("button", name="Run", exact=True).click()
    assert submitted.value.json()["params"]["seed"] == seed


def test_the_workers_page_shows_which_queues_are_served(page, service):
    page.goto(f"{service.stack.url}/#key={service.stack.key}")
    page.get_by_role("link", name="Workers").click()
    expect(page.locator(".queues .card", has_text="Evaluation")).to_contain_text("1 worker")
    expect(page.locator(".queues .card", has_text="Training")).to_contain_text("no worker")
