"""A page says only what is so, and every job on it can be finished."""

import csv
import json
import re
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from backtrail.projections.report.lifecycle import has_fix
from support.browsing import card, press, visiting
from support.consoles import APP, serving
from support.nats import NatsServer, wait_until

sweep = pytest.mark.sweep


def test_a_repeated_decision_says_who_had_taken_it(console):
    console.run("clerk", [["delegate", {"task": "18"}]], "twice")
    body = {"call_id": "c1-1/c2-1", "by": "ana"}
    replies = [console.post("/api/runs/twice/approve", json=body | {"reason": r}) for r in "ab"]
    assert [reply.json()["already"] for reply in replies] == [None, "Approved by ana: a"]


@sweep
def test_an_outage_and_a_console_with_no_worker(browser, tmp_path):
    with NatsServer(tmp_path / "nats") as nats:
        with serving(tmp_path, APP, "--worker", BACKTRAIL_NATS_URL=nats.url) as console:
            console.run("support", "18", "outage")
            console.start("chatty", "Hello", "orphan")
            wait_until(lambda: "is on it" in console.get("/runs/orphan").text, "a worker")
        with (
            serving(tmp_path, BACKTRAIL_NATS_URL=nats.url) as console,
            visiting(browser, console, console.add_token("bo", "approver")) as page,
        ):
            page.goto("/runs/orphan")
            expect(page.locator("#pane")).to_contain_text("is gone. No worker serves chatty")
            page.goto("/inbox")
            expect(page.locator(".obstacle")).to_contain_text("No worker serves support")

            nats.kill()
            expect(page.locator("#banner")).to_contain_text("NATS is not answering")
            press(page, "Approve")
            expect(page.get_by_role("alert")).to_contain_text("Nothing was stored")
            assert console.get("/healthz", timeout=15).status_code == 503
            assert page.goto("/inbox").status == 503
            nats.start()
            expect(page.get_by_role("button", name="Approve")).to_be_visible()
            assert console.get("/healthz").status_code == 200
            assert console.state("outage")["decisions"] == []


@sweep
def test_a_card_says_that_a_rejection_before_it_skips_it(page, console):
    console.run("clerk", [["publish", {"value": 1}, "publish", {"value": 2}]], "pair")
    page.goto("/runs/pair")
    first, second = (page.locator(".decision").nth(n) for n in range(2))
    expect(second).to_contain_text("only after publish (c1-1)")
    press(first, "Reject")
    expect(second).to_contain_text("It will be skipped even if approved")
    expect(first).to_contain_text("Rejected by ana")


@sweep
def test_a_write_in_doubt_takes_a_checked_result(page, console):
    console.run("clerk", [["charge", {"amount": 5}]], "charged")
    [intent] = [e for e in console.read("/api/runs/charged/events") if e["type"] == "intent"]
    [listed] = console.read("/api/inbox", search="charged")
    page.goto("/inbox?search=charged")
    doubt, sent = card(page, "charged"), datetime.fromtimestamp(intent["at"], UTC)
    assert listed["sent_at"] == sent.isoformat()
    expect(doubt).to_contain_text(f"began at {sent:%Y-%m-%d %H:%M:%S} UTC")
    expect(doubt).to_contain_text(listed["idempotency_key"])
    press(doubt, "It happened")  # and the question is dismissed
    assert console.state("charged")["decisions"] == []
    page.on("dialog", lambda dialog: dialog.accept())
    doubt.get_by_label("Result").fill('{"number": "seven"}')
    press(doubt, "It happened")
    expect(doubt.get_by_role("alert")).to_contain_text("does not fit what charge returns")
    doubt.get_by_label("Result").fill('{"number": 7}')
    press(doubt, "It happened")
    assert console.until("charged", "completed")["output"] == {"number": 7}


def test_an_emptied_page_of_the_inbox_tells_of_the_others(console):
    console.run("support", "18", "elsewhere")
    text = console.get("/inbox?offset=5000").text
    assert "Nothing is open on this page" in text
    assert "Nothing waits" not in text + console.get("/inbox?search=no+such+thing").text


def test_the_call_that_failed_is_the_one_marked(console):
    console.run("clerk", [["echo", {"value": 1}, "complain", {"message": "no"}]], "parallel")
    assert re.search(r">complain</b>.*failed here", console.get("/runs/parallel").text)


def test_a_write_whose_result_was_edited_is_not_shown_as_made(console):
    console.run("support", "17", "edited")
    fork = {"at": 2, "id": "edited-2", "results": {"refund": "paid twice"}}
    console.post("/api/runs/edited/fork", json=fork).raise_for_status()
    sides = console.read("/api/diff", a="edited", b="edited-2")
    assert [sides[side]["writes"][0]["outcome"] for side in "ab"] == ["made", "edited"]


@sweep
def test_filters_of_days_and_bad_ones(page, console):
    today = console.run("support", "17", "one-day")["started_at"][:10]
    page.goto("/runs?search=+one-day+")
    for label in ("From", "To"):
        page.get_by_label(label, exact=True).fill(today)
    press(page, "Filter")
    page.wait_for_url(re.compile("through"))
    expect(page.get_by_role("link", name="one-day")).to_be_visible()

    for address in ("/runs", "/report"):
        assert page.goto(f"{address}?since={today}&through=2001-01-01").status == 400
        expect(page.get_by_role("alert")).to_contain_text("is before the first")
        expect(page.get_by_label("From")).to_have_value(today)
    page.get_by_label("To", exact=True).fill(today)
    press(page, "Show these days")
    expect(page.locator("#dates")).to_contain_text("UTC")
    page.get_by_text("Download").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Markdown").click()
    assert download.value.suggested_filename == f"report-{today}-to-{today}.md"

    page.goto("/compare?a=one-day&b=typo")
    expect(page.get_by_role("alert")).to_have_text("There is no run 'typo'.")
    expect(page.get_by_label("First run")).to_have_value("one-day")


