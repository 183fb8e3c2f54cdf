"""Two people use one form. The second has not seen what the first did."""

import re

import pytest
from playwright.sync_api import expect

from support.browsing import held_back, not_updating, press, visiting

pytestmark = pytest.mark.sweep


@pytest.fixture
def race(page, other):
    """Bo and then Ana act on the same page. Returns the message that Ana gets."""

    def run(address, first, second):
        for each in (page, other):
            each.on("dialog", lambda dialog: dialog.accept())
        with not_updating(page):
            page.goto(address)
            other.goto(address)
            with other.expect_response(lambda response: response.request.method == "POST"):
                first(other)
            second(page)
            alert = page.get_by_role("alert")
            expect(alert).to_be_visible()
        return alert

    return run


def doing(label, text, button):
    def act(page):
        if label:
            page.get_by_label(label).fill(text)
        press(page, button)

    return act


@pytest.mark.parametrize(
    ("call", "label", "first", "second", "said"),
    [
        (["publish", {"value": 1}], "Reason", "Approve", "Approve", "Approved by bo: one"),
        (["publish", {"value": 1}], "Reason", "Reject", "Approve", "Rejected by bo: one"),
        (["wire", {"amount": 1}], "Result", "It happened", "It happened", "as happened by bo"),
        (["wire", {"amount": 1}], "Reason", *["It did not: try again"] * 2, "not happened by bo"),
        (["ask_person", {"question": "?"}], "Answer", "Answer", "Answer", "Answered by bo: one"),
    ],
)
def test_a_decision(race, page, console, call, label, first, second, said):
    run_id = f"race {first} {second}."
    console.run("clerk", [call], run_id)
    race(f"/inbox?search={run_id}", doing(label, "one", first), doing(label, "two", second))
    expect(page.locator(".outcome").first).to_contain_text(said)
    expect(page.get_by_label(label).first).to_have_value("two")
    expect(page.locator(".toast")).to_have_count(0)
    assert "two" not in console.get(f"/api/runs/{run_id}/events").text


@pytest.mark.parametrize(
    ("button", "said"), [("Pause", "Paused by bo"), ("Cancel", "Cancelled by bo")]
)
def test_steering_a_run(race, console, button, said):
    console.run("clerk", [["wire", {"amount": 1}]], f"race-{button}")
    act = doing(None, None, button)
    expect(race(f"/runs/race-{button}", act, act)).to_contain_text(said)


@pytest.fixture
def mode(console, request):
    message = request.node.name.replace("_", " ").partition("[")[0]
    return console.failing(message, request.node.name)


def test_both_texts_of_a_note_are_kept(race, page, console, mode):
    saves = (doing("Root cause", text, "Save") for text in ("Bo's cause", "Ana's cause"))
    expect(race(f"/modes/{mode}", *saves)).to_contain_text("bo set the cause to “Bo's cause”")
    assert console.read(f"/api/modes/{mode}")["cause"] == "Bo's cause"
    press(page, "Save")
    expect(page.locator(".toast")).to_be_visible()
    assert console.read(f"/api/modes/{mode}")["cause"] == "Bo's cause\nAna's cause"


def test_the_same_note_from_two_people_is_stored_once(race, page, console, mode):
    alert = race(f"/modes/{mode}", *[doing("Root cause", "Same", "Save")] * 2)
    expect(alert).to_have_text(
        "Not saved. Meanwhile bo set the cause to “Same”. Yours says the same."
    )
    expect(page.get_by_label("Root cause")).to_have_value("Same")
    assert [each["by"] for each in console.read(f"/api/modes/{mode}")["history"]] == ["bo"]


def test_an_empty_field_in_the_table_erases_nothing(race, console, mode):
    def saving(text):
        def act(page):
            page.locator(f"#owner-{mode} summary").click()
            page.keyboard.type(text)
            page.keyboard.press("Control+Enter")

        return act

    race("/modes?limit=1000", saving("payments"), saving(""))
    assert console.read(f"/api/modes/{mode}")["owner"] == "payments"


def test_resolving_against_ignoring(page, other, console, mode):
    with not_updating(page):
        page.goto(f"/modes/{mode}")
        other.goto(f"/modes/{mode}")
        doing("Fixed in version", "2", "Resolve")(other)
        expect(other.locator("#mode .badge")).to_have_text("resolved")
        doing("Why to ignore it", "rare", "Ignore")(page)
        expect(page.get_by_label("Text that was not sent")).to_have_value("rare")
        expect(page.get_by_role("alert")).to_contain_text("bo marked this mode as resolved")
    assert console.read(f"/api/modes/{mode}")["status"] == "resolved"


def test_two_verdicts(race, console):
    def judging(button):
        def act(page):
            page.get_by_text("Judge", exact=True).click()
            doing("Did it do its job?", "checked", button)(page)

        return act

    console.run("support", "17", "race-verdict")
    alert = race("/runs/race-verdict", judging("It did not"), judging("It did"))
    expect(alert).to_contain_text("Judged as failed by bo: checked")
    assert console.state("race-verdict")["outcome"] == "failed"


def test_two_findings(race, page, console):
    def marking(cause):
        def act(page):
            page.keyboard.press("m")
            doing("Cause", cause, "Mark it")(page)

        return act

    console.run("support", "17", "race-finding")
    alert = race("/runs/race-finding?step=2", marking("Paid early"), marking("Paid late"))
    expect(alert).to_contain_text("Explained by bo: Paid early")
    expect(page.locator(".finding")).to_contain_text("Paid early")
    press(page, "Mark it")
    expect(page.locator(".finding")).to_contain_text("Paid late")


