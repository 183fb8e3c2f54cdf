"""Accounts that require or cap things, leaf nodes, and users with the least permissions."""

import json

import nats
import pytest
from typer.testing import CliRunner

from backtrail import (
    Agent,
    Call,
    Engine,
    Feed,
    InvalidInput,
    Reply,
    ServerError,
    Trigger,
    Worker,
    tool,
)
from backtrail.cli import doctor
from backtrail.engine.nats import domain
from backtrail.engine.nats.names import STREAMS_NEEDED
from backtrail.engine.ops.doctor import examine
from backtrail.engine.retention.retention import Retention
from backtrail.engine.workers.registry import is_served
from backtrail.events import START, Journal
from backtrail.projections.analytics.catchup import caught_up
from support.agents import scripted
from support.feed import published
from support.nats import NatsCluster, NatsServer, free_ports
from support.waiting import ended, eventually, queued, waiting

echo = Agent("echo", lambda run: Reply(answer=run.input))
NO_SYNC = {"store_dir": "store"}


def server_with(folder, **limits):
    accounts = {"A": {"jetstream": limits, "users": [{"user": "u", "password": "p"}]}}
    return NatsServer(folder / "nats", jetstream=NO_SYNC, accounts=accounts, no_auth_user="u")


async def test_a_required_max_bytes_is_named_and_then_given(tmp_path, home, monkeypatch):
    with server_with(tmp_path, max_bytes_required=True) as server:
        with pytest.raises(ServerError, match="Set BACKTRAIL_NATS_MAX_BYTES"):
            await Engine(home, server.url).__aenter__()
        monkeypatch.setenv("BACKTRAIL_NATS_MAX_BYTES", "1MiB")
        trigger = Trigger("shop.orders", echo, create_stream=True)
        async with Engine(home, server.url) as engine:
            async with Feed(engine, trigger):
                streams = (await engine.log.requester.api("STREAM.LIST"))["streams"]
            assert [s["config"]["max_bytes"] for s in streams] == [2**20] * (STREAMS_NEEDED + 2)
            journal, event = Journal("fills"), b'"%s"' % (b"x" * 600_000)
            end = await engine.log.append(journal, START, [event])
            with pytest.raises(ServerError, match="at its `max_bytes`"):
                await engine.log.append(journal, end, [event])


@pytest.mark.parametrize("spare", range(0, 120, 40))
async def test_a_commit_that_nearly_fits_discards_nothing(tmp_path, home, monkeypatch, spare):
    monkeypatch.setenv("BACKTRAIL_NATS_MAX_BYTES", "1MiB")
    with server_with(tmp_path, max_bytes_required=True) as server:
        async with Engine(home, server.url) as engine:
            requester = engine.log.requester
            stream, subject = engine.log.names.locate(Journal("fills"))
            await requester.request(subject, b"x" * 2**19)
            used = (await requester.api(f"STREAM.INFO.{stream}"))["state"]["bytes"]
            await requester.request(subject, b"x" * (2**20 - used - spare - 1))
            assert (await requester.api(f"STREAM.INFO.{stream}"))["state"]["first_seq"] == 1


@pytest.mark.parametrize(
    ("name", "value"), [("MAX_BYTES", "lots"), ("MAX_BYTES", "0"), ("DOMAIN", "a.>")]
)
async def test_a_bad_setting_is_named(home, monkeypatch, name, value):
    monkeypatch.setenv(f"BACKTRAIL_NATS_{name}", value)
    with pytest.raises(InvalidInput, match=f"BACKTRAIL_NATS_{name}"):
        await Engine(home, "nats://127.0.0.1:1").__aenter__()


async def test_a_cap_says_what_is_needed(tmp_path, home):
    with server_with(tmp_path, max_streams=STREAMS_NEEDED, max_consumers=1) as server:
        async with Engine(home, server.url) as engine:
            with pytest.raises(ServerError, match=r"for each agent.*max_consumers"):
                await Worker(engine, [echo, Agent("other", echo.model)]).__aenter__()
        with pytest.raises(ServerError, match=r"needs 14 streams.*max_streams"):
            await Engine(home, server.url, namespace="second").__aenter__()


