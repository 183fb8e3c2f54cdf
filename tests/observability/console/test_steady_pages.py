"""Nothing moves or vanishes under the reader."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from support.browsing import card, held_back, press, visiting

PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True}
sweep = pytest.mark.sweep


def tickets(console, name, count=3):
    ids = [f"{name}-{number}" for number in range(count)]
    for run_id in ids:
        console.run("support", "18", run_id)
    return ids


def bring_a_banner(page):
    """From its first poll on, the page has one more line above it."""

    def with_a_line(route):
        status = route.fetch().json()
        route.fulfill(json=status | {"banner": [*status["banner"], "A tool is failing."]})

    page.route("**/status", with_a_line)


@sweep
def test_a_page_opens_with_its_banner(page, console):
    console.run("keeper", [["stock", {}]], "brings-a-banner")
    with held_back(page, "**/api/status"):
        page.goto("/inbox")
        expect(page.locator("#banner")).to_contain_text("breaker is open for stock")


def test_a_card_keeps_its_place_when_one_above_is_decided(page, console):
    first, second, _ = tickets(console, "place")
    page.goto("/inbox?search=place-")
    approve = card(page, second).get_by_role("button", name="Approve")
    approve.hover()
    place = approve.bounding_box()
    console.run("clerk", [["wire", {"amount": 1}]], "place-doubt")  # which is listed first
    console.post(f"/api/runs/{first}/reject", json={"call_id": "c2-1", "by": "bo", "reason": "no"})
    expect(card(page, first)).to_contain_text("Rejected by bo: no")
    expect(page.locator(".decision").last).to_contain_text("place-doubt")
    assert approve.bounding_box() == place
    page.mouse.click(place["x"] + 5, place["y"] + 5)
    console.until(second, "completed")
    assert (console.paid(first), console.paid(second)) == ([], [400])


@sweep
def test_two_taps_on_a_phone_approve_one_ticket(browser, console, team):
    ids = tickets(console, "tap")
    with visiting(browser, console, team["bo"], **PHONE) as page:
        page.goto("/inbox?search=tap-")
        place = card(page, ids[0]).get_by_role("button", name="Approve").bounding_box()
        for _ in range(4):
            page.touchscreen.tap(place["x"] + 9, place["y"] + 9)
            page.wait_for_timeout(400)
        expect(page.locator(".decided")).to_have_count(1)
    console.until(ids[0], "completed")
    assert [console.paid(run_id) for run_id in ids] == [[400], [], []]


@sweep
def test_the_keyboard_keeps_its_place_in_the_inbox(page, console):
    ids = tickets(console, "keys")
    page.set_viewport_size({"width": 1280, "height": 1600})  # a scrolled page keeps its place
    bring_a_banner(page)
    page.clock.install()
    with held_back(page, "**/api/status"):
        page.goto("/inbox?search=+keys-+&reason=approval")
        page.clock.pause_at(datetime.now(UTC) + timedelta(minutes=1))
        for key in ("j", "j", "Enter", "Tab"):
            page.keyboard.press(key)
    # The banner has moved the buttons, so they take no click. A key cannot have missed.
    expect(page.locator("button:focus")).to_have_attribute("aria-disabled", "true")
    page.keyboard.press("Enter")
    expect(card(page, ids[1])).to_contain_text("Approved by ana")
    page.keyboard.press("j")
    expect(card(page, ids[2])).to_be_focused()


@sweep
def test_a_click_on_a_button_that_has_just_moved_decides_nothing(page, console):
    [run_id] = tickets(console, "moved", 1)
    bring_a_banner(page)
    page.clock.install()
    with held_back(page, "**/api/status"):
        page.goto("/inbox?search=moved-")
        page.clock.pause_at(datetime.now(UTC) + timedelta(minutes=1))
    approve = page.get_by_role("button", name="Approve")
    expect(approve).to_have_attribute("aria-disabled", "true")
    approve.click(force=True)
    page.clock.resume()
    press(page, "Reject")
    expect(card(page, run_id)).to_contain_text("Rejected by ana")


@sweep
def test_a_slow_pane_ends_on_the_selected_step(page, console):
    console.run("clerk", [["echo", {"value": f"value {n}"}] for n in (1, 2, 3)], "slow-pane")
    page.goto("/runs/slow-pane?step=0")
    with held_back(page, re.compile("pane=1")):
        page.keyboard.type("jjjk")
        expect(page.locator("#pane")).to_have_attribute("aria-busy", "true")
    expect(page.locator("#tab-step")).to_have_text("Step 2")
    for part in ("#pane", "#steps [aria-current]"):
        expect(page.locator(part)).to_contain_text("value 2")


@sweep
def test_a_message_is_typed_while_the_run_goes_on(page, console):
    console.start("clerk", [["hold", {"until": f"go-{n}"}] for n in range(3)], "typing")
    page.goto("/runs/typing")
    page.get_by_label("Message").press_sequentially("keep")
    (console.folder / "go-0").touch()
    expect(page.locator("#step-2")).to_contain_text("go-1")
    page.keyboard.type(" j2")
    with held_back(page, "**/send?*"):
        page.keyboard.press("Control+Enter")
        page.keyboard.type("more")
    expect(page.get_by_label("Message")).to_have_value("more")
    events = console.read("/api/runs/typing/events")
    assert [event["text"] for event in events if event["type"] == "message"] == ["keep j2"]

    slider = page.get_by_role("slider").bounding_box()
    middle = slider["y"] + slider["height"] / 2
    page.mouse.move(slider["x"] + slider["width"] / 3, middle)
    page.mouse.down()
    (console.folder / "go-1").touch()
    expect(page.locator("#step-3")).to_contain_text("go-2")
    page.mouse.move(slider["x"] + 1, middle)
    page.mouse.up()
    expect(page.locator("#tab-step")).to_have_text("Input")
    (console.folder / "go-2").touch()
    expect(page.locator("#summary .badge")).to_have_text("completed")
    expect(page.locator("#steps [aria-current]")).to_contain_text("Input")
    expect(page.get_by_role("slider")).to_be_focused()
    expect(page.get_by_label("Message")).to_have_value("more")


@sweep
def test_typing_during_a_save_and_drafts_of_notes(page, console):
    mode, twin = console.failing("the lift is stuck"), console.failing("nobody signs for it")
    page.goto(f"/modes/{mode}")
    cause = page.get_by_label("Root cause")
    cause.fill("Old")
    with held_back(page, "**/note"):
        cause.press("Control+Enter")
        page.keyboard.type(" cab")
    expect(page.get_by_text("cause: Old")).to_be_visible()
    page.keyboard.type("les")
    page.get_by_label("Mode to merge in").select_option(twin)
    press(page, "Merge in")
    expect(page.get_by_text("merged by ana")).to_be_visible()
    page.reload()
    expect(cause).to_have_value("Old cables")
    press(page, "Save")
    expect(page.get_by_text("cause: Old cables")).to_be_visible()


@sweep
def test_undoing_a_merge_gives_each_mode_its_notes_back(page, console):
    mode, merged = console.failing("the van has no fuel"), console.failing("labels peel off")
    console.post(f"/api/modes/{merged}/note", json={"cause": "Glue", "owner": "bo"})
    before = [console.read(f"/api/modes/{each}") | {"history": []} for each in (mode, merged)]
    console.post(f"/api/modes/{mode}/merge", json={"ids": [merged]})
    page.goto(f"/modes/{mode}")
    press(page, "Undo the merge")
    page.wait_for_url(f"**/{merged}")
    assert [console.read(f"/api/modes/{e}") | {"history": []} for e in (mode, merged)] == before


@sweep
def test_text_whose_field_is_gone_is_kept(page, console):
    mode, larger = console.failing("a pallet fell over"), console.failing("wrong dock again")
    page.goto("/modes?limit=1000")
    page.locator(f"#cause-{larger}").click()
    page.keyboard.type("Bad signs")
    with held_back(page, "**/note"):  # its reply brings the page up to date
        page.keyboard.press("Control+Enter")
        page.locator(f"#cause-{mode}").click()
        page.keyboard.type("Too hi")
        console.post(f"/api/modes/{larger}/merge", json={"ids": [mode]})
    rescued = page.get_by_label("Text that was not sent")
    expect(rescued).to_be_focused()
    page.keyboard.type("gh")
    expect(rescued).to_have_value("Too high")


@sweep
def test_a_forks_edits_outlast_other_tabs_and_make_one_fork(page, console):
    console.run("clerk", [["echo", {"value": 1, "note": "old"}]], "drafted")
    page.goto("/runs/drafted?step=1&tab=fork")
    page.get_by_label("Arguments of echo").fill('{"value": 2}')
    page.locator("#tab-prompt").click()
    expect(page.locator(".message").first).to_be_visible()
    page.locator("#tab-fork").click()
    expect(page.get_by_label("Arguments of echo")).to_have_value('{"value": 2}')
    # Two separate clicks, the second while the fork's page is loading.
    page.get_by_role("button", name="Fork from").evaluate(
        "button => { addEventListener('beforeunload', () => setTimeout(() => button.click()));"
        "button.click(); }"
    )
    page.wait_for_url(re.compile("fork-"))
    [fork] = console.read("/api/runs", search="drafted.fork")
    assert console.until(fork["id"], "completed")["steps"][0]["actions"][0]["args"] == {"value": 2}


@sweep
def test_a_second_click_on_pause_does_not_resume(page, console):
    console.run("support", "18", "pausing")
    page.goto("/runs/pausing")
    place = page.locator("#pause").bounding_box()
    for _ in range(2):
        page.mouse.click(place["x"] + 9, place["y"] + 9)
        expect(page.locator("#resume")).to_be_enabled()
    expect(page.locator(".obstacle")).to_contain_text("The run is paused")
    assert "resumed" not in [event["type"] for event in console.read("/api/runs/pausing/events")]


@sweep
def test_the_owner_is_asked_for_a_name_once_and_can_sign_out(browser, console):
    ids = tickets(console, "named", 2)
    with visiting(browser, console, console.token) as page:
        page.goto("/inbox?search=named-")
        press(card(page, ids[0]), "Approve")
        page.keyboard.press("Escape")
        expect(page.locator("form[aria-busy]")).to_have_count(0)
        assert console.state(ids[0])["decisions"] == []
        press(card(page, ids[0]), "Approve")
        page.get_by_label("Who are you?").fill("Olga")
        page.keyboard.press("Enter")
        expect(card(page, ids[0])).to_contain_text("Approved by Olga")
        page.reload()
        press(card(page, ids[1]), "Reject")
        expect(card(page, ids[1])).to_contain_text("Rejected by Olga")

        press(page, "Sign out")
        page.get_by_label("Token").fill("not the token")
        press(page, "Sign in")
        expect(page.locator("#refusal")).to_contain_text("That token is wrong")


@sweep
def test_the_keyboard_stays_near_a_button_that_is_disabled_by_its_press(page, console):
    console.run("support", "18", "focus-kept")
    page.goto("/runs/focus-kept")
    page.locator("#pause").press("Enter")
    expect(page.locator("#pause")).to_be_disabled()
    expect(page.locator("#summary")).to_be_focused()
    console.post("/api/runs/focus-kept/resume", json={"by": "bo"})
    expect(page.locator("#pause")).to_be_enabled()
    expect(page.locator("#summary")).to_be_focused()


@sweep
def test_a_list_moves_only_once_its_reader_leaves_it_or_asks(page, console):
    links, offer = page.locator("#runs [data-row]"), page.get_by_role("button", name="Show changes")
    console.run("support", "17", "listed-1")
    page.goto("/runs?search=listed-")
    links.hover()
    console.run("support", "17", "listed-2")
    expect(offer).to_be_visible()
    expect(links).to_have_text(["listed-1"])
    page.mouse.move(0, 0)
    expect(links).to_have_text(["listed-2", "listed-1"])
    expect(offer).to_be_hidden()
    page.keyboard.press("j")
    console.run("support", "17", "listed-3")
    expect(offer).to_be_visible()
    expect(links).to_have_count(2)
    offer.click()
    expect(links).to_have_text(["listed-3", "listed-2", "listed-1"])


@sweep
def test_a_phone_offers_a_new_order_of_modes_and_takes_a_note_at_once(browser, console, team):
    def fail(message, number):
        return console.failing(message, f"{message} {number}", tenant="reordered")

    fail("the crane has toppled", 1)
    with visiting(browser, console, team["bo"], is_mobile=True, **PHONE) as page:
        page.goto("/report?all=1&tenant=reordered")
        titles = page.locator("#report [data-row]")
        fail("no ink is left", 1), fail("no ink is left", 2)
        expect(page.get_by_role("button", name="Show changes")).to_be_visible()
        expect(titles).to_have_text([re.compile("crane")])
        page.get_by_text("Add an owner").tap()
        page.keyboard.type("Bo")
        page.keyboard.press("Control+Enter")
        expect(titles).to_have_text([re.compile("ink"), re.compile("crane")])
        expect(page.locator("tr", has_text="crane").locator("summary").last).to_contain_text("Bo")


@sweep
def test_new_steps_do_not_push_the_pane_down_on_a_phone(browser, console, team):
    more = [["echo", {"value": number}] for number in range(4)]
    console.start("clerk", [["hold", {"until": "pushed"}], *more], "pushing")
    with visiting(browser, console, team["bo"], **PHONE) as page:
        page.goto("/runs/pushing?step=0")
        gap = "() => pane.getBoundingClientRect().top - travel.getBoundingClientRect().top"
        before = page.evaluate(gap)
        (console.folder / "pushed").touch()
        expect(page.locator("#step-5")).to_contain_text("echo")
        assert page.evaluate(gap) == before
