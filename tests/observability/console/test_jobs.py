"""Every job on a page can be finished."""

import codecs
import csv
import json
import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from support.browsing import card, press, visiting
from support.console_app import LONG_NAMES

pytestmark = pytest.mark.sweep


def downloaded(page, link):
    with page.expect_download() as download:
        page.get_by_role("link", name=link, exact=True).click()
    return download.value


def test_lists_of_modes_have_no_empty_or_identical_entry(page, console):
    mode = console.failing("the gate is shut")
    console.failing("", "no-message")
    for agent in ("clerk", "personal"):  # two modes with one title
        console.run(agent, [["echo", {"value": 1}]], f"silent-{agent}")
        console.post(f"/api/runs/silent-{agent}/verdict", json={"passed": False})
    for address, label in (("/runs", "Mode"), (f"/modes/{mode}", "Mode to merge in")):
        page.goto(address)
        _, *entries = page.get_by_label(label, exact=True).locator("option").all_inner_texts()
        assert len(set(entries)) == len(entries) >= 3
        assert all(entry.partition("·")[0].strip() for entry in entries)
        assert any(entry.startswith("personal: no error was raised") for entry in entries)
    for address in ("/report", "/modes"):
        page.goto(address)
        names = page.locator(".modes [data-row]").all_inner_texts()
        assert len(set(names)) == len(names) >= 3


def test_search_finds_what_the_list_shows(page, console):
    console.run("clerk", [["receipt", {}]], "sought-1")
    console.run("personal", [["echo", {"value": 1}]] * 9, "sought-2")
    console.run("support", "17", "sought-3")
    console.post("/api/runs/sought-3/verdict", json={"passed": False, "name": "polite_tone"})
    mode = console.failing("the bus did not stop", "sought-4")
    console.post(f"/api/modes/{mode}/note", json={"title": "Missed connections"})
    page.goto("/runs")
    texts = "ValidationError", "loop", " polite_tone ", "missed connections"
    for number, text in enumerate(texts, 1):
        page.get_by_role("searchbox").fill(text)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.locator("#runs")).to_contain_text(f"sought-{number}")


def test_the_inbox_is_searched_and_filtered_and_shows_a_whole_task(page, console):
    task = "Please look into this. " * 200 + "The very end."
    console.run("clerk", [["publish", {"value": 1}], ["echo", {"value": task}]], "sifted-1")
    console.run("clerk", [["ask_person", {"question": "Which?"}]], "sifted-2")
    console.run("support", "18", "sifted-3")
    page.goto("/inbox")
    with page.expect_navigation():
        page.keyboard.type("/sifted-\n")
    expect(page.locator("#total")).to_have_text("3 open decisions")
    expect(card(page, "sifted-1")).to_contain_text(task)
    for label, choice, left in (("Agent", "clerk", 2), ("Kind", "Questions", 1)):
        with page.expect_navigation():
            page.get_by_label(label).select_option(label=choice)
        expect(page.locator(".decision")).to_have_count(left)
    expect(card(page, "sifted-2")).to_be_visible()


def test_the_report_quotes_a_verdicts_reason(page, console):
    console.run("support", "17", "complained-of", tenant="reasons")
    page.goto("/runs/complained-of")
    page.get_by_text("Judge", exact=True).click()
    page.get_by_label("Did it do its job?").fill("They wanted a new lamp")
    press(page, "It did not")
    expect(page.locator("#summary .badge")).to_have_text("failed")
    page.goto("/report?tenant=reasons")
    expect(page.locator(".evidence").first).to_contain_text("“They wanted a new lamp”")


def test_a_filter_of_one_day(page, console):
    today = console.run("support", "17", "one-day")["started_at"][:10]
    for address in ("/runs?search=+one-day+", "/report"):
        page.goto(address)
        for label in ("From", "To"):
            page.get_by_label(label, exact=True).fill(today)
        press(page, "Filter")
        page.wait_for_url(re.compile("through"))
        expect(page.locator("#run-one-day, .lead")).to_be_visible()
    expect(page.locator("#dates")).to_contain_text("UTC")
    page.get_by_text("Download", exact=True).click()
    name = downloaded(page, "Markdown").suggested_filename
    assert re.fullmatch(rf"report-.*{today}-to-{today}\.md", name)


