"""Accounts that require or cap things, leaf nodes, and users with the least permissions."""

import json
import re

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
from backtrail.engine.nats.names import Names
from backtrail.engine.nats.streams import stream_info
from backtrail.engine.ops.doctor import examine
from backtrail.engine.retention.retention import Retention
from backtrail.engine.workers.registry import is_served
from backtrail.events import START, Journal
from backtrail.projections.analytics.catchup import caught_up
from support.agents import scripted
from support.feed import published
from support.jwts import operator_mode
from support.log_notes import fill, texts
from support.nats import NO_SYNC, NatsCluster, NatsServer, free_ports, server_with
from support.waiting import ended, eventually, queued, waiting

echo = Agent("echo", lambda run: Reply(answer=run.input))


async def test_a_required_max_bytes_is_named_and_then_given(tmp_path, home, monkeypatch):
    with server_with(tmp_path, max_bytes_required=True) as server:
        with pytest.raises(ServerError, match="Set BACKTRAIL_NATS_MAX_BYTES"):
            await Engine(home, server.url).__aenter__()
        monkeypatch.setenv("BACKTRAIL_NATS_MAX_BYTES", "1MiB")
        trigger = Trigger("shop.orders", echo, create_stream=True)
        async with Engine(home, server.url) as engine:
            async with Feed(engine, trigger):
                streams = (await engine.log.requester.api("STREAM.LIST"))["streams"]
            limits = [(s["config"]["max_bytes"], s["config"]["discard"]) for s in streams]
            assert limits == [(2**20, "new")] * 16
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


@pytest.mark.sweep
@pytest.mark.parametrize("stream", Names(partitions=1).streams)
async def test_no_full_stream_or_bucket_discards(tmp_path, home, monkeypatch, stream):
    monkeypatch.setenv("BACKTRAIL_NATS_MAX_BYTES", "1MiB")
    with server_with(tmp_path) as server:
        async with Engine(home, server.url) as engine:
            requester = engine.log.requester
            before = await stream_info(requester, stream)
            subject = re.sub("[*>]", "x{0}", before["config"]["subjects"][0])
            replies = [await requester.request(subject.format(n), bytes(10**5)) for n in range(12)]
            assert ["error" in reply for reply in replies] == [False] * 10 + [True] * 2
            after = await stream_info(requester, stream)
            assert after["state"]["messages"] == before["state"]["messages"] + 10


@pytest.mark.sweep
async def test_a_full_cache_holds_up_no_run(tmp_path, home, monkeypatch, caplog):
    monkeypatch.setenv("BACKTRAIL_NATS_MAX_BYTES", "1MiB")
    fetch = tool(lambda page: "x" * 400_000, name="fetch", effect="read", cache=60)
    with server_with(tmp_path) as server:
        async with Engine(home, server.url) as engine:
            for number in range(2):
                await engine.backend.kv.put(f"result.{number}", "x" * 400_000)
            agent = scripted([Call("fetch", {"page": 1})], tools=[fetch])
            async with Worker(engine, agent):
                run = await ended(engine, await engine.submit(agent, "go"))
            assert run.status == "completed"
            assert "Results are not cached" in caplog.text
            assert (await engine.backend.kv.get("result.0"))[1]


@pytest.mark.sweep
async def test_at_a_cap_on_consumers_reads_go_on_and_a_worker_says_how_many(tmp_path, home):
    others = [Agent(name, echo.model) for name in "ab"]
    with server_with(tmp_path, max_consumers=1, max_mem=0, max_ack_pending=1000) as server:
        async with Engine(home, server.url) as engine:
            async with Worker(engine, echo):
                await fill(engine.log, journal := Journal("long", "log"), 250)
                assert await texts(engine.log, journal) == [str(n) for n in range(250)]
                assert (await ended(engine, await engine.submit(echo, "go"))).output == "go"
                [problem] = [each for each in await examine(engine) if each.status == "problem"]
                assert (problem.check, "to 3 or more" in problem.fix) == ("limits", True)
            with pytest.raises(ServerError, match="READY needs 3 consumers, and NATS allows it 1"):
                await Worker(engine, [echo, *others]).__aenter__()


@pytest.mark.sweep
async def test_an_account_with_limits_for_each_number_of_replicas(tmp_path, home, monkeypatch):
    tier = {"disk_storage": 2**30, "streams": 10, "consumer": 10, "max_bytes_required": True}
    config, creds = operator_mode(tiered_limits={"R1": tier})
    (tmp_path / "creds").write_text(creds)
    monkeypatch.setenv("BACKTRAIL_NATS_CREDS", str(tmp_path / "creds"))
    monkeypatch.setenv("BACKTRAIL_NATS_MAX_BYTES", "64MiB")
    with NatsServer(tmp_path / "nats", jetstream=NO_SYNC, **config) as server:
        with pytest.raises(ServerError, match=r"room for 10.*BACKTRAIL_PARTITIONS=2"):
            await Engine(home, server.url).__aenter__()
        monkeypatch.setenv("BACKTRAIL_PARTITIONS", "2")
        async with Engine(home, server.url) as engine, Worker(engine, echo), Feed(engine):
            assert (await ended(engine, await engine.submit(echo, "go"))).output == "go"
            assert await published(engine)
            findings = {finding.check: finding for finding in await examine(engine)}
            assert findings["limits"].detail.startswith("Streams: 9 of 10.")
            assert not [each for each in findings.values() if each.status == "problem"]


@pytest.mark.sweep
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
    accounts = {"A": {"jetstream": "enabled", "users": users}}
    pay = tool(lambda: "x" * 2**21, name="pay", effect="write", approve=True)
    agent = scripted([Call("pay")], tools=[pay])
    with NatsServer(tmp_path / "nats", jetstream=NO_SYNC, accounts=accounts) as server:
        url = server.url.replace("//", "//{}:p@").format
        async with (
            Engine(home, url("worker")) as working,
            Worker(working, agent),
            Engine(home, url("console")) as console,
            Engine(home, url("feed")) as feeding,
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
            for engine, role, relay in (
                (working, "a worker or", "ok"),
                (console, "cannot", "unknown"),
            ):
                findings = {finding.check: finding for finding in await examine(engine)}
                assert role in findings["permissions"].detail
                assert findings["relay"].status == relay
                assert not [each for each in findings.values() if each.status == "problem"]
            monkeypatch.setattr("backtrail.engine.nats.requests.ANSWER_WITHIN", 0.2)
            with pytest.raises(ServerError, match="does not permit"):
                await working.log.requester.api(f"STREAM.DELETE.{names.log_streams[0]}")
