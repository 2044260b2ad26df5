import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium

# A loaded machine may first have to compile the kernels.
PATIENCE_MS = 40_000
expect.set_options(timeout=PATIENCE_MS)


# Playwright holds this thread's event loop, so it can't outlive the module.
@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    """A page that fails its test if a script throws, or if it asks anything of another host."""
    faults = []

    def refuse(route):
        faults.append(f"asked for {route.request.url}")
        route.abort()

    context = browser.new_context(viewport={"width": 1280, "height": 1100})
    context.set_default_timeout(PATIENCE_MS)
    context.route(re.compile(r"^https?://(?!127\.0\.0\.1[:/])"), refuse)
    opened = context.new_page()
    opened.on("pageerror", lambda error: faults.append(error.stack or error.message))
    opened.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    yield opened
    context.close()
    assert not faults
