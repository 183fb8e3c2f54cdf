"""A feed whose stream is at its size limit, and one that is stored in atomic batches."""

import json

import pytest

from backtrail import Agent, Feed, Reply
from backtrail.engine.nats import batches
from backtrail.engine.nats.feed_stream import feed_config
from backtrail.engine.ops.doctor import examine
from backtrail.observability.feed import publisher
from support.feed import published
from support.names import FEED_STREAM, NAMES
from support.waiting import eventually

LIMIT = 200_000
echo = Agent("echo", lambda run: Reply(answer=run.input))


@pytest.fixture
async def small(engine, monkeypatch):
    """The engine, after runs whose events would fill its feed's stream three times."""
    config = feed_config(NAMES) | {"max_bytes": LIMIT}
    monkeypatch.setattr(publisher.feed_stream, "feed_config", lambda names: config)
    monkeypatch.setattr(publisher, "_LOOK_FOR_ROOM_EVERY", 0.01)
    async with Feed(engine):
        pass
    for number in range(20):
        await engine.run(echo, "x" * 10_000, id=str(number))
    return engine


async def stored(engine):
    return (await engine.log.requester.api(f"STREAM.INFO.{FEED_STREAM}"))["state"]


async def test_it_waits_for_a_consumer_that_is_away_and_loses_nothing(small, caplog):
    jetstream = small.log.requester.client.jetstream()
    away = await jetstream.pull_subscribe(f"{NAMES.events}.>", "away", FEED_STREAM)
    await jetstream.pull_subscribe(f"{NAMES.events}.nobody.>", "idle", FEED_STREAM)
    async with Feed(small):
        await eventually(lambda: "its consumer 'away' has yet to acknowledge" in caplog.text)
        assert (await stored(small))["first_seq"] == 1
        [problem] = [each for each in await examine(small) if each.status == "problem"]
        assert (problem.check, "'away'" in problem.detail) == ("feed", True)

        runs = {str(n): list(range(1, (await small.load(str(n))).events + 1)) for n in range(20)}
        seen = {run_id: [] for run_id in runs}
        for _ in range(sum(map(len, runs.values()))):
            [message] = await away.fetch(1, 30)
            event = json.loads(message.data)
            seen[event["subject"]].append(event["position"])
            await message.ack()
    assert seen == runs


async def test_events_that_no_consumer_needs_make_way(small):
    await small.run(echo, "x" * LIMIT, id="larger than the stream")
    async with Feed(small):
        await published(small)
        await small.run(echo, "x", id="last")
        assert (await published(small))[-1]["subject"] == "last"
    state = await stored(small)
    assert LIMIT / 2 < state["bytes"] <= LIMIT
    assert state["last_seq"] == 22 * (await small.load("last")).events
    assert not [each for each in await examine(small) if each.status == "problem"]


@pytest.mark.parametrize("fault", [None, "a message is lost", "the answer is lost"])
async def test_batches_keep_each_event_once_and_in_order(engine, monkeypatch, fault):
    requester = engine.log.requester
    if not await batches.has_batches(requester):
        pytest.skip("Atomic batches need nats-server 2.12 or later.")
    for run_id in "abc":
        await engine.run(echo, "x", id=run_id)
    publish, sent = requester.client.publish, []

    async def unreliable(subject, body=b"", reply="", headers=None):
        if number := (headers or {}).get("Nats-Batch-Sequence"):
            sent.append(number)
            if fault == "a message is lost" and sent == ["1", "2"]:
                return
            if fault == "the answer is lost" and sent.count(number) == 1:
                reply = ""
        await publish(subject, body, reply, headers)

    monkeypatch.setattr(requester.client, "publish", unreliable)
    monkeypatch.setattr("backtrail.engine.nats.requests.ANSWER_WITHIN", 0.5)
    async with Feed(engine):
        events = await published(engine)
    assert len(set(sent)) == len(events)
    for run_id in "abc":
        positions = [event["position"] for event in events if event["subject"] == run_id]
        assert positions == list(range(1, (await engine.load(run_id)).events + 1))
