"""A console whose worker is gone, whose code has changed, or whose NATS is away."""

import os
import shutil

import pytest
from playwright.sync_api import expect

from support import console_app
from support.browsing import card, press, visiting
from support.consoles import serving
from support.nats import NatsServer, wait_until

pytestmark = pytest.mark.sweep


@pytest.fixture(scope="module")
def nats(tmp_path_factory):
    with NatsServer(tmp_path_factory.mktemp("nats")) as server:
        yield server


@pytest.fixture(scope="module")
def console(nats, tmp_path_factory):
    """One with no worker. The one before it was killed in the middle of its runs."""
    folder = tmp_path_factory.mktemp("deserted")
    shutil.copy(console_app.__file__, folder / "desk.py")
    with serving(folder, "desk.py:agents", "--worker", BACKTRAIL_NATS_URL=nats.url) as console:
        console.run("support", "18", "outage")
        console.run("support", "18", "unheard")
        console.run("clerk", [["invoice", {}]], "cut-off")
        console.start("chatty", "Hello", "orphan")
        wait_until(lambda: "is on it" in console.get("/runs/orphan").text, "a worker")
        console.run("pressed", [["wire", {"amount": 1}]], "overdue")
        console.run("hasty", [["publish", {"value": 1}]], "expiring")
    with serving(folder, "desk.py:agents", BACKTRAIL_NATS_URL=nats.url) as console:
        yield console


@pytest.fixture
def page(browser, console, request):
    with visiting(browser, console, console.add_token(request.node.name[:60], "admin")) as page:
        yield page


def test_no_worker_is_said_to_be_on_it(page):
    page.goto("/runs/orphan")
    expect(page.locator("#pane")).to_contain_text("is gone. No worker serves chatty")
    page.goto("/runs/orphan?step=0")
    expect(page.locator("#summary")).to_contain_text("No worker serves chatty")
    page.goto("/inbox")
    expect(card(page, "outage").locator(".obstacle")).to_contain_text("No worker serves support")


def test_replay_and_fork_say_which_code_they_use(page, console):
    page.goto("/runs/outage?tab=replay")
    expect(page.locator("#replay")).to_contain_text("the code that the console loaded at 20")
    expect(page.locator("#pane .notice")).to_have_count(0)
    os.utime(console.folder / "desk.py", (0, 0))
    for tab in ("fork", "replay"):
        page.goto(f"/runs/outage?tab={tab}")
        expect(page.locator("#pane .notice")).to_contain_text("desk.py has changed since")


def test_an_outage_is_told_and_stores_nothing(page, console, nats):
    page.goto("/inbox?search=outage")
    nats.kill()
    expect(page.locator("#banner")).to_contain_text("NATS is not answering")
    press(page, "Approve")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was stored")
    assert page.goto("/healthz").status == page.goto("/inbox?search=outage").status == 503
    nats.start()
    expect(page.get_by_role("button", name="Approve")).to_be_visible()
    assert console.get("/healthz").status_code == 200
    assert console.state("outage")["decisions"] == []


def test_a_decision_that_an_outage_cuts_off_may_have_been_stored(page, console, nats):
    page.goto("/inbox?search=cut-off")
    page.get_by_label("Result").fill("7")
    page.on("dialog", lambda dialog: dialog.accept())
    with page.expect_request("**/resolve"):
        press(page, "It happened")
    wait_until((console.folder / "validating").exists, "the decision to be under way")
    nats.kill()
    (console.folder / "validated").touch()
    expect(page.get_by_role("alert")).to_contain_text("may have been stored")
    expect(page.locator("#banner")).to_contain_text("NATS is not answering")
    nats.start()
    expect(page.locator("#banner")).to_be_empty()
    assert console.state("cut-off")["decisions"] == []
    press(page, "It happened")
    expect(card(page, "cut-off")).to_contain_text("Resolved as happened")


def test_a_card_stops_saying_may_have_once_it_knows(page, console):
    page.goto("/inbox?search=unheard")
    page.route("**/reject", lambda route: route.abort())
    press(page, "Reject")
    expect(page.get_by_role("alert")).to_contain_text("may or may not have been stored")
    console.post(
        "/api/runs/unheard/reject", json={"call_id": "c2-1", "by": "bo"}
    ).raise_for_status()
    expect(card(page, "unheard")).to_contain_text("Rejected by bo")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_fault_for_the_operator_is_told_without_commands(browser, nats, tmp_path, capfd):
    with (
        serving(tmp_path, BACKTRAIL_NATS_URL=nats.url) as console,
        visiting(browser, console, console.token) as page,
    ):
        page.goto("/report")
        manifest = tmp_path / "home" / "analytics" / "manifest.json"
        manifest.with_suffix(".draft").mkdir()  # then no new one can be written
        manifest.unlink()
        assert page.goto("/report").status == 500
        expect(page.locator("main")).to_contain_text("unharmed. Tell whoever runs this console")
        expect(page.locator("main")).not_to_contain_text("backtrail rebuild")
    assert "then run `backtrail rebuild`" in capfd.readouterr().err


def test_a_card_says_that_its_time_has_run_out(page):
    page.goto("/inbox?search=expiring")
    expect(page.locator(".obstacle")).to_contain_text("The time to answer has run out")
    press(page, "Approve")
    expect(page.get_by_role("alert")).to_contain_text("has run out")


def test_a_card_past_its_runs_deadline_offers_no_second_try(page):
    page.goto("/inbox?search=overdue")
    expect(page.locator(".obstacle").first).to_contain_text("past its deadline")
    expect(page.locator(".choices button")).to_have_text(["It happened", "It did not"])
