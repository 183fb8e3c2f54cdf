"""A page says only what is so."""

import subprocess
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from backtrail import Agent
from backtrail.projections.report.lifecycle import has_fix
from support.browsing import card, press, visiting
from support.console_app import obeying
from support.consoles import APP, PROGRAM, serving
from support.nats import stop_embedded

sweep = pytest.mark.sweep


def test_a_repeated_decision_says_who_had_taken_it(console):
    console.run("clerk", [["delegate", {"task": "18"}]], "twice")
    body = {"call_id": "c1-1/c2-1", "by": "ana"}
    replies = [console.post("/api/runs/twice/approve", json=body | {"reason": r}) for r in "ab"]
    assert [reply.json()["already"] for reply in replies] == [None, "Approved by ana: a"]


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
    questions = []
    for answer in ("It happened", "It did not: try again"):
        page.once("dialog", lambda dialog: (questions.append(dialog.message), dialog.dismiss()))
        press(doubt, answer)
    assert ["Are you sure" in question for question in questions] == [True, True]
    assert console.state("charged")["decisions"] == []
    page.on("dialog", lambda dialog: dialog.accept())
    doubt.get_by_label("Result").fill('{"number": "seven"}')
    press(doubt, "It happened")
    expect(doubt.get_by_role("alert")).to_contain_text("does not fit what charge returns")
    doubt.get_by_label("Result").fill('{"number": 7}')
    press(doubt, "It happened")
    assert console.until("charged", "completed")["output"] == {"number": 7}


def test_only_a_version_with_the_fix_can_regress_it():
    seen = dict.fromkeys(("1.4.1-hotfix", "1.5.0-rc1", "", "1.5.0", "v1.10", "1.5.1-hotfix"), 9)
    assert [v for v in seen if has_fix(v, "1.5", 1, seen)] == ["1.5.0", "v1.10", "1.5.1-hotfix"]


def test_compare_tags_an_undone_write(page, console):
    reserve = ["reserve", {"item": "lamp"}]
    console.run("clerk", [reserve], "lamp-kept")
    console.run("clerk", [reserve, ["complain", {"message": "no courier goes there"}]], "lamp-back")
    page.goto("/compare?a=lamp-kept&b=lamp-back")
    writes = page.locator(".facts div", has_text="reserve")
    expect(writes.locator(".tag")).to_have_text(["made", "undone"])
    page.goto("/runs/lamp-back")
    expect(page.locator("#step-1 .tag")).to_have_text(["write", "undone"])


def test_a_card_says_that_its_run_is_cancelled(page, console):
    console.run("clerk", [["wire", {"amount": 3}]], "called-off")
    console.post("/api/runs/called-off/cancel").raise_for_status()
    page.goto("/inbox?search=called-off")
    expect(card(page, "called-off").locator(".obstacle")).to_have_text(
        "The run is being stopped. It ends once this is settled, "
        "and the write will not be tried again."
    )


@sweep
def test_an_emptied_last_page_of_the_inbox_tells_of_the_others(page, console):
    for number in range(3):
        console.run("support", "18", f"paged-{number}")
    page.goto("/inbox?search=paged-&limit=2")
    page.get_by_role("link", name="Next").click()
    press(card(page, "paged-2"), "Reject")
    expect(page.locator("#rest")).to_contain_text("Nothing is open on this page")
    page.get_by_role("link", name="2 open decisions").click()
    expect(page.locator(".decision")).to_have_count(2)
    page.goto("/inbox?search=no+such+thing")
    expect(page.locator("#rest")).to_contain_text("No open decision matches")


@sweep
def test_of_parallel_calls_the_one_that_failed_is_marked(page, console):
    console.run("clerk", [["echo", {"value": 1}, "complain", {"message": "no"}]], "parallel")
    page.goto("/runs/parallel")
    expect(page.locator("#steps a", has_text="failed here").locator("b")).to_have_text("complain")
    expect(page.locator("#pane .fault b")).to_have_text("complain")


@sweep
def test_compare_does_not_tag_an_edited_write_as_made(page, console):
    console.run("support", "17", "edited")
    page.goto("/runs/edited?step=2&tab=fork")
    page.get_by_label("Result of refund").fill('"paid twice"')
    press(page, "Fork from step 2")
    page.get_by_role("link", name="Compare with the original").click()
    expect(page.locator(".facts .tag")).to_have_text(["made", "edited"])


