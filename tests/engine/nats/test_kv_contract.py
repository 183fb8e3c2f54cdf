import asyncio
from uuid import uuid4

import pytest

from backtrail.engine.coordination.memory import MemoryKeyValue
from backtrail.engine.nats.kv import NatsKeyValue


@pytest.fixture
async def nats_kv(open_log):
    requester = (await open_log()).requester
    return await NatsKeyValue.open(requester, 1, "board")


@pytest.fixture(params=["memory", "nats"])
def kv(request, nats_kv):
    return MemoryKeyValue() if request.param == "memory" else nats_kv


@pytest.fixture
def key():
    return f"breaker.{uuid4().hex}"


async def test_an_unknown_key_has_revision_zero(kv, key):
    assert await kv.get(key) == (0, None)


async def test_values_come_back_with_rising_revisions(kv, key):
    last = 0
    for value in {"a": [1, 2.5, "é\0"]}, {}, None, "", 0, False:
        revision = await kv.put(key, value)
        assert revision > last
        assert await kv.get(key) == (revision, value)
        last = revision


async def test_a_put_at_another_revision_changes_nothing(kv, key):
    assert await kv.put(key, "early", 7) is None
    first = await kv.put(key, "first", 0)
    await kv.put(f"{key}-other", "elsewhere")
    second = await kv.put(key, "second", first)
    for wrong in 0, first, second + 1:
        assert await kv.put(key, "wrong", wrong) is None
    assert await kv.get(key) == (second, "second")


async def test_one_of_many_racing_writers_wins(kv, key):
    revisions = await asyncio.gather(*(kv.put(key, number, 0) for number in range(20)))
    [won] = [(revision, number) for number, revision in enumerate(revisions) if revision]
    assert await kv.get(key) == won


async def test_nats_declines_a_value_over_its_payload_limit(nats_kv, key, server):
    revision = await nats_kv.put(key, "small")
    assert await nats_kv.put(key, "x" * server.config["max_payload"]) is None
    assert await nats_kv.get(key) == (revision, "small")
