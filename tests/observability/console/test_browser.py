"""The console as a person uses it, in Chromium."""

import re
import subprocess
import sys
from urllib.parse import quote, urlencode
from zipfile import ZipFile

import pytest
from playwright.sync_api import expect

from support.browsing import press
from support.order_desk import order_api

pytestmark = pytest.mark.sweep

TABS = "step", "prompt", "state", "events", "fork", "replay"


def test_from_the_report_to_a_fork_an_approval_and_a_root_cause(page, console):
    console.run("support", "99", "lost-order")
    page.goto("/report?all=1&agent=support")
    mode = console.mode_of("lost-order")  # other tests add modes with the same words
    page.locator(f".modes .what > a[href^='/modes/{mode}']", has_text="not found").click()
    page.get_by_role("link", name="List them").click()
    page.get_by_role("link", name="lost-order", exact=True).click()
    expect(page.locator("#summary .badge")).to_have_text("failed")
    expect(page.locator("#steps .fault[aria-current]")).to_contain_text("lookup")
    expect(page.locator("#pane")).to_contain_text("order 99 was not found")

    page.get_by_role("link", name="Fork", exact=True).click()
    page.get_by_label("Arguments of lookup").fill('{"order": 18')
    press(page, "Fork from step 1")
    expect(page.get_by_role("alert")).to_contain_text("takes JSON")
    page.get_by_label("Arguments of lookup").fill('{"order": "17"}')
    press(page, "Fork from step 1")
    expect(page.locator("#summary .badge")).to_have_text("waiting")
    fork = page.locator("h1").inner_text()
    assert console.paid(fork) == []

    page.get_by_role("link", name="Compare with the original").click()
    expect(page.locator("#comparison")).to_contain_text("They part at step 1")
    expect(page.locator(".diff .added").first).to_contain_text('"17"')
    expect(page.locator("#comparison .tag")).to_have_text("held")

    page.get_by_role("link", name="Inbox").click()
    decision = page.locator(".decision", has_text=fork)
    expect(decision).to_contain_text("This run is a fork")
    press(decision, "Approve")
    expect(decision).to_contain_text("Approved by ana")
    assert console.until(fork, "completed")["decisions"][0]["by"] == "ana"
    assert console.paid(fork) == [40]
    assert console.state("lost-order")["status"] == "failed"

    page.goto("/runs/lost-order")
    page.get_by_role("link", name="Failure mode").click()
    page.get_by_label("Root cause").fill("Old ids were not migrated")
    press(page, "Save")
    expect(page.get_by_text("cause: Old ids were not migrated")).to_be_visible()
    press(page, "Resolve")
    expect(page.locator("#mode .badge")).to_have_text("resolved")
    page.goto("/report?all=1&agent=support")
    row = page.locator(".modes tr", has_text="Old ids were not migrated")
    row.get_by_text("Add an owner").click()
    page.keyboard.type("payments")
    page.keyboard.press("Control+Enter")
    expect(row.locator("summary").last).to_have_text("Owner: payments")
    expect(row.locator("summary").last).to_be_focused()


def test_stepping_back_by_keyboard_and_slider(page, console):
    console.run("support", "17", "good")
    page.goto("/?search=good")
    page.keyboard.press("j")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.locator("#steps a", has=page.locator(".write"))).to_contain_text("refund")
    page.keyboard.press("k")
    expect(page.locator("#pane")).to_contain_text("Pay it back.")
    page.keyboard.press("2")
    expect(page.locator(".message h3")).to_have_text(
        ["system", "tools", "user", "assistant", "tool"]
    )
    page.get_by_role("slider").fill("1")
    expect(page.locator(".message h3")).to_have_text(["system", "tools", "user"])
    page.reload()  # the address names the step and the tab
    expect(page.locator(".message h3")).to_have_text(["system", "tools", "user"])


def test_a_run_that_ended_well_and_is_judged_failed_is_never_green(page, console):
    console.run("support", "17", "judged")
    page.goto("/runs/judged")
    page.get_by_text("Judge", exact=True).click()
    press(page, "It did not")
    expect(page.locator("#summary .badge")).to_have_text("failed")
    for address in ("/runs/judged", "/?search=judged", "/compare?a=judged&b=judged"):
        page.goto(address)
        expect(page.locator(".badge").first).to_have_text("failed")
        expect(page.locator(".badge.completed")).to_have_count(0)