@sweep
def test_trying_again_waits_for_an_open_breaker(page, console):
    console.run("clerk", [["transfer", {"amount": 9}]], "tripped")
    page.goto("/runs/tripped")
    expect(page.locator(".obstacle")).to_contain_text("breaker of transfer is open")
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "It did not: try again")
    expect(page.locator("#summary .notice")).to_contain_text("until")
    expect(page.locator("#summary .badge")).to_have_text("waiting")
    assert [wait["reason"] for wait in console.state("tripped")["waiting"]] == ["timer"]
    assert [e["type"] for e in console.read("/api/runs/tripped/events")].count("intent") == 1


@sweep
def test_a_graph_marks_a_write_that_was_undone(page, console):
    console.run("booking", None, "unbooked")
    page.goto("/runs/unbooked")
    expect(page.locator("#graph title")).to_have_text(["keep: undone", "send: failed"])


@sweep
def test_an_agent_that_is_code_shows_no_prompt_as_sent_and_offers_none_to_edit(page, console):
    console.run("coded", "17", "by-code")
    page.goto("/runs/by-code?step=1&tab=prompt")
    expect(page.locator("#pane")).to_contain_text("No model was shown it in this form")
    expect(page.locator("#pane")).not_to_contain_text("wait_for_answer")
    page.locator("#tab-fork").click()
    expect(page.get_by_label("Arguments of lookup")).to_be_visible()
    expect(page.get_by_label("Instructions")).to_have_count(0)

    console.run("personal", [["echo", {"value": 1}]], "by-function")
    page.goto("/runs/by-function?step=1&tab=fork")
    expect(page.get_by_label("Instructions")).to_have_value("")


@sweep
def test_an_undo_in_doubt_of_a_cancelled_run_is_said_to_be_tried_again(page, console):
    def undos():
        events = console.read("/api/runs/lent/events")
        return sum(e["type"] == "intent" and e["tool"] == "undo_lend" for e in events)

    console.run("clerk", [["lend", {"item": "lamp"}], ["publish", {"value": 1}]], "lent")
    console.post("/api/runs/lent/cancel").raise_for_status()
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto("/inbox?search=lent&reason=in_doubt")
    press(card(page, "lent"), "It did not: try again")
    expect(card(page, "lent")).to_have_count(2)
    assert undos() == 2


@sweep
def test_a_pause_says_that_it_does_not_reach_sub_agents(page, console):
    console.run("clerk", [["delegate", {"task": "18"}]], "paused-parent")
    page.goto("/runs/paused-parent")
    press(page, "Pause")
    expect(page.locator("#summary")).to_contain_text("Its sub-agents go on")


@pytest.mark.parametrize("suffix", ["SNAPSHOT", "canary.3", "nightly", "alpha.x", "0", "rc1"])
def test_a_pre_release_lacks_the_fix_of_its_release(suffix):
    seen = {"1.4": 0, f"1.5.0-{suffix}": 9, "1.5.0-premium": 9, f"1.6.0-{suffix}": 9}
    assert [has_fix(version, "1.5.0", 1, seen) for version in seen] == [False, False, True, True]


@pytest.mark.parametrize(("version", "fixed_in"), [("1.0", " 1.0"), (" 1.1", "1.0"), ("1.0", " ")])
def test_a_space_around_a_version_hides_no_regression(version, fixed_in):
    assert has_fix(version, fixed_in, 1, {version: 0})


@sweep
def test_the_list_of_steps_marks_a_write_that_was_not_made(page, console):
    console.run("clerk", [["publish", {"value": 1}]], "never-published")
    console.post("/api/runs/never-published/cancel").raise_for_status()
    console.until("never-published", "cancelled")
    page.goto("/runs/never-published?step=1")
    expect(page.locator("#step-1 .tag")).to_have_text(["write", "not run"])
    expect(page.locator("main .tag.bad")).to_have_count(0)


def test_a_version_of_none_is_no_version():
    assert Agent("unset", obeying, version=None).version == ""


def test_an_agent_with_numbers_of_its_own_has_the_fix_only_in_a_new_version():
    seen = {"7.0": 0, "7.1": 9}
    assert [has_fix(version, "1.5", 1, seen, had_mode=True) for version in seen] == [False, True]
    assert has_fix("7.0", "1.5", 1, seen, had_mode=False)


@sweep
def test_a_card_says_that_another_call_holds_its_business_key(page, console):
    for run_id in ("key-first", "key-second"):
        console.run("clerk", [["settle", {"order": "shared"}]], run_id)
    page.goto("/inbox?search=key-second")
    expect(page.locator(".obstacle")).to_have_count(0)
    console.post("/api/runs/key-first/approve", json={"call_id": "c1-1"}).raise_for_status()
    expect(page.locator(".obstacle")).to_contain_text("belongs to call c1-1 of run key-first")


