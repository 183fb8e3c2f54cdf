"""A page holds everything that the log did when it was asked for."""

import asyncio
import re
import shutil

import httpx
import pytest

from backtrail import Agent, Call, Reply, tool
from backtrail.engine.retention.forgetting import forget
from backtrail.observability.console import status
from backtrail.observability.console.app import create_app
from backtrail.observability.console.services import ConsoleServices
from support.console_app import clerk, support
from support.waiting import eventually

TOKEN = "t" * 16


@pytest.fixture
async def client(engine, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # the app keeps its ledger there
    services = ConsoleServices(engine)
    async with httpx.AsyncClient(
        transport=httpx.ASGITransport(create_app(services, TOKEN)),
        base_url="http://localhost",
        headers={"authorization": f"Bearer {TOKEN}"},
    ) as client:
        yield client
    await services.queries.close()


async def linked_runs(client, path):
    page = (await client.get(path)).raise_for_status().text
    return set(re.findall(r'href="/runs/(\w+)"', page))


@pytest.mark.parametrize("path", ["/", "/report", "/modes", "/sql?q=SELECT run_id FROM runs"])
async def test_a_run_is_shown_once_it_is_stored_and_until_it_is_forgotten(engine, client, path):
    await engine.run(support, "99", id="early")
    assert await linked_runs(client, path) == {"early"}
    await engine.run(clerk, [["complain", {"message": "the parcel is frozen"}]], id="late")
    assert await linked_runs(client, path) == {"early", "late"}
    await forget(engine, "early")
    assert await linked_runs(client, path) == {"late"}


async def test_the_status_follows_the_log(engine, client):
    before = (await client.get("/api/status")).json()
    await engine.run(support, "18")
    after = (await client.get("/api/status")).json()
    assert (before["inbox"], after["inbox"]) == (0, 1)
    assert before["version"] != after["version"]
    assert f'data-version="{after["version"]}"' in (await client.get("/inbox")).text


async def test_tables_that_vanish_are_made_again_while_the_log_is_idle(engine, monkeypatch):
    monkeypatch.setattr(status, "_MOST_COMMITS_BEHIND", 0)
    await engine.run(support, "99")
    monitor = status.StatusMonitor(services := ConsoleServices(engine))
    await monitor.status()
    shutil.rmtree(engine.home / "analytics")
    assert await services.review.lag() > 0

    async def caught_up():
        return await services.review.lag() == 0

    keeping_up = asyncio.create_task(monitor.keep_up())
    await eventually(caught_up, "the tables to return", timeout=10)
    keeping_up.cancel()


async def test_a_write_in_doubt_shows_its_error_as_recorded(engine, client):
    @tool
    def pay() -> str:
        """Send money."""
        raise TimeoutError("no reply to `pay --now`")

    await engine.run(Agent("payer", lambda run: Reply(calls=[Call("pay", {})]), tools=[pay]), "go")
    assert "no reply to `pay --now`" in (await client.get("/inbox")).text
