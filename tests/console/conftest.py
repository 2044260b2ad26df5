import re
import uuid

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium

OUTSIDE = re.compile(r"https?://(?!127\.0\.0\.1[:/])")
# A loaded machine may first have to compile the kernels.
PATIENCE_MS = 180_000
expect.set_options(timeout=PATIENCE_MS)


# Playwright holds this thread's event loop, so it can't outlive the module.
@pytest.fixture(scope="module")
def window():
    with chromium() as browser:
        context = browser.new_context(viewport={"width": 1280, "height": 1100}, timezone_id="Europe/Zurich")
        context.set_default_timeout(PATIENCE_MS)
        yield context


@pytest.fixture
def page(window):
    """A new tab, which fails its test if a script throws, or if it asks anything of another host."""
    faults, opened = [], window.new_page()
    opened.on("request", lambda request: OUTSIDE.match(request.url) and faults.append(request.url))
    opened.on("pageerror", lambda error: faults.append(error.stack or error.message))
    opened.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    yield opened
    opened.close()
    assert not faults


@pytest.fixture
def visit(page, stack):
    page.goto(f"{stack.url}/#key={stack.key}")
    expect(page.locator("h1")).to_have_text("Jobs")
    return lambda address: page.goto(f"{stack.url}/#/{address}")


@pytest.fixture(scope="module")
def fill():
    """A label that tells this module's jobs from the others on the shared stack."""
    return uuid.uuid4().hex[:8]