@sweep
def test_a_run_is_started_with_json_and_its_failed_write_is_replayed(page, console):
    page.goto("/runs")
    page.get_by_text("New run").click()
    form = page.locator("#new-run")
    form.get_by_label("Agent").select_option("clerk")
    form.get_by_label("Input").fill('[["post", {"parcel": "P1"}]]')
    form.get_by_label("It is JSON").check()
    press(form, "Start")
    expect(page.locator("#summary .badge")).to_have_text("failed")
    page.locator("#tab-replay").click()
    page.on("dialog", lambda dialog: dialog.accept())
    for name in ("replay", "pin"):
        page.locator(f"#{name}").get_by_label("post").check()
    press(page, "Replay")
    expect(page.locator("#replayed .badge.failed")).to_be_visible()
    press(page, "Download the test")
    expect(page.get_by_role("alert")).to_contain_text("The test fails")

    page.context.set_offline(True)
    press(page, "Replay")
    expect(page.locator("#replay .problem")).to_contain_text("The console did not answer")


def test_csv_holds_json_as_json(console):
    query = """SELECT '{"a": [true, null]}'::JSON AS j, {'b': 'x'} AS s, [1, NULL] AS l"""
    _, row = csv.reader(console.get("/sql.csv", params={"q": query}).text.splitlines())
    assert list(map(json.loads, row)) == [{"a": [True, None]}, {"b": "x"}, [1, None]]


def test_the_api_page_has_types_and_examples(console):
    text = console.get("/reference").text
    assert "boolean, required" in text
    assert f"{console.address}/api/runs/RUN/approve -d" in text


def test_search_finds_the_kinds_and_checks_that_the_list_shows(console):
    console.run("clerk", [["echo", {"wrong": 1}]], "sought-1")
    console.run("support", "17", "sought-2")
    console.post("/api/runs/sought-2/verdict", json={"passed": False, "name": "polite_tone"})
    error = console.state("sought-1")["steps"][0]["observations"][0]["error"]
    for text, run_id in ((error["type"], 1), (error["kind"], 1), (" polite_tone ", 2)):
        assert f"sought-{run_id}" in [run["id"] for run in console.read("/api/runs", search=text)]


def test_only_a_version_with_the_fix_can_regress_it():
    seen = dict.fromkeys(("1.4.1-hotfix", "1.5.0-rc1", "", "1.5.0", "v1.10", "1.5.1-hotfix"), 9)
    assert [v for v in seen if has_fix(v, "1.5", 1, seen)] == ["1.5.0", "v1.10", "1.5.1-hotfix"]


def test_taking_back_ignore_leaves_a_mode_regressed(console):
    failure = [["complain", {"message": "the ferry has been cancelled"}]]
    console.run("clerk", failure, "ferry-1")
    mode = f"/api/modes/{console.read('/api/runs', search='ferry-1')[0]['mode_id']}"
    console.post(f"{mode}/resolve", json={})
    console.run("clerk", failure, "ferry-2")
    statuses = [console.post(f"{mode}/{e}", json={}).json()["status"] for e in ("ignore", "reopen")]
    assert statuses == ["ignored", "regressed"]


def test_compare_tags_an_undone_write(page, console):
    reserve = ["reserve", {"item": "lamp"}]
    console.run("clerk", [reserve], "lamp-kept")
    console.run("clerk", [reserve, ["complain", {"message": "no courier goes there"}]], "lamp-back")
    page.goto("/compare?a=lamp-kept&b=lamp-back")
    writes = page.locator(".facts div", has_text="reserve")
    expect(writes.locator(".tag")).to_have_text(["made", "undone"])


def test_a_card_says_that_its_run_is_cancelled(page, console):
    console.run("clerk", [["wire", {"amount": 3}]], "called-off")
    console.post("/api/runs/called-off/cancel").raise_for_status()
    page.goto("/inbox?search=called-off")
    expect(card(page, "called-off").locator(".obstacle")).to_have_text(
        "The run is being stopped. It ends once this is settled, "
        "and the write will not be tried again."
    )


def test_a_title_is_found_only_by_those_who_see_it(page, console):
    console.run("clerk", [["complain", {"message": "the tram left"}]], "tram", tenant="acme")
    mode = console.read("/api/runs", search="the tram left")[0]["mode_id"]
    console.post(f"/api/modes/{mode}/note", json={"title": "Missed connections"})
    page.goto("/runs?search=missed+connections")
    expect(page.locator("#run-tram")).to_contain_text("Missed connections")
    headers = {"authorization": f"Bearer {console.add_token('tram', 'viewer', 'acme')}"}
    for text, count in (("tram", 1), ("missed", 0)):
        assert len(console.get(f"/api/runs?search={text}", headers=headers).json()) == count


def test_a_downloaded_report_fits_a_phone(page, console):
    console.run("clerk", [["complain", {"message": "the barge sank"}]], "barge")
    mode = console.read("/api/runs", search="barge")[0]["mode_id"]
    console.post(f"/api/modes/{mode}/note", json={"cause": "It leaked. " * 300, "owner": "docks"})
    page.set_viewport_size({"width": 375, "height": 700})
    page.set_content(console.get("/report.html?all=1").text)
    edges = "cells => cells.map(cell => cell.getBoundingClientRect().right)"
    assert max(page.locator(".modes td, .card, .figure").evaluate_all(edges)) <= 375
    assert page.locator(".note", has_text="It leaked.").bounding_box()["width"] > 300
    assert page.locator(".what").first.bounding_box()["width"] > 250
