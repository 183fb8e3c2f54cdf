"""JetStream's side of what the simulator assumes about lost acks and late appends."""

import asyncio

import pytest

from backtrail.engine.log.protocol import Conflict
from backtrail.engine.nats import fetch, requests
from backtrail.events import START
from support.log_notes import notes, texts
from support.proxy import Proxy


@pytest.fixture
async def proxy(server, monkeypatch):
    monkeypatch.setattr(requests, "ANSWER_WITHIN", 0.2)
    async with Proxy(server.port).serving() as proxy:
        yield proxy


@pytest.fixture
async def far(proxy, open_log):
    """The log as seen through the proxy."""
    return await open_log(proxy.url)


@pytest.fixture
async def near(open_log):
    return await open_log()


async def landed(log, journal):
    while not (tail := await log.read(journal)).events:  # noqa: ASYNC110
        await asyncio.sleep(0.005)
    return tail.end


@pytest.mark.parametrize("followed_by", [(), ("rival",)])
async def test_a_commit_whose_ack_was_lost_succeeds_once(proxy, far, near, journal, followed_by):
    proxy.loses_replies = True
    append = asyncio.create_task(far.append(journal, START, notes("mine")))
    end = await landed(near, journal)
    if followed_by:
        await near.append(journal, end, notes(*followed_by))
    assert not append.done()
    proxy.cut()
    assert await append == end
    assert await texts(near, journal) == ["mine", *followed_by]


async def test_a_large_commit_outlasts_a_lost_ack(proxy, far, near, journal, server):
    text = "x" * 3 * server.config["max_payload"]
    proxy.loses_replies = True
    proxy.passes_requests.clear()
    append = asyncio.create_task(far.append(journal, START, notes(text)))
    await proxy.holds_request.wait()
    proxy.passes_requests.set()
    proxy.cut()
    assert (await append).events == 1
    assert await texts(near, journal) == [text]


async def test_a_delayed_commit_that_lost_the_race_is_a_conflict(proxy, far, near, journal):
    proxy.passes_requests.clear()
    append = asyncio.create_task(far.append(journal, START, notes("late")))
    await proxy.holds_request.wait()
    await near.append(journal, START, notes("rival"))
    proxy.passes_requests.set()
    with pytest.raises(Conflict):
        await append
    assert await texts(near, journal) == ["rival"]


async def test_a_commit_can_land_after_its_sender_has_gone(proxy, far, near, journal):
    proxy.passes_requests.clear()
    append = asyncio.create_task(far.append(journal, START, notes("late")))
    await proxy.holds_request.wait()
    append.cancel()
    await far.requester.client.close()
    assert await texts(near, journal) == []
    proxy.passes_requests.set()
    await landed(near, journal)
    with pytest.raises(Conflict):
        await near.append(journal, START, notes("rival"))
    assert await texts(near, journal) == ["late"]


async def test_many_large_reads_at_once_do_not_get_the_client_dropped(engine, journal):
    log, text = engine.log, "x" * 16 * 2**20
    await log.append(journal, START, notes(text))
    assert await asyncio.gather(*(texts(log, journal) for _ in range(12))) == [[text]] * 12
    assert log.requester.client.stats["reconnects"] == 0


async def test_a_read_outlasts_a_consumer_on_a_dead_node(near, journal, monkeypatch):
    monkeypatch.setattr(fetch, "ANSWER_WITHIN", 0.1)
    end = START
    for _ in range(40):
        end = await near.append(journal, end, notes("x"))
    api, dead = near.requester.api, [asyncio.Event()]

    async def unanswered_once(operation, *rest, **options):
        if operation.startswith("CONSUMER.CREATE") and dead:
            await dead.pop().wait()
        return await api(operation, *rest, **options)

    near.requester.api, near.requester.is_clustered = unanswered_once, True
    assert (await texts(near, journal), dead) == (["x"] * 40, [])


@pytest.mark.parametrize("text", ["small", "x" * 100_000], ids=["a commit", "a large value"])
async def test_one_stale_answer_from_a_cluster_is_not_taken_for_damage(near, journal, text):
    await near.append(journal, await near.append(journal, START, notes(text)), notes("last"))
    api, stale = near.requester.api, [{}]

    async def after_a_change_of_leader(operation, query, missing=0):
        is_asked = "OBJ_" in operation if len(text) > 5 else "seq" in query
        return stale.pop() if is_asked and stale else await api(operation, query, missing)

    near.requester.api, near.requester.is_clustered = after_a_change_of_leader, True
    assert (await texts(near, journal), stale) == ([text, "last"], [])
