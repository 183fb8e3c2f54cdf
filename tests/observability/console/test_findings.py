"""Findings, the queue of unexplained failures, and filters by tenant and metadata."""

import pytest
from playwright.sync_api import expect


def failing(console, input, run_id, **options):
    console.run("support", input, run_id, **options)
    console.post(f"/api/runs/{run_id}/verdict", json={"passed": False}).raise_for_status()


def test_filters_by_tenant_and_metadata(console):
    for tenant, plan in (("north", "pro"), ("north", "free"), ("south", "pro")):
        console.run("support", "18", f"{tenant}-{plan}", tenant=tenant, metadata={"plan": plan})
    whose = {"tenant": "north", "metadata": "plan=pro"}
    for path in ("/runs", "/inbox", "/report", "/sql", "/sql.csv", "/api/runs", "/api/inbox"):
        text = console.get(path, params=whose | {"q": "SELECT run_id FROM runs"}).text
        assert "north-free" not in text, path
        assert "south-pro" not in text, path
        assert ("1 run" if path == "/report" else "north-pro") in text, path
    for path in ("/runs", "/inbox", "/report", "/unexplained"):
        reply = console.get(path, params={"metadata": "plan"})
        assert (reply.status_code, 'value="plan"' in reply.text) == (400, True), path


def test_a_computed_finding_is_shown_at_its_step_and_on_its_mode(console):
    wanted = [{"name": "refund", "arguments": {"order": "17", "amount": 41}}]
    failing(console, "17", "short-paid", expected=wanted, tenant="expecting")
    text = console.get("/runs/short-paid").text
    assert "Failed at step 2" in text
    assert "The arguments wanted" in text
    assert (
        "from the expected calls"
        in console.get("/runs/short-paid/mode", follow_redirects=True).text
    )
    assert "<h3>finding" not in console.get("/runs/short-paid?tab=events").text  # it is in no log


@pytest.mark.sweep
def test_the_queue_is_worked_by_keyboard(page, console):
    for number in range(3):
        failing(console, "17", f"queued-{number}", tenant="queue")
    order = [run["id"] for run in console.read("/api/unexplained", tenant="queue")]
    page.goto("/unexplained?tenant=queue")
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.locator("#queued")).to_contain_text("1 of 3")
    page.keyboard.type("kmJust the wrong order")  # with no wait for step 1 to be shown
    expect(page.get_by_label("Cause")).to_have_value("Just the wrong order")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#queued")).to_contain_text("2 of 3")
    page.keyboard.press("n")
    expect(page.locator("#queued")).to_contain_text("3 of 3")
    page.keyboard.press("m")
    page.keyboard.press("Tab")
    mode = page.locator("#mode-choices option", has_text="the wrong order").get_attribute("value")
    page.keyboard.type(mode)
    page.keyboard.press("Control+Enter")
    expect(page.locator("#queue [data-row]")).to_have_text([order[1]])

    assert {run["id"] for run in console.read("/api/runs", mode=mode)} == {order[0], order[2]}
    page.goto(f"/runs/{order[0]}")
    expect(page.locator("#tab-step")).to_have_text("Step 1")
    expect(page.locator(".finding")).to_contain_text("marked by ana")
