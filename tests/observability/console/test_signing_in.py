"""What each kind of token gets in a browser."""

import pytest
from playwright.sync_api import expect

from backtrail.observability.console.tokens import TokenStore
from support.browsing import card, press, visiting

pytestmark = pytest.mark.sweep


def test_an_exporters_token_signs_nobody_in(browser, console):
    with visiting(browser, console, "none") as page:
        page.goto("/inbox")
        page.get_by_label("Token").fill(console.ingest_token)
        press(page, "Sign in")
        expect(page.get_by_role("alert")).to_contain_text("may only send traces")


@pytest.mark.parametrize(
    ("role", "offered"),
    [
        ("viewer", set()),
        ("approver", {"Approve", "Cancel", "Send"}),
        ("admin", {"Approve", "Cancel", "Send", "Fork from step 2"}),
    ],
)
def test_a_role_is_offered_what_it_may_do(browser, console, role, offered):
    console.run("support", "18", "on-offer")
    with visiting(browser, console, console.add_token(f"a {role}", role)) as page:
        buttons = set()
        for tab in ("step", "fork"):
            page.goto(f"/runs/on-offer?tab={tab}")
            buttons |= set(page.get_by_role("button").all_inner_texts())
        expect(page.locator("#who")).to_have_text(f"a {role} {role}")
    assert buttons & {"Approve", "Cancel", "Send", "Fork from step 2"} == offered


def test_a_revoked_token_decides_nothing_from_an_open_page(browser, console):
    console.run("support", "18", "revoked")
    with visiting(browser, console, console.add_token("leaver", "approver")) as page:
        page.goto("/inbox?search=revoked")
        TokenStore(console.folder / "home").revoke("leaver")
        expect(page.locator("#banner")).to_contain_text("You are signed out")
        press(page, "Approve")
        expect(page.get_by_role("alert")).to_contain_text("nothing was stored")
        page.reload()
        expect(page.locator("#refusal")).to_contain_text("no longer valid")
    assert console.state("revoked")["decisions"] == []


def test_a_proxy_signs_its_user_in(browser, console, second_console):
    console.add_token("flo@example.com", "approver")
    console.run("support", "18", "by-proxy")
    headers = {"x-forwarded-email": "flo@example.com"}
    with visiting(browser, second_console, "none", extra_http_headers=headers) as page:
        page.goto("/inbox?search=by-proxy")
        press(page, "Reject")
        expect(card(page, "by-proxy")).to_contain_text("Rejected by flo@example.com")
        expect(page.get_by_role("button", name="Sign out")).to_have_count(0)


def test_a_tenant_goes_from_its_report_to_its_runs(browser, console):
    mode = console.failing("the tram has left", "tram-ours", tenant="ours")
    console.failing("the tram has left", "tram-theirs", tenant="theirs")
    notes = {"title": "Theirs again", "cause": "Theirs is late"}
    console.post(f"/api/modes/{mode}/note", json=notes).raise_for_status()
    with visiting(browser, console, console.add_token("ours", "approver", "ours")) as page:
        page.goto("/")
        for link in ("Report", "the tram has left", "List them", "tram-ours", "Failure mode"):
            with page.expect_navigation() as navigation:
                page.get_by_role("link", name=link).first.click()
            assert navigation.value.ok, link
            assert "theirs" not in page.content().lower(), link
        expect(page.locator(".figure b").first).to_have_text("1")
        expect(page.locator("main").get_by_role("button")).to_have_count(0)
        page.goto("/runs?search=again")
        expect(page.locator("#runs")).to_contain_text("No run matches")
        page.goto("/inbox")
        expect(page.locator("#rest")).to_contain_text("Nothing waits for you")
        assert page.goto("/runs/tram-theirs").status == 404


def test_a_page_does_not_act_for_the_next_person_to_sign_in(page, console, team):
    console.run("support", "18", "two-tabs")
    page.goto("/inbox?search=two-tabs")
    page.get_by_label("Reason").fill("Ana's words")
    page.context.new_page().goto(f"/?token={team['bo']}")
    press(page, "Approve")
    expect(page.get_by_role("alert")).to_contain_text("nothing was stored")
    assert console.state("two-tabs")["decisions"] == []
    page.reload()
    expect(page.locator("#who")).to_contain_text("bo")
    expect(page.get_by_label("Reason")).to_be_empty()


def test_a_viewer_cannot_type_a_note(browser, console):
    mode = console.failing("the lift is stuck")
    with visiting(browser, console, console.add_token("onlooker", "viewer")) as page:
        page.goto(f"/modes/{mode}")
        expect(page.locator("[name=cause]")).not_to_be_editable()
