from contextlib import AsyncExitStack
from uuid import uuid4

import nats
import pytest

from backtrail.engine.nats.stream_log import JetStreamLog
from backtrail.events import Journal
from support.nats import NatsServer


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Tests share it, so each uses journals of its own. A small payload limit keeps them quick."""
    config = {"max_payload": 2**16, "jetstream": {"store_dir": "store"}}
    with NatsServer(tmp_path_factory.mktemp("nats"), **config) as server:
        yield server


@pytest.fixture
async def open_log(server):
    async def ignore(error):
        pass

    async with AsyncExitStack() as clients:

        async def open_log(url=server.url):
            client = await nats.connect(url, reconnect_time_wait=0.01, error_cb=ignore)
            clients.push_async_callback(client.close)
            return await JetStreamLog.open(client)

        yield open_log


@pytest.fixture
def journal():
    return Journal(uuid4().hex)