def test_replay_and_the_pinned_test(page, console):
    console.run("support", "98", "to-pin")
    page.goto("/runs/to-pin?tab=replay")
    press(page, "Replay")
    expect(page.locator("#replayed .badge")).to_be_visible()
    with page.expect_download():
        press(page, "Download the test")
    (console.folder / "tests" / "pinned" / "test_to_pin.py").write_text("# edited since")
    press(page, "Download the test")
    expect(page.get_by_role("alert")).to_contain_text("exists")
    page.get_by_label("Overwrite an earlier pin").check()
    with page.expect_download() as download:
        press(page, "Download the test")
    expect(page.get_by_role("alert")).to_contain_text("The test fails")
    folder = console.folder / "Downloads"
    with ZipFile(download.value.path()) as archive:
        archive.extractall(folder)
    command = [sys.executable, "-c", "import test_to_pin; test_to_pin.test_to_pin()"]
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert "AssertionError" in ran.stderr
    assert "order 98 was not found" in ran.stderr


def test_a_replay_runs_the_code_that_is_ticked(page, console):
    console.run("support", "17", "ticked")
    page.goto("/runs/ticked?tab=replay")
    press(page, "Replay")
    expect(page.locator("#replayed")).to_contain_text("came from the record")
    for label in ("lookup", "Also run the model"):
        page.locator("#replay").get_by_label(label).check()
    press(page, "Replay")
    expect(page.locator("#replayed")).to_have_text("same 2 steps replayed.")


def test_lists_and_runs_update_by_themselves(page, console):
    page.goto("/?agent=chatty")
    console.start("chatty", "Hello", "talk")
    page.get_by_role("link", name="talk").click()
    expect(page.locator("#streaming")).to_contain_text("thinking thinking")
    (console.folder / "talk").touch()
    expect(page.locator("#summary .badge")).to_have_text("completed")
    expect(page.locator("#pane")).to_contain_text("That is all.")


def test_the_inbox_takes_answers_and_keeps_what_is_typed(page, console):
    console.run("clerk", [["ask_person", {"question": "Which colour?"}]], "asking")
    console.run("clerk", [["wire", {"amount": 70}]], "doubted")
    page.goto("/inbox")
    question, doubt = (page.locator(".decision", has_text=run) for run in ("asking", "doubted"))
    question.get_by_label("Answer").fill("Blue")
    expect(doubt).to_contain_text("timeout")
    doubt.get_by_label("Result").fill("receipt 5")
    page.once("dialog", lambda dialog: dialog.accept())
    press(doubt, "It happened")
    expect(doubt).to_contain_text("Resolved as happened by ana")
    press(question, "Answer")
    assert console.until("doubted", "completed")["output"] == "receipt 5"
    assert console.until("asking", "completed")["output"] == "Blue"


def test_a_second_enter_does_not_reach_the_next_decision(page, console):
    for run_id in ("first-of-two", "second-of-two"):
        console.run("support", "18", run_id)
    page.goto("/inbox")
    decision = page.locator(".decision", has_text="first-of-two")
    decision.get_by_role("button", name="Approve").press("Enter")
    expect(decision).to_contain_text("Approved by ana")
    expect(decision).to_be_focused()
    page.keyboard.press("Enter")
    console.until("first-of-two", "completed")
    assert console.state("second-of-two")["status"] == "waiting"


def test_a_banner_shows_an_open_breaker_and_lean_mode(page, console):
    console.run("keeper", [["stock", {}]], "no-stock")
    page.goto("/")
    expect(page.locator("#banner")).to_contain_text("breaker is open for stock")
    expect(page.locator("#banner")).to_contain_text("Lean mode is on")


def test_workflow_graphs_and_sub_agents(page, console):
    console.run("purchase", "17", "bought")
    page.goto("/runs/bought")
    expect(page.locator("#graph title")).to_have_text(
        ["live: done", "listed: not run", "pay: done"]
    )
    page.locator("#graph a").first.click()
    expect(page.locator("#tab-step")).to_have_text("Step 1")

    console.start("planner", "How much was it?", "planned")
    console.until("planned", "completed")
    page.goto("/runs/planned")
    expect(page.locator("#graph title")).to_have_text(["find: done", "tell: done"])

    console.run("clerk", [["delegate", {"task": "17"}]], "boss")
    console.until("boss", "completed")
    page.goto("/runs/boss?step=1")
    page.get_by_role("link", name="sub-agent's run").click()
    expect(page.locator("h1")).to_have_text("boss/c1-1")


def test_a_fork_keeps_every_digit_of_an_edit(page, console):
    console.run("clerk", [["echo", {"value": 1}]], "digits")
    page.goto("/runs/digits?step=1&tab=fork")
    page.get_by_label("Arguments of echo").fill('{"value": 9007199254740993}')
    press(page, "Fork from step 1")
    page.wait_for_url(re.compile("fork-"))
    assert console.until(page.locator("h1").inner_text(), "completed")["output"] == 2**53 + 1


