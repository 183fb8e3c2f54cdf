"""Two browsers, on two console processes, send each form at the same moment."""

import re
from contextlib import ExitStack
from pathlib import Path

import pytest

from backtrail.observability.console import rendering
from support.browsing import visiting

pytestmark = pytest.mark.sweep

DOUBT, QUESTION = ["wire", {"amount": 1}], ["ask_person", {"question": "?"}]
GATED, FAILS = ["publish", {"value": 1}], ["complain", {"message": "no"}]
RUN_FORMS = [
    # The form, the run's call, the two buttons, and how many are taken.
    ("decide", GATED, "Approve", "Approve", 1),
    ("decide", GATED, "Approve", "Reject", 1),
    ("decide", DOUBT, "It happened", "It did not: try again", 1),
    ("decide", DOUBT, "It did not: try again", "It did not: try again", 1),
    ("decide", QUESTION, "Answer", "Answer", 1),
    ("steer", DOUBT, "Pause", "Pause", 1),
    ("steer", DOUBT, "Cancel", "Cancel", 1),
    ("message", GATED, "Send", "Send", 2),
    ("verdict", FAILS, "It did", "It did not", 1),
    ("finding", FAILS, "Mark it", "Mark it", 1),
]
MODE_FORMS = [
    # The two forms, what the mode has been through, and the word that its error is about.
    ("notes", "notes", "", "anvil"),
    ("edit", "edit", "", "bellows"),
    ("resolve", "ignore", "", "crucible"),
    ("reopen", "reopen", "ignore", "drill"),
    ("merge", "merge", "", "emery"),
    ("split", "split", "merge", "furnace"),
    ("unmerge", "unmerge", "merge", "grinder"),
    ("unsplit", "unsplit", "merge split", "hammer"),
]
EACH_THEIR_OWN = {
    "new-run": "/runs",
    "fork": "/runs/own?step=1&tab=fork",
    "replay": "/runs/own?step=1&tab=replay",
}


def test_every_form_is_among_these():
    templates = Path(rendering.__file__).with_name("templates").iterdir()
    tags = [tag for each in templates for tag in re.findall("<form[^>]*>", each.read_text())]
    forms = {re.search(r'id="([a-z-]+)\b(?<!-)', tag)[1] for tag in tags if "data-post" in tag}
    in_pairs = {name for case in MODE_FORMS for name in case[:2]}
    assert forms == {case[0] for case in RUN_FORMS} | in_pairs | {*EACH_THEIR_OWN, "pin"}


@pytest.fixture(scope="module")
def people(browser, console, second_console):
    with ExitStack() as stack:
        pages = {
            name: stack.enter_context(visiting(browser, each, console.add_token(name, "admin")))
            for name, each in (("gus", console), ("hal", second_console))
        }
        for page in pages.values():
            page.on("dialog", lambda dialog: dialog.accept())
        yield pages


def at_once(people, address, act):
    """Both act, and their requests leave together. Returns those who were told that it worked."""
    held, taken = [], set()
    for number, (name, page) in enumerate(people.items()):
        page.goto(address)
        page.route("**", lambda r: held.append(r) if r.request.method == "POST" else r.fallback())
        act(page, name, number)
        while len(held) == number:
            page.wait_for_timeout(10)
    for route in held:
        route.continue_()
    for (name, page), route in zip(people.items(), held, strict=True):
        reply = route.request.response()
        assert reply.status < 500
        is_decision = re.search(r"/api/runs/.*/(?!fork|pin)", reply.url)
        if reply.ok and not (is_decision and reply.json()["already"]):
            taken.add(name)
        else:
            page.get_by_role("alert").first.wait_for()
        page.unroute_all(behavior="ignoreErrors")
    return taken


def opened(page, name, text, within="main"):
    """Return the form, unfolded, with this text in its first field."""
    form = page.locator(f"{within} form[id^={name}]").first
    if not form.is_visible():
        page.locator("details", has=page.locator(f"form[id^={name}]")).and_(
            page.locator(f"{within} details")
        ).first.locator("summary").click()
    if text and (field := form.locator("textarea, input[aria-label]")).count():
        field.first.fill(text)
    return form


@pytest.mark.parametrize(("form", "call", "first", "second", "count"), RUN_FORMS)
def test_a_run_records_whoever_was_told_so(people, console, form, call, first, second, count):
    run_id = f"at once {form} {first} {second}"
    console.run("clerk", [call], run_id)

    def act(page, name, number):
        button = (first, second)[number]
        opened(page, form, name).get_by_role("button", name=button, exact=True).click()

    taken = at_once(people, f"/runs/{run_id}?step=1", act)
    assert len(taken) == count
    assert {e.get("by") for e in console.read(f"/api/runs/{run_id}/events")} & {*people} == taken


@pytest.mark.parametrize(("first", "second", "before", "word"), MODE_FORMS)
def test_a_mode_takes_one_of_two_edits(people, console, first, second, before, word):
    mode, other = console.failing(word), console.failing(f"{word[::-1]} has no permit")
    [signature] = (each["id"] for each in console.read(f"/api/modes/{other}")["signatures"])
    for edit in before.split():
        body = {"merge": {"ids": [other]}, "split": {"ids": [signature]}}.get(edit, {})
        console.post(f"/api/modes/{mode}/{edit}", json=body).raise_for_status()
    address, within = (f"/modes/{mode}", "main")
    if first == "edit":
        address, within = "/modes?limit=1000", f"#row-{mode}"

    def act(page, name, number):
        form = opened(page, (first, second)[number], name, within)
        if first == "merge":
            form.locator("select").select_option(other)
        elif first == "split":
            form.locator(f"#signature-{signature}").check()
        form.get_by_role("button").first.click()

    [winner] = at_once(people, address, act)
    history = [e for each in (mode, other) for e in console.read(f"/api/modes/{each}")["history"]]
    assert {event.get("by") for event in history} & {*people} == {winner}


@pytest.mark.parametrize("form", EACH_THEIR_OWN)
def test_each_gets_a_run_or_a_replay(people, console, form):
    def act(page, name, number):
        opened(page, form, "at once" * (form != "replay")).get_by_role("button").first.click()

    console.run("support", "17", "own")
    assert at_once(people, EACH_THEIR_OWN[form], act) == {*people}
    for page in people.values():
        page.locator("#replayed .badge" if form == "replay" else "#steps").wait_for()
        page.wait_for_url(re.compile(r"/runs/own\?" if form == "replay" else r"/runs/[^?]{12}"))
    assert len({page.url.split("/")[-1] for page in people.values()}) == 1 + (form != "replay")


def test_of_two_different_pins_of_a_run_one_is_written(people, console):
    def act(page, name, number):
        page.locator("#pin").get_by_label("post").set_checked(name == "hal")
        page.locator("#pin").get_by_role("button").click()

    console.run("clerk", [["post", {"parcel": "P2"}]], "pinned-at-once")
    [winner] = at_once(people, "/runs/pinned-at-once?tab=replay", act)
    test = (console.folder / "tests" / "pinned" / "test_pinned_at_once.py").read_text()
    assert ('tools=["post"]' in test) == (winner == "hal")
