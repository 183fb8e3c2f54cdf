"""A page holds everything that the log did when it was asked for."""

import asyncio
import re
import shutil

import httpx
import pytest

from backtrail import Agent, Breaker, Call, Limits, Reply, tool
from backtrail.engine.retention.forgetting import forget
from backtrail.events import Observation
from backtrail.events.errors import make_error
from backtrail.observability.console import status
from backtrail.observability.console.app import create_app
from backtrail.observability.console.obstacles import obstacles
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
    await forget(engine, ["early"])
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


async def test_a_card_tells_of_its_tenants_breaker_and_of_expiry(engine, client):
    @tool(approve=True, breaker=Breaker(failures=1, cooldown=3600))
    def pay() -> None:
        """Send money."""

    def payer(**limits):
        reply = Reply(calls=[Call("pay", {})])
        return Agent("payer", lambda run: reply, tools=[pay], limits=Limits(**limits))

    for tenant in ("busy", "calm"):
        await engine.run(payer(), "go", id=tenant, tenant=tenant)
    await engine.run(payer(wait=3600), "go", id="late")
    error = make_error("tool", "rate_limit", "TooMany", "Slow down.")
    refused = Observation(at=engine.services.clock(), call_id="c", tool="pay", error=error)
    await engine.services.breakers.report(pay, refused, True, (), "busy")

    said = {c["run_id"]: " ".join(c["obstacles"]) for c in (await client.get("/api/inbox")).json()}
    assert [run_id for run_id in said if "breaker" in said[run_id]] == ["busy"]
    late = await engine.load("late")
    all_well = {"is_late": False, "has_worker": True, "breaker_is_open": False}
    found = obstacles(late, late.waiting[0], late.started_at + 7200, **all_well)
    assert "has run out" in next(found)


@pytest.mark.sweep
async def test_a_decision_cut_off_by_an_outage_says_so_and_is_not_sent_later(
    engine, client, monkeypatch
):
    await engine.run(support, "18", id="cut-off")
    back, append = asyncio.Event(), engine.log.append

    async def going_away(*arguments):
        monkeypatch.setattr(engine.log, "ends", back.wait)
        await back.wait()
        return await append(*arguments)

    monkeypatch.setattr(engine.log, "append", going_away)
    reply = await client.post("/api/runs/cut-off/approve", json={"call_id": "c2-1"})
    assert (reply.status_code, "may have been stored" in reply.text) == (503, True)
    back.set()
    await asyncio.sleep(0.2)
    assert (await engine.load("cut-off")).decisions == ()


async def test_a_forgotten_run_is_not_served_from_the_cache(engine, client):
    await engine.run(support, "99", id="gone")
    (await client.get("/runs/gone")).raise_for_status()
    await forget(engine, ["gone"])
    for path in ("/runs/gone", "/compare?a=gone&b=gone"):
        assert (await client.get(path)).status_code == 404


async def test_compare_reads_each_run_once(engine, client, monkeypatch):
    for run_id in "ab":
        await engine.run(support, "99", id=run_id)
    read, journals = engine.log.read, []

    def noting(journal, *position):
        journals.append(journal.name)
        return read(journal, *position)

    monkeypatch.setattr(engine.log, "read", noting)
    (await client.get("/compare?a=a&b=b")).raise_for_status()
    assert (journals.count("a"), journals.count("b")) == (1, 1)
