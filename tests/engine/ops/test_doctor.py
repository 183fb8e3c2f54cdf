import asyncio
import json

import pytest

from backtrail import Agent, Call, Engine, Feed, Reply, Trigger, Worker, sleep, tool
from backtrail.engine.nats import fetch
from backtrail.engine.ops import doctor, relay_check
from backtrail.engine.ops.doctor import acknowledge_loss, diagnose, examine
from backtrail.engine.ops.relay_check import check_relay
from backtrail.events import Journal
from support.names import FEED_STREAM, LOG_STREAMS, READY, TIMERS, locate
from support.nats import NO_SYNC, NatsCluster, NatsServer, free_ports, server_with
from support.waiting import ended, eventually, queued


async def problems(engine):
    found = [finding for finding in await examine(engine) if finding.status == "problem"]
    assert all(finding.fix for finding in found)
    return found


def test_a_new_home_is_healthy(cli, engine):
    result = cli("doctor")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Every write is synced" in result.stdout


async def test_settings_that_would_lose_events_are_named(home, tmp_path):
    changes = [
        ({"compression": "s2"}, "--compression none"),
        ({"max_age": 3600 * 10**9}, "--max-age 0"),
        ({"max_msgs_per_subject": 5}, "--max-msgs-per-subject"),
        ({"max_bytes": 10**9, "discard": "old"}, "--discard new"),
        ({"max_bytes": 10**9}, None),
        ({"discard": "old"}, None),
    ]
    with NatsServer(tmp_path / "nats") as server:
        async with Engine(home, server.url) as engine:
            [sync] = [finding for finding in await examine(engine) if finding.check == "sync"]
            assert sync.status == "unknown"
            for stream, (change, _) in zip(LOG_STREAMS, changes, strict=False):
                config = (await engine.log.requester.api(f"STREAM.INFO.{stream}"))["config"]
                await engine.log.requester.api(f"STREAM.UPDATE.{stream}", config | change)
            found = await problems(engine)
    assert len(found) == 4
    for finding, stream, (_, fix) in zip(found, LOG_STREAMS, changes, strict=False):
        assert finding.detail.endswith(f": {stream}.")
        assert fix in finding.fix


@pytest.mark.sweep
async def test_buckets_triggers_and_the_feed_are_checked_too(home, tmp_path):
    trigger = Trigger("shop.orders", Agent("a", lambda run: Reply()), create_stream=True)
    with server_with(tmp_path) as server:
        async with Engine(home, server.url) as engine:
            async with Feed(engine, trigger):
                api, names = engine.log.requester.api, engine.log.names
            [mailbox] = (await api("STREAM.NAMES", {"subject": trigger.subject}))["streams"]
            streams = names.audit_stream, names.cursors_stream, FEED_STREAM, mailbox
            for stream in streams:
                config = (await api(f"STREAM.INFO.{stream}"))["config"]
                await api(
                    f"STREAM.UPDATE.{stream}", config | {"max_bytes": 10**7, "discard": "old"}
                )
            [problem] = await problems(engine)
            assert FEED_STREAM not in problem.detail  # no consumer could miss anything
            await engine.log.requester.client.jetstream().add_consumer(FEED_STREAM, name="mine")
            [problem] = await problems(engine)
            assert problem.detail.endswith(f": {', '.join(streams)}.")


async def test_only_runs_that_nobody_will_drive_are_reported(engine):
    entered, gate = [], asyncio.Event()

    @tool
    async def hold() -> None:
        """Wait."""
        entered.append(True)
        await gate.wait()

    def napper(name):
        return Agent(name, lambda run: Reply(calls=[Call("sleep", run.input)]), tools=[sleep])

    busy = Agent("busy", lambda run: Reply(calls=[] if run.steps else [Call("hold")]), tools=[hold])
    requester = engine.log.requester
    await engine.run(napper("lost"), {"seconds": 0.2}, id="timer lost")
    await queued(engine, 1, TIMERS)
    await requester.api(f"STREAM.PURGE.{TIMERS.stream}")
    await engine.run(napper("unserved"), {"seconds": 0.2}, id="overdue")
    await engine.submit(napper("unserved"), id="submitted")
    await engine.run(napper("unserved"), {"seconds": 3600}, id="asleep")
    await engine.run(napper("damaged"), {"seconds": 3600}, id="gap")
    stream, subject = locate(Journal("gap"))
    seq, _ = await fetch.get(requester, stream, seq=1, next_by_subj=subject)
    await requester.api(f"STREAM.MSG.DELETE.{stream}", {"seq": seq})
    assert await acknowledge_loss(engine)
    await asyncio.sleep(0.2)

    async with Worker(engine, busy, concurrency=1):
        await engine.submit(busy, id="held")
        await engine.submit(busy, id="in line")
        await eventually(lambda: entered)
        found = await problems(engine)
        gate.set()
    assert [finding.runs for finding in found] == [
        ("gap",),
        ("timer lost",),
        ("overdue", "submitted"),
    ]
    assert "backtrail worker" in found[2].fix


