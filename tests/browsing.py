"""Fixtures for tests in a real browser."""

import shutil

import pytest

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
LAPTOP, TABLET = {"width": 1366, "height": 768}, {"width": 820, "height": 1180}


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """A laptop's window. An error in its console, or a request to another machine, fails a test."""
    window, faults = browser.new_context(viewport=LAPTOP), []
    page, local = window.new_page(), ("file:", "data:", "blob:", "http://127.0.0.1:")
    page.on("console", lambda said: faults.append(said.text))
    page.on("pageerror", lambda error: faults.append(error))
    window.route(lambda url: not url.startswith(local), lambda r: (faults.append(r), r.abort()))
    yield page
    window.close()
    assert faults == []


def press(page, key):
    """Once the slide that is under review has been shown."""
    expect(page.locator("dialog")).to_have_attribute("aria-busy", "false", timeout=30_000)
    page.keyboard.press(key)
