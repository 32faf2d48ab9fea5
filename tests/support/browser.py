"""Opens our offline pages in the Chromium on PATH, through Playwright.

A test takes the fixture `open_page`, and gets a Playwright `Page` for a file:

    page = open_page(folder / "report.html", width=360)
    page.click("summary")
    page.keyboard.press("j")
    assert page.evaluate("document.title") == "..."

The test fails if a page throws an error, opens an alert or asks for anything from a network.
"""

import shutil

import pytest

# Playwright adds the flags that turn off updates, sync and other background networking.
_FLAGS = ["--disable-gpu", "--disable-quic", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]


@pytest.fixture(scope="module")
def browser():
    """Lasts a module and no longer, since Playwright's event loop keeps `asyncio.run` from running."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program:
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_FLAGS)


@pytest.fixture
def open_page(browser):
    """The pages of one test share their local storage. A page that asks for confirmation gets a yes."""
    context = browser.new_context(offline=True)
    problems = []

    def on_request(request):
        if not request.url.startswith(("file:", "data:", "blob:")):
            problems.append(f"asked for {request.url}")

    def on_dialog(dialog):
        if dialog.type == "alert":
            problems.append(f"alert: {dialog.message}")
        dialog.accept()

    context.on("request", on_request)
    context.on("dialog", on_dialog)
    context.on("weberror", lambda event: problems.append(event.error.message))

    def open_page(path, width=1280, height=800):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": height})
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert problems == []
