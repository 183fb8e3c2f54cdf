"""Pages that lag a large log. Here every log counts as large, and nothing warms the tables."""

import asyncio
import re

import httpx
import pytest

from backtrail.engine.retention.forgetting import forget
from backtrail.observability.console import editions
from backtrail.observability.console.app import create_app
from backtrail.observability.console.desk import Desk
from support.console_app import clerk, support

TOKEN = "t" * 16


@pytest.fixture
async def desk(engine, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # the app keeps its ledger there
    monkeypatch.setattr(editions, "LAGS_FROM", 0)
    await engine.run(support, "99", id="early")
    desk = Desk(engine)
    yield desk
    await desk.editions.close()
    await desk.queries.close()


@pytest.fixture
async def client(desk):
    async with httpx.AsyncClient(
        transport=httpx.ASGITransport(create_app(desk, TOKEN)),
        base_url="http://localhost",
        headers={"authorization": f"Bearer {TOKEN}"},
        follow_redirects=True,
    ) as client:
        yield client


async def listed(client, path="/", **headers):
    """The runs that a page links to, and whether it says that it is old."""
    page = (await client.get(path, headers=headers)).raise_for_status().text
    [label] = re.findall(r'<a id="age"[^>]*>', page)
    return set(re.findall(r'href="/runs/(\w+)"', page)), "hidden" not in label


async def test_a_page_that_lags_says_so_and_a_reload_catches_up(engine, client):
    assert await listed(client) == ({"early"}, False)
    await engine.run(support, "17", id="late")
    assert {run["id"] for run in (await client.get("/api/runs")).json()} == {"early", "late"}
    for path in ("/", "/?agent=support", "/sql?q=SELECT run_id FROM runs"):
        assert await listed(client, path) == ({"early"}, True)
    assert await listed(client, **{"cache-control": "max-age=0"}) == ({"early", "late"}, False)
    assert await listed(client) == ({"early", "late"}, False)


async def test_no_page_lacks_a_note_or_refuses_a_new_mode(engine, desk, client):
    await listed(client)
    await engine.run(clerk, [["complain", {"message": "the parcel is frozen"}]], id="late")
    [late, _] = await desk.review.runs()
    assert "frozen" in (await client.get(f"/modes/{late.mode_id}")).raise_for_status().text
    assert (await client.get("/modes/FM-00000000")).status_code == 404
    await desk.review.note(late.mode_id, cause="It is winter")
    assert "It is winter" in (await client.get("/modes")).text


async def test_the_background_catches_up_and_lets_a_run_be_forgotten(engine, desk, client):
    await listed(client)
    await engine.run(support, "17", id="late")
    warming = asyncio.create_task(desk.editions.keep_warm([]))
    async with asyncio.timeout(60):
        while await listed(client) != ({"early", "late"}, False):  # noqa: ASYNC110
            await asyncio.sleep(0.2)
        await forget(engine, "early")
    assert await listed(client) == ({"late"}, False)
    warming.cancel()
    await asyncio.wait([warming])
