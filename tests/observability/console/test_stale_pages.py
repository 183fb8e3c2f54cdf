"""What a person sends is taken for what they saw, though the run has moved on since."""

import time

import pytest
from playwright.sync_api import expect

from support.browsing import card, not_updating, press
from support.nats import wait_until

pytestmark = pytest.mark.sweep


def test_a_second_approval_does_not_pass_for_that_of_a_later_request(page, console):
    def approve(run_id):
        return console.post(f"/api/runs/{run_id}/approve", json={"call_id": "c1-1", "by": "bo"})

    for run_id in ("declined", "anew"):
        console.run("clerk", [["settle", {"order": "anew"}]], run_id)
    approve("declined")
    console.until("declined", "failed")
    with not_updating(page):
        page.goto("/inbox?search=anew")
        approve("anew")
        wait_until(lambda: "declined" in console.get("/runs/anew").text, "the second request")
        press(card(page, "anew"), "Approve")
        expect(page.get_by_role("alert")).to_contain_text("Approved by bo. The call now asks again")
    assert '"decided": 1' in approve("anew").json()["message"]
    assert console.paid("anew") == []

    again = card(page, "anew").filter(has_text="may have changed", has_not_text="Yours was not")
    press(again, "Approve")
    console.until("anew", "failed")
    assert console.paid("anew") == [1]


def test_a_message_is_not_taken_for_the_answer_to_a_question(page, console):
    calls = [["hold", {"until": "ask-now"}], ["ask_person", {"question": "Pay it all?"}]]
    console.start("clerk", calls, "unasked")
    page.goto("/runs/unasked")
    page.get_by_label("Message").fill("yes, and be brief")
    (console.folder / "ask-now").touch()
    console.until("unasked", "waiting")
    press(page, "Send")
    expect(page.get_by_role("alert")).to_contain_text("would take this as the answer")
    expect(page.get_by_label("Message")).to_have_value("yes, and be brief")
    page.get_by_label("Answer", exact=True).fill("no")
    press(page, "Answer")
    assert console.until("unasked", "completed")["output"] == "no"


def test_another_step_brings_a_finding_that_was_made_meanwhile(page, console):
    console.run("clerk", [["echo", {"value": n}] for n in (1, 2)], "meanwhile")
    page.goto("/runs/meanwhile?step=0")
    finding = {"passed": False, "step": 2, "cause": "It echoed twice", "by": "bo"}
    console.post("/api/runs/meanwhile/verdict", json=finding).raise_for_status()
    page.keyboard.press("j")
    expect(page.locator("#summary")).to_contain_text("It echoed twice")


def test_a_button_that_takes_anothers_place_in_the_review_takes_no_click(page, console):
    mode = console.failing("the gate will not shut")
    with not_updating(page):
        page.goto(f"/modes/{mode}")
        console.post(f"/api/modes/{mode}/resolve", json={}).raise_for_status()
        # Nothing ends the pause, however slow this machine is.
        page.evaluate(
            "() => { const set = setTimeout; setTimeout = (f, ms) => ms == 1000 || set(f, ms) }"
        )
    expect(page.get_by_role("button", name="Reopen")).to_have_attribute("aria-disabled", "true")


def test_a_stream_that_was_refused_is_asked_for_again(page, console):
    console.start("chatty", "Hello", "refused-stream")
    page.route("**/stream*", lambda route: route.fulfill(status=503), times=1)
    page.goto("/runs/refused-stream")
    expect(page.locator("#streaming")).to_contain_text("thinking")
    (console.folder / "refused-stream").touch()


def test_the_banner_is_in_sight_far_down_a_page(page):
    page.route("**/api/status", lambda route: route.abort())
    page.goto("/reference")
    page.locator(".route").last.scroll_into_view_if_needed()
    expect(page.locator("#banner p")).to_be_in_viewport()


def test_a_verdict_that_was_begun_replaces_none_that_came_meanwhile(page, console):
    console.run("support", "17", "begun")
    page.goto("/runs/begun")
    page.get_by_text("Judge", exact=True).click()
    page.get_by_label("Did it do its job?").fill("Too late")
    console.post("/api/runs/begun/verdict", json={"passed": True, "by": "bo"}).raise_for_status()
    page.locator("#step-1").click()
    expect(page.locator("#summary")).to_contain_text("Judged as passed by bo")
    press(page, "It did not")
    expect(page.get_by_role("alert")).to_contain_text("you had not seen this")
    assert console.state("begun")["outcome"] == "completed"
    press(page, "It did not")
    expect(page.locator("#summary .badge")).to_have_text("failed")


def test_a_second_tap_does_not_overrule_a_conflict(page, console):
    console.run("support", "17", "tapped")
    page.clock.install()
    page.goto("/runs/tapped")
    page.get_by_text("Judge", exact=True).click()
    console.post("/api/runs/tapped/verdict", json={"passed": True, "by": "bo"}).raise_for_status()
    page.clock.pause_at(time.time() + 60)
    press(page, "It did not")
    expect(page.locator("#judged")).to_be_visible()
    page.get_by_role("button", name="It did not").click(force=True)
    expect(page.get_by_role("alert")).to_contain_text("you had not seen this")
    assert console.state("tapped")["outcome"] == "completed"


def test_a_note_does_not_follow_a_merge_unasked(page, console):
    mode, larger = console.failing("the seal is torn"), console.failing("a hinge squeaks")
    page.goto(f"/modes/{mode}")
    page.locator("[name=fix]").fill("Tape it")
    merge = {"ids": [mode], "by": "bo"}
    console.post(f"/api/modes/{larger}/merge", json=merge).raise_for_status()
    expect(page.locator("#former")).to_contain_text(f"{mode} is now part of this mode")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text(f"bo merged this mode into {larger}")
    assert console.read(f"/api/modes/{larger}")["fix"] == ""
    expect(page.locator("#notes")).to_have_attribute("data-post", f"/api/modes/{larger}/note")
    press(page, "Save")
    expect(page.locator(".toast")).to_be_visible()
    assert console.read(f"/api/modes/{larger}")["fix"] == "Tape it"
    page.reload()
    expect(page.locator("#rescued")).to_be_hidden()