def test_two_merges(race, console, mode):
    joining = console.failing("a crate went missing")

    def merging(page):
        page.get_by_label("Mode to merge in").select_option(joining)
        press(page, "Merge in")

    expect(race(f"/modes/{mode}", merging, merging)).to_contain_text("these are one already")


def test_two_reopenings_take_back_one_mark(race, console, mode):
    for action in ("resolve", "ignore"):
        console.post(f"/api/modes/{mode}/{action}", json={}).raise_for_status()
    act = doing(None, None, "Reopen")
    expect(race(f"/modes/{mode}", act, act)).to_contain_text("bo marked this mode as open")
    assert console.read(f"/api/modes/{mode}")["status"] == "resolved"


def test_two_splits_make_one_mode_and_it_is_undone(race, page, console):
    for run_id, word in (("race-split-1", "kettle"), ("race-split-2", "the lantern is unlit")):
        console.run("clerk", [["complain", {"message": word}]], run_id)
    mode, joining = (run["mode_id"] for run in console.read("/api/runs", search="race-split"))
    before = console.post(f"/api/modes/{mode}/merge", json={"ids": [joining]}).json()
    [leaving] = [each["id"] for each in before["signatures"] if each["template"] == "kettle"]

    def splitting(page):
        page.locator(f"#signature-{leaving}").check()
        press(page, "Split the ticked ones off")

    expect(race(f"/modes/{mode}", splitting, splitting)).to_contain_text("Nothing was split")
    assert len({run["mode_id"] for run in console.read("/api/runs", search="race-split")}) == 2
    page.goto(f"/modes/{joining}")
    press(page, "Undo the split")
    page.wait_for_url(f"**/modes/{mode}")
    expect(page.get_by_role("button", name="Undo the merge")).to_have_count(1)
    expect(page.get_by_role("button", name="Undo the split")).to_have_count(0)
    assert console.read(f"/api/modes/{mode}") | {"history": []} == before | {"history": []}


@pytest.fixture
def admins(page, browser, console, team):
    with visiting(browser, console, team["ana"]) as second:
        yield page, second


def sent_by_both(pages, address, fill, button):
    """Both send the same form. The first gets no reply, and sends it again."""
    first, second = pages
    for each in pages:
        each.goto(address)
        fill(each)

    def lose_reply(route):
        if route.request.method != "POST":
            route.continue_()
            return
        route.fetch()
        route.abort()

    first.route("**/api/runs**", lose_reply)
    first.route("**/api/runs/**", lose_reply)
    press(first, button)
    expect(first.get_by_role("alert")).to_contain_text("The console did not answer")
    first.unroute_all()
    for each in (second, first):
        each.get_by_role("button", name=button, exact=True).dblclick()


def test_each_person_s_message_arrives_once(admins, console):
    console.run("support", "18", "race-message")
    sent_by_both(
        admins, "/runs/race-message", lambda p: p.get_by_label("Message").fill("Hi"), "Send"
    )
    for each in admins:
        expect(each.get_by_label("Message")).to_have_value("")
    console.post("/api/runs/race-message/cancel").raise_for_status()
    events = console.read("/api/runs/race-message/events")
    assert [event["text"] for event in events if event["type"] == "message"] == ["Hi", "Hi"]


def opened(pages, address):
    for each in pages:
        each.wait_for_url(re.compile(address))
    return {each.url.split("/")[-1] for each in pages}


def test_each_person_starts_one_run(admins, console):
    def fill(page):
        page.get_by_text("New run").click()
        page.locator("#new-run").get_by_label("Input").fill("started by two")

    sent_by_both(admins, "/runs", fill, "Start")
    ids = opened(admins, "/runs/.")
    assert len(ids) == 2
    assert {run["id"] for run in console.read("/api/runs", search="started by two")} == ids


def test_each_person_makes_one_fork(admins, console):
    console.run("support", "17", "race-two")
    sent_by_both(admins, "/runs/race-two?step=2&tab=fork", lambda page: None, "Fork from step 2")
    ids = opened(admins, "fork-")
    assert len(ids) == 2
    assert {run["id"] for run in console.read("/api/runs", search="race-two.fork")} == ids


def test_a_tenant_s_fork_of_a_sub_agent_is_made_once(browser, console):
    console.start("clerk", [["delegate", {"task": "17"}]], "race-boss", tenant="forking")
    console.until("race-boss", "completed")
    token = console.add_token("forker", "admin", "forking")
    with visiting(browser, console, token) as first, visiting(browser, console, token) as second:
        address = "/runs/race-boss%2Fc1-1?step=2&tab=fork"
        sent_by_both((first, second), address, lambda page: None, "Fork from step 2")
        assert len(opened((first, second), "fork-")) == 2
    assert len(console.read("/api/runs", search="race-boss/c1-1.fork")) == 2


def test_pins_at_once_are_all_noted(admins, console, mode, request):
    failure = console.state(request.node.name)["input"]
    console.run("clerk", failure, "race-pin")
    for each, run_id in zip(admins, (request.node.name, "race-pin"), strict=True):
        each.goto(f"/runs/{run_id}?tab=replay")
    with held_back(admins[0], "**/pin.zip"), held_back(admins[1], "**/pin.zip"):
        for each in admins:
            press(each, "Download the test")
    for each in admins:
        expect(each.get_by_role("alert")).to_contain_text("Pinned.")
    tests = console.read(f"/api/modes/{mode}")["test"]
    assert len(tests.split(", ")) == 2

    first = admins[0]
    first.goto("/runs/race-pin?tab=replay")
    first.locator("#pin").get_by_label("complain").check()
    press(first, "Download the test")
    expect(first.get_by_role("alert")).to_contain_text("choose to overwrite")
    assert console.read(f"/api/modes/{mode}")["test"] == tests
