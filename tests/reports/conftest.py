"""Pages in a real browser: the Chromium on PATH."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture(params=[390, 1280], ids=["phone", "desk"])
def visit(browser, request):
    """Opens a file. Afterwards it must have had no error, loaded nothing else, and not scroll sideways."""
    page, faults = browser.new_page(viewport={"width": request.param, "height": 800}), []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda each: each.is_navigation_request() or faults.append(each.url))

    def opened(path):
        page.goto(path.as_uri())
        return page

    yield opened
    assert not faults and page.evaluate("document.documentElement.scrollWidth") <= request.param
    page.close()
