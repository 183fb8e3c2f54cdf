"""Someone with only a browser is never sent to the command line."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from backtrail import Debugger, Engine
from support.browsing import visiting
from support.consoles import APP, serving
from support.history import History, Run, broken, healthy
from support.nats import stop_embedded
from support.refund_desk import desk

pytestmark = pytest.mark.sweep

COMMAND = re.compile(r"backtrail [a-z]+|(?<![\w-])--[a-z]+.{0,20}")
PAGES = "/runs", "/inbox", "/report", "/modes", "/unexplained", "/evals", "/sql", "/compare"


def commands_in(page, console, addresses):
    def text(address):
        if not address.startswith("/report."):
            page.goto(address)
            return page.locator("body").inner_text()
        download = console.get(address).raise_for_status().text
        return download.rpartition("</style>")[2]  # CSS variables look like options

    return {address: found for address in addresses if (found := COMMAND.findall(text(address)))}


def reports(*queries):
    kinds = "", ".html", ".md", ".txt", ".digest", ".csv"
    return [f"/report{kind}?{query}" for kind in kinds for query in queries]


async def add_runs(home):
    async with Engine(home) as engine:
        guessed = Run("imported", imported=True).call("update_order", effect=None).end()
        await History(engine).add(broken("a"), healthy("b").verdict(False), guessed.verdict(False))
        await engine.run(agent := desk([]), "late o1", id="evaluated")
        await Debugger(engine).evaluate(agent, runs=["evaluated"], id="tried")


@pytest.fixture
def console(tmp_path):
    """With no runs, unlike the one that the other tests share."""
    with serving(tmp_path, APP) as console:
        yield console
    stop_embedded(tmp_path)


def test_no_page_or_download_names_a_command(browser, console):
    with (
        visiting(browser, console, console.token) as page,
        ThreadPoolExecutor() as other_thread,  # Playwright has this one's event loop
    ):
        assert commands_in(page, console, [*PAGES, *reports("", "agent=nobody")]) == {}

        other_thread.submit(asyncio.run, add_runs(console.folder / "home")).result()
        console.run("clerk", [["wire", {"amount": 5}]], "in-doubt")
        details = "/runs/a", "/runs/in-doubt", "/evals/cases?a=tried", "/evals/cases?a=typo"
        addresses = [*PAGES, *details, *reports("all=1", "week=2001-W01")]
        assert commands_in(page, console, addresses) == {}

        # These are the places where the command line's report suggests a command.
        markdown = console.get("/report.md?all=1").text
        assert "write is in doubt" in markdown
        assert "write is a guess from their names" in markdown