@pytest.mark.parametrize(
    ("address", "label", "kept", "said"),
    [
        ("/runs?since=2027-01-02&through=2001-01-01", "From", "2027-01-02", "before the first"),
        ("/report?since=2027-01-02&through=2001-01-01", "From", "2027-01-02", "before the first"),
        ("/runs?search=lamp&through=20270-01-02", "Search", "lamp", "Expected the last day"),
        ("/unexplained?through=9999-12-31", "To", "9999-12-31", "Expected the last day"),
        ("/runs?search=lamp&mode=FM-typo", "Search", "lamp", "There is no mode"),
        ("/inbox?metadata=plan", "Metadata", "plan", "KEY=VALUE"),
        ("/compare?a=typo&b=other", "First run", "typo", "There is no run 'typo'."),
        ("/sql?q=SELECT+FROM+WHERE", "Query", "SELECT FROM WHERE", "syntax error"),
        ("/runs?search=lamp&limit=0", "Search", "lamp", "“limit” should be greater than"),
        ("/inbox?search=lamp&reason=late", "Search", "lamp", "“reason” should be 'approval'"),
    ],
)
def test_a_bad_filter_or_id_keeps_its_form(page, address, label, kept, said):
    page.goto(address)
    expect(page.get_by_role("alert")).to_contain_text(said)
    expect(page.get_by_role("alert")).not_to_contain_text("backtrail ")
    expect(page.get_by_label(label, exact=True).first).to_have_value(kept)


def test_a_mistake_in_the_address_is_mended_or_left_out(page):
    page.goto("/runs?search=%22%3E%E7%81%AF&metadata=a%3D1&metadata=b%3D2&limit=many")
    expect(page.get_by_role("alert")).to_have_text("The field “limit” should be a whole number.")
    expect(page.get_by_label("Limit")).to_be_focused()
    without = page.get_by_role("link", name="Open the page without that").get_attribute("href")
    page.get_by_label("Limit").fill("5")
    press(page, "Try again")
    expect(page.get_by_label("Search", exact=True)).to_have_value('">灯')
    assert page.url.endswith(f"/runs{without}&limit=5")
    assert without.count("metadata") == 2


def test_a_run_is_started_with_json_and_its_failed_write_is_replayed(page):
    page.goto("/runs")
    page.get_by_text("New run").click()
    form = page.locator("#new-run")
    form.get_by_label("Agent").select_option("clerk")
    form.get_by_label("Input").fill('[["post", {"parcel": "P1"}]]')
    form.get_by_label("It is JSON").check()
    press(form, "Start")
    expect(page.locator("#summary .badge")).to_have_text("failed")
    page.locator("#tab-replay").click()
    press(page, "Replay")
    expect(page.locator("#replayed")).to_contain_text("post was answered from the record.")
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


def test_a_refused_field_is_named_in_words(page, console):
    console.run("clerk", [["echo", {"value": 1}]], "misshapen")
    page.goto("/runs/misshapen?step=1&tab=fork")
    page.get_by_label("Arguments of echo").fill("[1]")
    press(page, "Fork from step 1")
    expect(page.get_by_role("alert")).to_have_text(
        'This field takes a JSON object, such as {"name": "value"}.'
    )
    expect(page.get_by_label("Arguments of echo")).to_be_focused()


@pytest.mark.parametrize(
    ("result", "said"),
    [
        ("{}", "The field “number” is missing."),
        ('{"number": "x"}', "The field “number” should be a whole number."),
        ("[]", "It should be a JSON object."),
        ('{"id":\n x}', "This field takes JSON, where text goes in double quotes."),
    ],
)
def test_a_refused_result_is_explained_in_plain_words(page, console, result, said):
    console.run("clerk", [["charge", {"amount": 1}]], "plain-words")
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto("/inbox?search=plain-words")
    page.get_by_label("Result").fill(result)
    press(page, "It happened")
    expect(page.get_by_role("alert")).to_contain_text(said)
    expect(page.get_by_role("alert")).not_to_contain_text(re.compile("Input|token|position"))


