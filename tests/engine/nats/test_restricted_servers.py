"""Servers that somebody else has set up, with limits and permissions."""

import json

import nats
import pytest

from backtrail import Agent, Call, Engine, Feed, Reply, ServerError, Trigger, Worker, tool
from backtrail.engine.nats import requests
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


async def test_a_request_to_slow_down_is_waited_out(tmp_path):
    replies = [{"seq": 1}, *[{"error": {"code": 429, "err_code": 10167}}] * 2]

    async def answer(message):
        await message.respond(json.dumps(replies.pop()).encode())

    with NatsServer(tmp_path) as server:
        async with await nats.connect(server.url) as client:
            await client.subscribe("busy", cb=answer)
            requester = requests.Requester(client)
            await requester.open()
            assert await requester.request("busy", b"") == {"seq": 1}
