import shutil

import pytest
from web.harness import Dashboard

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PATIENCE_MS = 60_000


@pytest.fixture
def dashboard(project):
    with Dashboard(project.repository()) as made:
        yield made.start("--port", 0)


@pytest.fixture(scope="module")  # No longer, as Playwright keeps an event loop running in this thread.
def browser():
    if not (program := next(filter(None, map(shutil.which, BROWSERS)), None)):
        pytest.skip("needs Chromium on PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=OFFLINE) as launched:
        yield launched


@pytest.fixture
def page(browser):
    """The test fails if a script does, if the content policy has to step in, or if anything is loaded from outside."""
    faults = []
    with browser.new_context(reduced_motion="reduce") as context:
        context.set_default_timeout(PATIENCE_MS)
        context.on("weberror", lambda failure: faults.append(failure.error.stack))
        context.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        context.on(
            "request",
            lambda sent: sent.url.startswith(("http://127.0.0.1:", "file:", "data:")) or faults.append(sent.url),
        )
        yield context.new_page()
    assert not faults
