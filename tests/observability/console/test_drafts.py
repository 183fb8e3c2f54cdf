"""What was typed or chosen is kept whole, and never looks stored when it is not."""

import pytest
from playwright.sync_api import expect

from support.browsing import card, press

pytestmark = pytest.mark.sweep


@pytest.mark.parametrize(
    "address", ["/runs", "/inbox", "/report", "/unexplained", "/sql?q=FROM+runs&"]
)
def test_a_filter_by_metadata_outlasts_the_next_submit(page, address):
    page.goto(address + "?" * ("?" not in address) + "metadata=plan%3Dgold&offset=0")
    with page.expect_navigation():
        page.get_by_label("Metadata").first.press("Enter")
    expect(page.get_by_label("Metadata").first).to_have_value("plan=gold")
    assert page.url.count("metadata") == 1


def test_an_unsaved_note_says_so_and_can_be_discarded(page, console):
    mode = console.failing("the kettle is cold")
    notes = {"cause": "\nafter a blank line", "owner": "ana\nbo"}
    console.post(f"/api/modes/{mode}/note", json=notes).raise_for_status()
    page.goto(f"/modes/{mode}")
    unsaved, fix = page.get_by_text("Not saved"), page.locator("[name=fix]")
    expect(unsaved).to_be_hidden()
    fix.fill("a draft")
    console.post(f"/api/modes/{mode}/note", json={"fix": "theirs"}).raise_for_status()
    page.reload()
    expect(unsaved).to_be_visible()
    press(page, "Discard")
    expect(fix).to_have_value("theirs")

    page.locator("[name=cause]").fill("a fuse")
    page.keyboard.press("Control+Enter")
    expect(unsaved).to_be_hidden()
    stored = console.read(f"/api/modes/{mode}")
    assert (stored["cause"], stored["fix"], stored["owner"]) == ("a fuse", "theirs", "ana\nbo")


def test_a_forks_edits_can_be_discarded(page, console):
    console.run("clerk", [["echo", {"value": "recorded"}]], "discarded")
    page.goto("/runs/discarded?step=1&tab=fork")
    page.locator("[name=thought]").fill("edited")
    press(page, "Discard")
    page.reload()
    expect(page.locator("[name=thought]")).to_have_value("recorded")


def test_a_new_runs_draft_keeps_its_agent_and_its_json(page, console):
    page.goto("/runs")
    page.get_by_text("New run").click()
    form = page.locator("#new-run")
    form.get_by_label("Agent").select_option("clerk")
    form.get_by_label("Input").fill('[["echo", {"value": "drafted"}]]')
    form.get_by_label("It is JSON").check()
    form.get_by_label("For a tenant").fill("Draft Ltd")
    page.goto("/inbox")
    page.goto("/runs")
    page.get_by_text("New run").click()
    press(form, "Start")
    expect(page.locator("#summary .badge")).to_have_text("completed")
    [run] = console.read("/api/runs", tenant="Draft Ltd")
    assert console.state(run["id"])["output"] == "drafted"


def test_a_query_that_was_not_run_is_kept(page):
    page.goto("/sql")
    page.get_by_label("Query").fill("SELECT half")
    page.get_by_role("link", name="Evals").click()
    page.get_by_role("link", name="SQL").click()
    expect(page.get_by_label("Query")).to_have_value("SELECT half")


def test_escape_in_an_input_method_stays_in_the_field(page):
    page.goto("/sql")
    page.get_by_label("Query").focus()
    page.get_by_label("Query").dispatch_event("keydown", {"key": "Escape", "isComposing": True})
    expect(page.get_by_label("Query")).to_be_focused()


def test_a_flow_is_offered_only_the_choices_that_change_its_replay(page, console):
    console.run("coded", "17", "coded-choices")
    page.goto("/runs/coded-choices?tab=replay")
    expect(page.locator("#replay [type=checkbox]")).to_have_count(1)


def test_text_stays_in_reach_after_its_mode_is_merged_from_another_page(page, console):
    mode, larger = console.failing("the ramp is icy"), console.failing("no driver came")
    page.goto(f"/modes/{mode}")
    page.locator("[name=cause]").fill("No grit")
    expect(page.locator("#rescued")).to_be_hidden()
    page.goto(f"/modes/{larger}")
    page.get_by_label("Mode to merge in").select_option(mode)
    press(page, "Merge in")
    expect(page.get_by_text("Undo the merge")).to_be_visible()
    page.reload()
    page.get_by_text("Unsent text").click()
    expect(page.get_by_label("Text that was not sent")).to_have_value("No grit")
    press(page, "Discard it")
    page.reload()
    expect(page.locator("#rescued")).to_be_hidden()


def test_a_reason_outlasts_its_card_and_sent_text_does_not(page, console):
    for run_id in ("reason-left", "reason-sent"):
        console.run("support", "18", run_id)
    page.goto("/inbox?search=reason-")
    card(page, "reason-left").get_by_label("Reason").fill("Ask finance")
    card(page, "reason-sent").get_by_label("Reason").fill("Fine")
    press(card(page, "reason-sent"), "Approve")
    expect(card(page, "reason-sent")).to_contain_text("Approved by ana")
    console.post("/api/runs/reason-left/approve", json={"call_id": "c2-1"}).raise_for_status()
    page.reload()
    expect(page.get_by_label("Text that was not sent")).to_have_value("Ask finance")


def test_a_first_title_is_saved_with_the_other_notes(page, console):
    mode = console.failing("the scales are off")
    page.goto(f"/modes/{mode}")
    page.locator("[name=cause]").fill("Dust")
    page.locator("[name=title]").fill("Wrong weights")
    press(page, "Save")
    expect(page.locator("h1")).to_contain_text("Wrong weights")
    assert console.read(f"/api/modes/{mode}")["cause"] == "Dust"
