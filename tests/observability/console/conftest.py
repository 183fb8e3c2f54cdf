import shutil

import pytest
from playwright.sync_api import sync_playwright

from support.browsing import visiting
from support.consoles import APP, serving
from support.nats import stop_embedded


@pytest.fixture(scope="session")
def console(tmp_path_factory):
    """One server for all these tests, so each uses run ids of its own."""
    folder = tmp_path_factory.mktemp("console")
    with serving(folder, APP, "--trusted-proxy", "127.0.0.2") as console:
        yield console
    stop_embedded(folder)


@pytest.fixture(scope="session")
def second_console(console):
    """Another process on the same log. Browsers on this machine count as its trusted proxy."""
    with serving(console.folder, APP, "--no-worker", "--trusted-proxy", "127.0.0.1") as second:
        yield second


@pytest.fixture(scope="module")
def browser():
    """Only for a module, since Playwright's event loop would be in the way of async tests."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="session")
def team(console):
    """The tokens of two people."""
    return {"ana": console.add_token("ana", "admin"), "bo": console.add_token("bo", "approver")}


@pytest.fixture
def page(browser, console, team):
    with visiting(browser, console, team["ana"]) as page:
        yield page


@pytest.fixture
def other(browser, console, team):
    """A second person's browser."""
    with visiting(browser, console, team["bo"]) as page:
        yield page