def test_spaces_alone_answer_nothing(page, console):
    console.run("clerk", [["ask_person", {"question": "?"}]], "blank-answer")
    page.goto("/inbox?search=blank-answer")
    page.get_by_label("Answer").fill("  \n ")
    press(page, "Answer")
    expect(page.get_by_role("alert")).to_have_text("This field takes more than spaces.")
    assert console.state("blank-answer")["status"] == "waiting"


def test_a_new_run_continues_an_ended_one_and_a_blank_tenant_is_none(page, console):
    console.run("support", "17", "to-continue")
    page.goto("/runs")
    page.get_by_text("New run", exact=True).click()
    form = page.locator("#new-run")
    for label, text in (("Input", "17"), ("For a tenant", " "), ("Continues", " to-continue ")):
        form.get_by_label(label).fill(text)
    press(form, "Start")
    page.wait_for_url("**/runs/*")
    [start, *_] = console.read(f"/api/runs/{page.url.rpartition('/')[2]}/events")
    assert (start["continues"], start.get("tenant")) == ("to-continue", None)


def test_a_cause_that_is_too_long_is_refused_and_kept_whole(page, console):
    console.failing("the pier gave way", "long-cause")
    page.goto("/runs/long-cause")
    page.keyboard.press("m")
    page.keyboard.insert_text("长" * 2001)
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text("should have at most 2000 characters.")
    expect(page.get_by_label("Cause").first).to_have_value("长" * 2001)


def test_csv_holds_json_as_json(page):
    query = """SELECT '{"a": [true, null]}'::JSON AS j, {'b': 'x'} AS s, [1, NULL] AS l"""
    page.goto("/sql")
    page.get_by_label("Query").fill(query)
    page.keyboard.press("Control+Enter")
    _, row = csv.reader(downloaded(page, "CSV").path().read_text().splitlines())
    assert list(map(json.loads, row)) == [{"a": [True, None]}, {"b": "x"}, [1, None]]


def test_downloads_keep_long_notes_and_fit_a_phone(page, console):
    mode, cause = console.failing("the barge sank", tenant="barge"), "It leaked. " * 300 + "Twice."
    console.post(f"/api/modes/{mode}/note", json={"cause": cause, "owner": "docks"})
    page.goto("/report?tenant=barge")
    page.get_by_text("Download", exact=True).click()
    for link in ("Markdown", "Spreadsheet", "JSON", "One page"):
        text = downloaded(page, link).path().read_text()
        assert cause in text, link
    with page.context.new_page() as phone:
        phone.set_viewport_size({"width": 375, "height": 700})
        phone.set_content(text)
        edges = "cells => cells.map(cell => cell.getBoundingClientRect().right)"
        assert max(phone.locator(".modes td, .card, .figure").evaluate_all(edges)) <= 375
        assert phone.locator(".note", has_text="It leaked.").bounding_box()["width"] > 300
        assert phone.locator(".what").first.bounding_box()["width"] > 250


@pytest.mark.parametrize("width", [1360, 375])
def test_long_and_chinese_names_stay_distinct(page, console, width):
    def assert_distinct(selector, count):
        """Each name differs, and lies inside the box around it."""
        fits = """names => names.every(name => name.getBoundingClientRect().right
            <= (name.parentNode.querySelector('rect') ?? name.parentNode)
            .getBoundingClientRect().right)"""
        assert len(set(page.locator(selector).all_text_contents())) == count
        assert page.locator(selector).evaluate_all(fits)
        assert page.evaluate("document.documentElement.scrollWidth") == width

    ids = [f"{'ticket-from-the-escalation-queue-' * 3}{end}" for end in "ab"]
    console.run("wordy", [[name, {}] for name in LONG_NAMES], ids[0])
    console.run("charted", None, ids[1])
    page.set_viewport_size({"width": width, "height": 800})
    for address, selector, count in (
        (f"/runs/{ids[0]}", "#steps b[title]", 4),
        (f"/runs/{ids[1]}", "#graph text", 8),
        ("/runs?search=escalation-queue", ".runs [data-row]", 2),
        ("/compare?" + urlencode({"a": ids[0], "b": ids[1]}), ".pair h2 a", 2),
    ):
        page.goto(address)
        assert_distinct(selector, count)


