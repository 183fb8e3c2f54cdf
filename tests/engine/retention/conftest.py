from dataclasses import replace

import pytest

from backtrail import Engine, Retention
from backtrail.engine.log import catalog
from backtrail.engine.nats.archived_log import ArchivedLog
from support.retention import Shop


@pytest.fixture(autouse=True)
def short_lease(monkeypatch):
    monkeypatch.setattr(catalog, "LEASE", 0.02)


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def retention(engine):
    return Retention(engine)


@pytest.fixture
async def elsewhere(engine, tmp_path):
    """An engine on the same server that has a home of its own, as on another machine."""
    server = replace(engine.backend.server, home=tmp_path / "elsewhere")
    server.home.mkdir()
    log = await ArchivedLog.on(server, engine.log.requester.client)
    async with Engine(backend=replace(engine.backend, log=log, server=server)) as other:
        yield other