@sweep
def test_the_inbox_finds_what_a_card_shows(page, console):
    console.run("clerk", [["wire", {"amount": 7731}]], "found-by-key")
    page.goto("/inbox?search=found-by-key")
    key = page.locator("dt:text('Idempotency key') + dd code").inner_text()
    for text in (key, '"amount": 7731'):
        page.get_by_label("Search").fill(text)
        with page.expect_navigation():
            press(page, "Filter")
        expect(page.locator(".decision")).to_contain_text(["found-by-key"])
    console.run("support", "18", "found-by-thought")
    found = console.read("/api/inbox", search="pay it back", limit=1000)
    assert "found-by-thought" in {each["run_id"] for each in found}


@sweep
def test_compare_takes_a_pasted_id_and_tags_a_skipped_write_as_not_run(page, console):
    console.run("clerk", [["post", {"parcel": "a"}, "reserve", {"item": "b"}]], "skipping")
    page.goto("/compare?a=+skipping+&b=skipping")
    expect(page.locator(".pair .card").first.locator(".tag")).to_have_text(["failed", "not run"])


@sweep
def test_a_mistake_in_an_address_keeps_its_other_filters(page):
    page.goto("/runs?limit=abc&search=lamp")
    page.get_by_role("link", name="Open the page without that").click()
    expect(page.get_by_label("Search")).to_have_value("lamp")


@sweep
def test_a_function_step_is_shown_by_its_own_name(page, console):
    console.run("counting", "go", "named-steps")
    page.goto("/runs/named-steps")
    expect(page.locator("#step-1 b")).to_have_text("查询库存")
    expect(page.locator("#summary .notice")).to_contain_text("Failed at step 1: 查询库存")


def test_a_late_answer_is_told_who_had_answered(console):
    asking = [["ask_person", {"question": text}] for text in ("Who?", "When?")]
    console.run("clerk", asking, "answered")
    answer = {"call_id": "c1-1", "text": "Globex", "by": "bo"}
    console.post("/api/runs/answered/send", json=answer).raise_for_status()
    refused = console.post("/api/runs/answered/send", json=answer | {"text": "Acme"})
    assert refused.json()["message"].endswith("Answered by bo: Globex")


def test_a_name_that_cannot_be_seen_is_no_name(console):
    console.run("support", "18", "unseen-name")
    unseen = {"call_id": "c2-1", "by": "\u200b "}
    console.post("/api/runs/unseen-name/reject", json=unseen).raise_for_status()
    assert [each["by"] for each in console.state("unseen-name")["decisions"]] == ["owner"]


@sweep
def test_the_inbox_offers_the_agents_that_its_reader_has_decisions_for(browser, console):
    console.run("support", "18", "offered-1", tenant="offered")
    console.run("clerk", [["publish", {"value": 1}]], "offered-2", tenant="offered")
    console.run("hasty", [["publish", {"value": 1}]], "not-offered")
    with visiting(browser, console, console.add_token("offered", "viewer", "offered")) as page:
        page.goto("/inbox?agent=support&limit=1")
        options = page.get_by_label("Agent").locator("option")
        expect(options).to_have_text(["Any agent", "clerk", "support"])


@sweep
def test_a_replaced_cause_is_not_shown_beside_the_one_that_stands(page, console):
    console.run("support", "17", "two-causes")
    for cause in ("Wrong order", "Wrong amount"):
        finding = {"passed": False, "step": 1, "cause": cause, "by": "bo"}
        console.post("/api/runs/two-causes/verdict", json=finding).raise_for_status()
    page.goto("/runs/two-causes")
    expect(page.locator("#summary .notice")).to_contain_text("Wrong amount")
    expect(page.locator("#judged")).to_have_text("Judged as failed by bo")


@sweep
def test_a_rejection_is_not_tagged_as_an_error(page, console):
    console.run("support", "18", "turned-down")
    console.post("/api/runs/turned-down/reject", json={"call_id": "c2-1"}).raise_for_status()
    console.until("turned-down", "failed")
    page.goto("/runs/turned-down")
    expect(page.locator("#step-2 .tag")).to_have_text(["write", "rejected"])


@sweep
def test_a_time_has_its_offset_and_not_its_zones_letters(browser, tmp_path):
    try:
        with serving(tmp_path, APP) as console, visiting(browser, console, console.token) as page:
            console.run("support", "18", "eastern")
            command = PROGRAM, "settings", "--timezone", "Asia/Shanghai"
            subprocess.run(command, env=console.environment, check=True)
            page.goto("/inbox")
            expect(card(page, "eastern")).to_contain_text("UTC+08:00")
            page.goto("/runs")
            expect(page.locator("thead")).to_contain_text("Started (Asia/Shanghai)")
    finally:
        stop_embedded(tmp_path)