@pytest.mark.parametrize(
    ("permissions", "named"),
    [
        ({"publish": {"deny": ["$JS.ACK.>"]}}, "a worker needs to: publish to $JS.ACK.BACKTRAIL_"),
        ({"publish": {"deny": ["$O.>"]}}, "every engine needs to: publish to $O.backtrail.>."),
        ({"subscribe": {"deny": ["backtrail.alive.*"]}}, "subscribe to backtrail.alive.*."),
    ],
)
async def test_a_missing_permission_is_named_and_trying_stores_nothing(
    home, tmp_path, permissions, named
):
    users = [{"user": "u", "password": "p", "permissions": permissions}]
    accounts = {"A": {"jetstream": "enabled", "users": users}}
    with NatsServer(tmp_path, jetstream=NO_SYNC, accounts=accounts, no_auth_user="u") as server:
        async with Engine(home, server.url) as engine:

            async def contents():
                streams = (await engine.log.requester.api("STREAM.LIST"))["streams"]
                return [(s["state"]["last_seq"], s["state"]["consumer_count"]) for s in streams]

            before = await contents()
            [problem] = await problems(engine)
            assert named in problem.detail
            assert await contents() == before


async def test_the_account_s_limits_are_told(home, tmp_path, monkeypatch):
    monkeypatch.setenv("BACKTRAIL_NATS_MAX_BYTES", "1MiB")
    with server_with(tmp_path, max_streams=14, max_bytes_required=True) as server:
        async with Engine(home, server.url) as engine:
            [limits] = [each for each in await examine(engine) if each.check == "limits"]
            assert limits.detail.startswith("Streams: 14 of 14. No new feed")
        monkeypatch.delenv("BACKTRAIL_NATS_MAX_BYTES")
        async with Engine(home, server.url) as engine:
            [problem] = await problems(engine)
            assert "BACKTRAIL_NATS_MAX_BYTES" in problem.fix


@pytest.mark.sweep
@pytest.mark.parametrize("cause", ["a full queue", "a deleted consumer"])
async def test_a_stopped_relay_is_never_ok(engine, monkeypatch, cause):
    requester, agent = engine.log.requester, Agent("a", lambda run: Reply())
    async with Worker(engine, agent):
        await ended(engine, await engine.submit(agent))
        assert (await check_relay(requester)).status == "ok"
        stream, _ = locate(Journal("held up"))
        if cause == "a full queue":
            config = (await requester.api(f"STREAM.INFO.{READY.stream}"))["config"]
            await requester.api(f"STREAM.UPDATE.{READY.stream}", config | {"max_bytes": 1})
        else:
            await requester.api(f"CONSUMER.DELETE.{stream}.relay")
        await engine.submit(agent, id="held up")
        monkeypatch.setattr(relay_check, "WATCH_SECONDS", 0.7)
        found = await check_relay(requester)
        assert (found.status, stream in found.detail) == ("problem", True)

    async def is_told():
        return "No worker is connected" in (found := await check_relay(requester)).detail and found

    assert (await eventually(is_told)).status == "unknown"


async def test_the_lag_of_the_cache_is_told(no_secrets, engine):
    await examine(engine)
    await engine.submit(Agent("a", lambda run: Reply()))
    assert "was 2 commits behind" in (await examine(engine))[-1].detail


def test_an_unreachable_server_is_a_finding(cli):
    url = f"nats://127.0.0.1:{free_ports(1)[0]}"
    result = cli("doctor", "--json", env={"BACKTRAIL_NATS_URL": url})
    report = json.loads(result.stdout)
    assert (result.returncode, report["ok"]) == (1, False)
    assert "connection refused" in report["findings"][0]["detail"]


async def test_a_cluster_without_a_majority_is_a_finding(home, tmp_path, monkeypatch):
    monkeypatch.setattr(doctor, "ANSWER_SECONDS", 0.3)
    monkeypatch.setenv("BACKTRAIL_HOME", str(home))
    with NatsCluster(tmp_path).nodes[0] as alone:
        monkeypatch.setenv("BACKTRAIL_NATS_URL", alone.url)
        [finding] = await diagnose()
    assert "majority" in finding.fix