def test_markup_in_every_recorded_field_stays_text(page, console):
    with order_api() as ours:
        markup = (
            f"\"'></textarea></title></pre><img src={ours.url}/x class=live><script>hit=1</script>"
        )
        texts = {"value": {markup: markup}}
        console.run("clerk", [["echo", texts], ["complain", {"message": markup}]], markup)
        console.run("clerk", [["echo", texts], ["publish", texts]], f"gated {markup}")
        console.run("clerk", [["ask_person", {"question": markup}]], f"asks {markup}")
        run = f"/runs/{quote(markup, safe='')}"
        signed = {"by": markup, "reason": markup}
        console.post(f"/api{run}/verdict", json={"passed": False, **signed}).raise_for_status()
        [found] = console.read("/api/runs", search=markup, status="failed")
        mode = f"/modes/{found['mode_id']}"
        notes = dict.fromkeys(("cause", "fix", "owner", "test", "title", "by"), markup)
        console.post(f"/api{mode}/note", json=notes).raise_for_status()
        # Only another framework can name an agent, a version, a model or a tool so.
        names = "agent.name", "agent.version", "request.model", "tool.name", "conversation.id"
        attributes = {f"gen_ai.{name}": markup for name in names}
        times = {"start_time": found["started_at"], "end_time": found["started_at"]}
        span = {"trace_id": "bad", "span_id": "1", "name": markup, "status": "error", **times}
        console.post("/v1/traces", json=span | {"attributes": attributes}).raise_for_status()
        console.until("bad", "unknown")

        for address in (
            "/?" + urlencode({"search": markup}),
            "/?" + urlencode({"agent": markup, "version": markup}),
            "/runs/bad?step=1",
            "/inbox",
            "/report?all=1",
            "/modes",
            mode,
            *(f"{run}?step={step}" for step in (0, 2, 3)),
            *(f"{run}?step=2&tab={tab}" for tab in TABS[1:]),
            "/compare?" + urlencode({"a": markup, "b": f"gated {markup}"}),
            "/sql?" + urlencode({"q": "SELECT run_id, message FROM failures"}),
            f"{run}-missing",
        ):
            response = page.goto(address)
            assert response.status == (404 if "missing" in address else 200), address
            shown = page.locator("main").text_content()
            assert "></tex" in shown, address  # a list shortens a long name in the middle
            assert page.locator("img.live, main script").count() == 0, address
            assert page.evaluate("window.hit") is None
        assert ours.requests == []


def test_a_deep_link_survives_signing_in(browser, console):
    page = browser.new_page()
    assert page.goto(f"{console.address}/?status=failed").status == 401
    page.get_by_label("Token").fill(console.token)
    press(page, "Sign in")
    expect(page.get_by_label("Status")).to_have_value("failed")
    assert page.url == f"{console.address}/?status=failed"


def test_a_page_says_when_it_can_no_longer_be_updated(browser, console):
    page = browser.new_page()
    page.goto(console.link)
    page.context.set_offline(True)
    expect(page.locator("#banner")).to_contain_text("cannot be reached")
    page.context.clear_cookies()
    page.context.set_offline(False)
    expect(page.locator("#banner")).to_contain_text("You are signed out")
    page.close()


def test_a_long_run_is_walked_from_error_to_error(page, console):
    calls = [
        ["complain", {"message": "no"}] if n in (7, 90) else ["echo", {"value": n}]
        for n in range(1, 100)
    ]
    console.run("clerk", calls, "long")
    page.goto("/runs/long")
    for step in (7, 90, 7):
        page.keyboard.press("e")
        expect(page.locator("#tab-step")).to_have_text(f"Step {step}")
        expect(page.locator("#steps [aria-current]")).to_be_in_viewport()


def test_a_failed_run_is_offered_good_ones_to_compare_with(page, console):
    console.run("support", "17", "peer-good")
    console.run("support", "97", "peer-bad")
    page.goto("/runs/peer-bad")
    page.get_by_role("link", name="Compare").click()
    page.get_by_role("link", name="peer-good").click()
    expect(page.locator("#comparison")).to_contain_text("the inputs differ")


def test_no_decision_is_offered_before_its_script_has_loaded(browser, console):
    console.run("support", "18", "no-script")
    page = browser.new_context(base_url=console.address).new_page()
    page.route("**/forms.js", lambda route: route.abort())
    page.goto(console.link)
    page.goto("/inbox")
    decision = page.locator(".decision", has_text="no-script")
    expect(decision).to_be_visible()
    expect(decision.locator("form").first).to_be_hidden()
