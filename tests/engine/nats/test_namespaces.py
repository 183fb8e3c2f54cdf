"""Several namespaces on one account, opened from one process and one home."""

import json
from contextlib import AsyncExitStack, ExitStack

import pytest

from backtrail import Agent, Call, Engine, Feed, InvalidInput, Reply, Trigger, Worker, tool
from backtrail.engine.nats import fetch
from backtrail.engine.nats.names import Names
from backtrail.engine.ops.doctor import examine
from backtrail.engine.retention.retention import Retention
from backtrail.engine.workers.registry import is_served
from backtrail.events import Journal
from support.consoles import serving
from support.nats import server_with
from support.waiting import ended, eventually

echo = Agent("echo", lambda run: Reply(answer=run.input))


def payer(namespace, paid):
    @tool(effect="write", key=lambda order: str(order))
    def pay(order: int) -> str:
        paid.append((namespace, order))
        return f"paid by {namespace}"

    def model(run):
        if not run.steps:
            return Reply(calls=[Call("pay", {"order": 17})])
        return Reply(answer=run.steps[0].observations[0].output)

    return Agent("payer", model, tools=[pay])


async def answers_in_feed(engine):
    names = engine.log.names
    batches = fetch.between(
        engine.log.requester, names.feed_stream, f"{names.events}.payer.*.run.ended", 0, 1000
    )
    return [json.loads(data)["data"]["output"] async for batch in batches for _, data in batch]


async def test_namespaces_on_one_account_never_meet(tmp_path, home):
    paid, engines = [], {}
    with server_with(tmp_path) as server:
        async with AsyncExitStack() as stack:
            for name in "", "log", "events":
                engine = await stack.enter_async_context(Engine(home, server.url, namespace=name))
                agent, engines[name] = payer(name, paid), engine
                assert not await is_served(engine.log.requester, "payer")
                await stack.enter_async_context(Worker(engine, agent))
                trigger = Trigger("shop.orders", echo, id=lambda _: "order", create_stream=True)
                await stack.enter_async_context(Feed(engine, [agent, trigger]))
            for name, engine in engines.items():
                start = json.dumps({"run_id": "same", "agent": "payer", "input": name or "x"})
                subject = f"{engine.log.names.commands}.start"
                reply = await engine.log.requester.client.request(subject, start.encode(), 30)
                assert json.loads(reply.data)["run"]["subject"].startswith(engine.log.names.events)
                assert (await ended(engine, "same")).output == f"paid by {name}"
                await engine.backend.kv.put("k", name)
            await engine.log.requester.request("shop.orders", b"hello")
            assert paid == [(name, 17) for name in engines]
            for name, engine in engines.items():
                assert await eventually(lambda e=engine: answers_in_feed(e)) == [f"paid by {name}"]
                assert (await engine.backend.kv.get("k"))[1] == name

                async def triggered(engine=engine):
                    return (await engine.log.read(Journal("order"))).events

                await eventually(triggered)
            streams = (await engine.log.requester.api("STREAM.NAMES"))["streams"]
            assert len(streams) == len(engines) * (len(Names().streams) + 1) + 1


@pytest.mark.sweep
async def test_a_home_keeps_namespaces_apart(tmp_path, home, monkeypatch):
    large = "x" * 2**21
    monkeypatch.setenv("BACKTRAIL_NAMESPACE", "staging")
    with server_with(tmp_path) as server:
        async with Engine(home, server.url, namespace="") as default:
            for n in range(16):
                await default.run(echo, "default", id=f"run-{n}")
            await default.run(echo, "y" * 2**21, id="large")
            async with Engine(home, server.url) as staging:
                assert staging.home == default.home / "namespaces" / "staging"
                await staging.run(echo, large, id="run-0")
                await staging.run(echo, "z" * 2**21, id="large")
                await Retention(staging).forget("large")
                assert (await Retention(staging).archive(0)).runs == 1
                assert (await staging.load("run-0")).output == large
                assert not (default.home / "archive").exists()
                with pytest.raises(InvalidInput, match="lost with the home"):
                    await Retention(staging).backup(default.home / "backup")
                await Retention(staging).backup(tmp_path / "backup")
                for engine, shown in (staging, "staging"), (default, "The default"):
                    findings = {finding.check: finding for finding in await examine(engine)}
                    assert findings["namespace"].detail.startswith(shown)
                    assert not [each for each in findings.values() if each.status == "problem"]
            assert (await default.load("run-0")).output == "default"
            assert (await default.load("large")).output == "y" * 2**21
        async with Engine(home, server.url, namespace="moved") as moved:
            await Retention(moved).restore(tmp_path / "backup")
            assert (await moved.load("run-0")).output == large
            assert not (await moved.log.read(Journal("run-1"))).events


@pytest.mark.sweep
async def test_consoles_on_one_account_and_one_home_show_only_their_own(tmp_path, home):
    names = "staging", "production"
    with server_with(tmp_path) as server, ExitStack() as stack:
        consoles = {}
        for name in names:
            async with Engine(home, server.url, namespace=name) as engine:
                await engine.run(echo, name, id="same")
                await engine.run(echo, name, id=f"only-{name}")
            variables = {"BACKTRAIL_NATS_URL": server.url, "BACKTRAIL_NAMESPACE": name}
            consoles[name] = stack.enter_context(serving(tmp_path, **variables))
        for name, other in names, names[::-1]:
            console = consoles[name]
            assert console.state("same")["output"] == name
            assert console.get(f"/api/runs/only-{other}").status_code == 404
            listed = json.dumps(console.sql("SELECT run_id FROM runs"))
            assert (f"only-{name}" in listed, f"only-{other}" in listed) == (True, False)
            stranger = {"authorization": f"Bearer {consoles[other].token}"}
            assert console.get("/api/runs/same", headers=stranger).status_code == 401


@pytest.mark.parametrize("name", ["a.b", "A", "*", ">", "a b", "-a", "../a", "a\n", "a" * 33, 7])
async def test_a_bad_name_is_refused(home, name):
    with pytest.raises(InvalidInput, match="BACKTRAIL_NAMESPACE"):
        await Engine(home, namespace=name).__aenter__()


def test_a_trigger_cannot_listen_to_a_namespace():
    with pytest.raises(InvalidInput, match="a word of your own"):
        Trigger(f"{Names('staging').events}.>", echo)


def test_the_default_names_are_those_that_users_have_stored():
    names = Names()
    assert [names.log_streams[7], names.blob_stream, names.audit_stream, names.feed_stream] == [
        "BACKTRAIL_LOG_7",
        "OBJ_backtrail",
        "BACKTRAIL_AUDIT",
        "BACKTRAIL_FEED",
    ]
    assert [names.log_subjects(n) for n in range(8)] == [[f"backtrail.log.{n}.>"] for n in range(8)]
    assert (names.board_bucket, names.cursors_bucket) == ("backtrail_board", "backtrail_cursors")
    assert names.queues == (
        ("BACKTRAIL_READY", "backtrail.ready"),
        ("BACKTRAIL_TIMERS", "backtrail.timer"),
    )
