"""Servers that somebody else has set up, with limits and permissions."""

import asyncio

import nats
import pytest

from backtrail import Agent, Call, Engine, Feed, Reply, ServerError, Trigger, Worker, tool
from backtrail.engine.nats import requests
from backtrail.engine.server.binary import find_binary
from support.agents import scripted
from support.nats import NatsServer
from support.waiting import ended, eventually

echo = Agent("echo", lambda run: Reply(answer=run.input))


def account(**settings):
    user = {"user": "u", "password": "p", "permissions": settings.pop("permissions", {})}
    return {"accounts": {"A": {"jetstream": "enabled", "users": [user], **settings}}}


def engine_on(server, home):
    return Engine(home=home, url=server.url.replace("//", "//u:p@"))


async def test_an_account_s_own_max_payload_is_kept_to(tmp_path, home):
    big = tool(lambda: "x" * 200_000, name="big", effect="read")
    with NatsServer(tmp_path, **account(limits={"max_payload": 65536})) as server:
        async with engine_on(server, home) as engine:
            run = await engine.run(scripted([Call("big")], tools=[big]), "go")
            assert (await engine.load(run)).steps[0].observations[0].output == big()


@pytest.mark.parametrize(
    ("permissions", "named"),
    [
        ({"publish": {"deny": ["backtrail.log.>"]}}, "publish to backtrail.log."),
        ({"publish": {"deny": ["$JS.API.STREAM.CREATE.>"]}}, r"publish to \$JS.API.STREAM.CREATE"),
        ({"subscribe": {"deny": ["_INBOX.>"]}}, "subscribe to _INBOX"),
    ],
)
async def test_a_denied_subject_is_named(tmp_path, home, monkeypatch, permissions, named):
    monkeypatch.setattr(requests, "ANSWER_WITHIN", 0.3)
    with (
        NatsServer(tmp_path, **account(permissions=permissions)) as server,
        pytest.raises(ServerError, match=named),
    ):
        async with engine_on(server, home) as engine:
            await engine.run(echo, "go")


async def test_a_small_max_request_batch_stops_nothing(tmp_path, home):
    jetstream = {"store_dir": "store", "limits": {"max_request_batch": 3}}
    heard = []
    agent = Agent("hears", lambda run: heard.append(run.input) or Reply(answer=1))
    trigger = Trigger("shop.orders", agent, create_stream=True)
    with NatsServer(tmp_path, jetstream=jetstream) as server:
        async with Engine(home=home, url=server.url) as engine, Worker(engine, agent):
            async with Feed(engine, [trigger]):
                await engine.log.requester.request("shop.orders", b'"order"')
                await eventually(lambda: heard)
            await ended(engine, await engine.submit(agent, "go"))

            async def relayed():
                names = await engine.log.requester.api(
                    "STREAM.NAMES", {"subject": "backtrail.log.>"}
                )
                api = engine.log.requester.api
                infos = [await api(f"CONSUMER.INFO.{name}.relay") for name in names["streams"]]
                return infos and not any(info["num_pending"] for info in infos)

            await eventually(relayed)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "denied",
    ["$JS.ACK.>", "$JS.API.CONSUMER.MSG.NEXT.BACKTRAIL_READY.*", "$JS.API.*.*.NEXT.*.relay"],
)
async def test_a_worker_that_may_not_pull_or_acknowledge_says_so(tmp_path, home, denied):
    with NatsServer(tmp_path, **account(permissions={"publish": {"deny": [denied]}})) as server:
        async with engine_on(server, home) as engine:
            await engine.submit(echo, "go")
            with pytest.raises(ServerError, match=r"(?i)does not permit.*(ack|next)\.backtrail_"):
                await Worker(engine, echo).run()


async def test_a_request_to_slow_down_is_waited_out(tmp_path, home):
    jetstream = {"store_dir": "store", "sync_interval": "always", "max_buffered_msgs": 2}
    if tuple(map(int, find_binary().version.split(".")[:2])) < (2, 11):
        pytest.skip("nats-server asks publishers to slow down from 2.11.")
    with NatsServer(tmp_path, jetstream=jetstream) as server:
        async with Engine(home, server.url) as engine, await nats.connect(server.url) as other:
            replies = await other.subscribe("_INBOX.>")
            ids = [str(number) for number in range(200)]
            await asyncio.gather(*(engine.submit(echo, each, id=each) for each in ids))
            assert [(await engine.load(each)).input for each in ids] == ids
            async with asyncio.timeout(10):
                await anext(reply async for reply in replies.messages if b":10167," in reply.data)
