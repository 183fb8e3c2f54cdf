"""Two people use one form. The second has not seen what the first did."""

import pytest
from playwright.sync_api import expect

from support.browsing import not_updating, press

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
    console.run("clerk", [["complain", {"message": message}]], request.node.name)
    return console.read("/api/runs", search=request.node.name)[0]["mode_id"]


def test_both_texts_of_a_note_are_kept(race, page, console, mode):
    saves = (doing("Root cause", text, "Save") for text in ("Bo's cause", "Ana's cause"))
    expect(race(f"/modes/{mode}", *saves)).to_contain_text("bo set the cause to “Bo's cause”")
    assert console.read(f"/api/modes/{mode}")["cause"] == "Bo's cause"
    press(page, "Save")
    expect(page.locator(".toast")).to_be_visible()
    assert console.read(f"/api/modes/{mode}")["cause"] == "Bo's cause\nAna's cause"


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
    console.run("clerk", [["complain", {"message": "a crate went missing"}]], "race-crate")
    joining = console.read("/api/runs", search="race-crate")[0]["mode_id"]

    def merging(page):
        page.get_by_label("Mode to merge in").select_option(joining)
        press(page, "Merge in")

    expect(race(f"/modes/{mode}", merging, merging)).to_contain_text("these are one already")
