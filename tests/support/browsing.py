"""People at the console, in Chromium."""

from contextlib import contextmanager

from playwright.sync_api import expect

expect.set_options(timeout=20_000)


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def card(page, run_id):
    return page.locator(".decision", has=page.get_by_role("link", name=run_id, exact=True))


@contextmanager
def visiting(browser, console, token, **options):
    """A signed-in page. Any script error, or anything that the security policy blocks, fails."""
    problems = []
    with browser.new_context(base_url=console.address, **options) as context:
        context.set_default_timeout(20_000)
        context.request.get(f"/?token={token}", max_redirects=0)
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda said: "Security Policy" in said.text and problems.append(said))
        yield page
        page.unroute_all(behavior="ignoreErrors")
    assert not problems


@contextmanager
def not_updating(page):
    """The page learns of no change by itself, as in the seconds between two polls."""
    page.route("**/api/status", lambda route: route.abort())
    page.route("**/stream*", lambda route: route.abort())
    yield
    page.unroute_all()


@contextmanager
def held_back(page, address):
    """A request to this address leaves only when the block ends."""
    held = []
    page.route(address, lambda route: held.append(route))
    yield
    while not held:
        page.wait_for_timeout(20)
    for route in held:
        route.fallback()
    page.unroute(address)