async def test_a_leaf_node_reaches_its_hub_s_domain(tmp_path, home, monkeypatch):
    address = f"127.0.0.1:{free_ports(1)[0]}"
    listening = {"jetstream": NO_SYNC | {"domain": "hub"}, "leafnodes": {"listen": address}}
    remotes = {"remotes": [{"url": f"nats://{address}"}]}
    with (
        NatsServer(tmp_path / "hub", **listening),
        NatsServer(tmp_path / "leaf", jetstream=False, leafnodes=remotes) as leaf,
    ):
        with pytest.raises(ServerError, match="set BACKTRAIL_NATS_DOMAIN"):
            await Engine(home, leaf.url).__aenter__()
        monkeypatch.setenv("BACKTRAIL_NATS_DOMAIN", "hub")
        trigger = Trigger("shop.orders", echo, create_stream=True)
        async with Engine(home, leaf.url) as engine:
            assert (engine.log.replicas, engine.log.requester.is_clustered) == (1, False)
            async with Worker(engine, echo), Feed(engine, trigger):
                run = await ended(engine, await engine.submit(echo, "x" * 2**21))
                assert run.output == "x" * 2**21
                await queued(engine, 0)
                await engine.log.requester.request("shop.orders", b"hello")

                async def triggered():
                    return [
                        e for e in await published(engine) if e["data"].get("output") == "hello"
                    ]

                await eventually(triggered)
            await Retention(engine).forget(run.id)
            assert not [each for each in await examine(engine) if each.status == "problem"]
        monkeypatch.setenv("BACKTRAIL_NATS_DOMAIN", "wrong")
        monkeypatch.setattr(domain, "ANSWER_SECONDS", 0.2)
        with pytest.raises(ServerError, match="domain 'wrong' did not answer"):
            await Engine(home, leaf.url).__aenter__()


@pytest.mark.sweep
async def test_a_domain_that_is_a_cluster_keeps_three_copies(tmp_path, home, monkeypatch):
    monkeypatch.setenv("BACKTRAIL_NATS_DOMAIN", "hub")
    with NatsCluster(tmp_path / "nats", jetstream=NO_SYNC | {"domain": "hub"}) as cluster:
        async with Engine(home, cluster.url) as engine:
            assert (engine.log.replicas, engine.log.requester.is_clustered) == (3, True)


async def test_the_printed_permissions_are_enough(tmp_path, home, monkeypatch):
    monkeypatch.setenv("BACKTRAIL_NAMESPACE", "staging")
    printed = json.loads(CliRunner().invoke(doctor.app, ["doctor", "--permissions"]).output)
    users = [{"user": name, "password": "p", "permissions": p} for name, p in printed.items()]
    accounts = {"A": {"jetstream": "enabled", "users": [*users, {"user": "all", "password": "p"}]}}
    pay = tool(lambda: "x" * 2**21, name="pay", effect="write", approve=True)
    agent = scripted([Call("pay")], tools=[pay])
    with NatsServer(tmp_path / "nats", jetstream=NO_SYNC, accounts=accounts) as server:
        url = server.url.replace("//", "//{}:p@").format
        async with (
            Engine(home, url("worker")) as working,
            Worker(working, agent),
            Engine(home, url("console")) as console,
            Engine(home, url("all")) as feeding,
            Feed(feeding, agent),
            await nats.connect(url("feed_client")) as client,
        ):
            names = console.log.names
            start = json.dumps({"run_id": "r", "agent": agent.name, "input": "go"}).encode()
            assert json.loads((await client.request(f"{names.commands}.start", start, 30)).data)[
                "ok"
            ]
            [wait] = (await waiting(console, "r")).waiting
            await console.approve("r", wait.call_id)
            assert (await ended(console, "r")).status == "completed"
            assert (await console.run(echo, "here")).output == "here"
            assert await is_served(console.log.requester, agent.name)
            async with caught_up(console.log, console.home / "analytics") as snapshot:
                assert not snapshot.manifest.unreadable
            await queued(console, 0, names.ready)
            events = await client.jetstream().pull_subscribe(
                f"{names.events}.*.*.run.ended", "mine", names.feed_stream
            )
            [event] = await events.fetch(1, 30)
            await event.ack_sync()
            assert "Violation" not in server.log
            monkeypatch.setattr("backtrail.engine.nats.requests.ANSWER_WITHIN", 0.2)
            with pytest.raises(ServerError, match="does not permit"):
                await working.log.requester.api(f"STREAM.DELETE.{names.log_streams[0]}")
