"""The report's pages over two past weeks, and a fix's life after them."""

import json
import os
import re
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from support.browsing import press
from support.consoles import PROGRAM

pytestmark = pytest.mark.sweep

JAM = "Error: the conveyor is jammed"


def record(agent, weeks_ago, success, result="ok", version="1.4"):
    call = {"id": "1", "type": "function", "function": {"name": "get_box", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Pack it."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": result},
        {"role": "assistant", "content": "Done."},
    ]
    started_at = (datetime.now(UTC) - timedelta(weeks=weeks_ago)).isoformat()
    about = {"agent": agent, "version": version, "started_at": started_at, "tenant": "weekly"}
    return about | {"success": success, "messages": messages}


def add(console, records):
    lines = (json.dumps(each | {"id": os.urandom(8).hex()}) for each in records)
    subprocess.run(
        [PROGRAM, "import", "-"],
        input="\n".join(lines).encode(),
        env=console.environment,
        check=True,
    )


@pytest.fixture(scope="module")
def jam(console):
    """The mode's id. It is in 10% and then 40% of packer's runs, and fails 1% and then 20%."""
    packing = [
        record("packer", weeks_ago, number >= failed, JAM if number < jammed else "ok")
        for weeks_ago, failed, jammed in ((2, 1, 10), (1, 20, 40))
        for number in range(100)
    ]
    add(console, packing + [record("retired", 2, False) for _ in range(40)])
    return console.read("/api/modes", agent="packer")[0]["id"]


@pytest.mark.usefixtures("jam")
def test_the_headline_compares_an_agent_with_itself(page):
    page.goto("/report?tenant=weekly&week=last")
    expect(page.locator(".lead")).to_contain_text("(80%; 99% the week before")
    expect(page.locator(".figure").first).to_contain_text("99% before")
    expect(page.locator(".chart", has_text="Completion rate").locator(".value")).to_have_text(
        ["99%", "80%"]
    )


def test_a_trend_says_what_its_chart_shows(page, jam):
    page.goto(f"/modes/{jam}?week=last")
    shown = page.locator(".rates text").all_text_contents()
    assert shown in (["10%", "40%"], ["1%", "20%"])
    expect(page.locator("#mode header").first).to_contain_text("escalating " + " to ".join(shown))


@pytest.mark.usefixtures("jam")
def test_a_week_shows_its_dates_and_names_its_download(page):
    day = datetime.now(UTC) - timedelta(weeks=1)
    monday = day - timedelta(days=day.weekday())
    page.goto("/report?week=last")
    dates = f"{monday:%a %d %b %Y} to {monday + timedelta(days=6):%a %d %b %Y}, UTC"
    expect(page.locator("#dates")).to_have_text(dates)
    page.get_by_text("Download", exact=True).click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Spreadsheet").click()
    assert re.fullmatch(rf"report-.*{day:%G-W%V}\.csv", download.value.suggested_filename)


@pytest.mark.usefixtures("jam")
def test_the_report_of_all_time_says_which_counts_are_not_the_weeks(page):
    page.goto("/report?tenant=weekly&all=1")
    expect(page.locator("#report")).to_contain_text("21 failed runs in the whole period")


def test_a_fix_is_tested_only_by_a_version_that_has_it(page, console, jam):
    def last_week():
        page.goto("/report?tenant=weekly&week=last")
        return page.locator("#report").inner_text()

    before, about = last_week(), page.locator("#mode header").first
    page.goto(f"/modes/{jam}")
    page.get_by_label("Fixed in version").fill("1.5")
    press(page, "Resolve")
    expect(about).to_contain_text("The fix in version 1.5 is untested: no run since has had it")
    assert last_week() == before

    older = [record("packer", 0, False, JAM, each) for each in ("1.4.1-hotfix", "1.5.0-rc1", "")]
    add(console, [*older, record("packer", 0, True, version="1.5.0")])
    page.goto(f"/modes/{jam}")
    expect(about).to_contain_text("The fix in version 1.5 has held for 1 run")
    add(console, [record("packer", 0, False, JAM, "1.10")])
    expect(about).to_contain_text("regressed in version 1.10")
    for button, status in (("Ignore", "ignored"), ("Reopen", "regressed")):
        press(page, button)
        expect(about.locator(".badge")).to_have_text(status)