def test_the_api_page_gives_types_and_examples(page, console):
    page.goto("/reference")
    route = page.locator(".route", has_text="/api/runs/{run}/resolve")
    route.locator("summary").click()
    expect(route.get_by_text("boolean, required")).to_be_visible()
    expect(route.locator("pre")).to_contain_text(f"{console.address}/api/runs/RUN/resolve -d")
    expect(page.locator(".route", has_text="/api/report").first).to_contain_text("through")


def test_the_reports_days_and_other_filters_apply_together(page, console):
    metadata = {"套餐": "专业版"}
    today = console.run("support", "99", "pro", tenant="浦东", metadata=metadata)["started_at"][:10]
    console.run("support", "99", "not-pro", tenant="浦东")
    page.goto("/report?week=2020-W01&tenant=浦东")
    page.get_by_label("Metadata").fill("套餐 = 专业版 ")
    page.get_by_label("From", exact=True).fill(today)
    press(page, "Filter")
    expect(page.locator(".lead")).to_contain_text("0 of 1 run completed")
    page.get_by_text("Download", exact=True).click()
    sheet = downloaded(page, "Spreadsheet")
    assert sheet.suggested_filename.startswith("report-浦东-")
    assert sheet.path().read_bytes().startswith(codecs.BOM_UTF8 + b'"id"')


def test_search_takes_arguments_and_call_ids_as_pages_show_them(page, console):
    value = {"city": "杭州 (西)", "nights": 2}
    console.run("clerk", [["publish", {"value": value}]], "as-shown", tenant="shown")
    console.run("clerk", [["publish", {"value": "杭州"}]], "not-as-shown", tenant="shown")
    for search in ("city: 杭州 (西), nights: 2", '"CITY": "杭州 (', '"nights":2'):
        assert [run["id"] for run in console.read("/api/runs", search=search)] == ["as-shown"]
        [waiting] = console.read("/api/inbox", search=search)
        assert waiting["run_id"] == "as-shown"
    assert not console.read("/api/runs", search=": \\ [ ( \0 * \n é,")
    page.goto("/inbox?search=c1-1")
    page.get_by_label("Tenant").fill(" shown ")
    press(page, "Filter")
    page.wait_for_url(re.compile("tenant=shown"))
    expect(page.locator(".decision")).to_have_count(2)


def test_a_viewer_reads_notes_and_is_offered_no_edit(browser, console):
    mode = console.failing("the hatch is jammed", tenant="hatch")
    console.post(f"/api/modes/{mode}/note", json={"owner": "Bo"}).raise_for_status()
    with visiting(browser, console, console.add_token("reader", "viewer")) as page:
        page.goto("/report?all=1&tenant=hatch")
        expect(page.locator(f"#row-{mode} .notes")).to_have_text("Owner: Bo")
        expect(page.locator(".note")).to_have_count(0)


def test_two_calls_of_one_tool_are_told_apart(page, console):
    console.run("clerk", [["echo", {"value": 1}, "echo", {"value": 2}]], "echo-twice")
    page.goto("/runs/echo-twice?step=1&tab=fork")
    expect(page.locator("#step-1 .tag")).to_have_text("+1")
    expect(page.get_by_label("Arguments of echo (c1-2)")).to_have_value(re.compile("2"))


def test_a_split_of_nothing_says_what_to_tick(page, console):
    mode, other = console.failing("the silo is full"), console.failing("no driver came")
    console.post(f"/api/modes/{mode}/merge", json={"ids": [other]}).raise_for_status()
    page.goto(f"/modes/{mode}")
    press(page, "Split the ticked ones off")
    expect(page.get_by_role("alert")).to_contain_text("Expected some of the 2 signatures")
