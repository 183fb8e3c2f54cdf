"""A page holds everything that the log did when it was asked for."""

import re

import httpx
import pytest

from backtrail.engine.retention.forgetting import forget
from backtrail.observability.console.app import create_app
from backtrail.observability.console.desk import Desk
from support.console_app import clerk, support

TOKEN = "t" * 16


@pytest.fixture
async def client(engine, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # the app keeps its ledger there
    desk = Desk(engine)
    async with httpx.AsyncClient(
        transport=httpx.ASGITransport(create_app(desk, TOKEN)),
        base_url="http://localhost",
        headers={"authorization": f"Bearer {TOKEN}"},
    ) as client:
        yield client
    await desk.queries.close()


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
