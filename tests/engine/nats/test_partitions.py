"""Logs with fewer than eight partitions, and accounts that have room for few streams."""

import asyncio

import nats
import pytest

from backtrail import Agent, Engine, Feed, InvalidInput, Reply, RunNotFound, ServerError, Worker
from backtrail.engine.nats.stream_log import JetStreamLog
from backtrail.engine.ops.doctor import examine
from backtrail.engine.replay.recording import Recordings
from backtrail.engine.retention.retention import Retention
from backtrail.engine.server import Server
from backtrail.projections.analytics.catchup import caught_up
from support.feed import published
from support.nats import server_with
from support.waiting import ended

echo = Agent("echo", lambda run: Reply(answer=run.input))
IDS = [f"run-{number}" for number in range(24)]


async def stream_names(url):
    async with await nats.connect(url) as client:
        return sorted(info.config.name for info in await client.jetstream().streams_info())


async def outputs(engine, ids):
    return [(await engine.load(run_id)).output for run_id in ids]


@pytest.mark.parametrize(
    ("limits", "advice"),
    [
        ({"max_streams": 10}, "room for 10: its `max_streams`.*PARTITIONS=2, which needs 8,"),
        ({"max_streams": 7}, "PARTITIONS=1, which needs 7,"),
        ({"max_streams": 6}, "even BACKTRAIL_PARTITIONS=1 needs 7"),
        ({"max_file": 12 * 2**20}, "room for 12: its `max_file`.*PARTITIONS=4, which needs 10,"),
    ],
)
async def test_an_account_without_room_is_told_what_fits(
    tmp_path, home, monkeypatch, limits, advice
):
    monkeypatch.setenv("BACKTRAIL_NATS_MAX_BYTES", "1MiB")
    with server_with(tmp_path, **limits) as server:
        with pytest.raises(ServerError, match=f"needs 14 streams.*{advice}"):
            await Engine(home, server.url).__aenter__()
        assert await stream_names(server.url) == []


@pytest.mark.parametrize("count", [2, *(pytest.param(n, marks=pytest.mark.sweep) for n in (1, 4))])
async def test_every_process_follows_the_log_s_own_number(tmp_path, home, monkeypatch, count):
    monkeypatch.setenv("BACKTRAIL_PARTITIONS", str(count))
    with server_with(tmp_path, max_streams=count + 7) as server:
        async with Engine(home, server.url) as first:
            for run_id in IDS:
                await first.submit(echo, run_id, id=run_id)
        monkeypatch.delenv("BACKTRAIL_PARTITIONS")
        async with Engine(tmp_path / "other", server.url) as engine, Feed(engine):
            assert len(await engine.log.ends()) == count
            async with Worker(engine, echo):
                assert [(await ended(engine, run_id)).output for run_id in IDS] == IDS
            assert {event["subject"] for event in await published(engine)} == set(IDS)
            recordings = Recordings(engine.services).many(IDS)
            assert {run_id: each.state.output async for run_id, each in recordings} == {
                run_id: run_id for run_id in IDS
            }
            async with caught_up(engine.log, engine.home / "analytics") as snapshot:
                with snapshot.open() as db:
                    assert db.execute("SELECT count(*) FROM stored.runs").fetchall() == [(24,)]
            assert not [each for each in await examine(engine) if each.status == "problem"]
            with pytest.raises(ServerError, match="room for 0"):
                await Engine(home, server.url, namespace="second").__aenter__()


@pytest.mark.sweep
@pytest.mark.parametrize(("before", "after"), [(1, 8), (8, 2), (4, 4)])
async def test_archives_and_backups_work_with_any_number(
    tmp_path, home, monkeypatch, before, after
):
    monkeypatch.setenv("BACKTRAIL_PARTITIONS", str(before))
    async with Engine(home) as engine:
        for some in IDS[:8], IDS[8:16]:
            for run_id in some:
                await engine.run(echo, run_id, id=run_id)
            assert (await Retention(engine).archive(0)).runs == 8
        for run_id in IDS[16:]:
            await engine.run(echo, run_id, id=run_id)
        await Retention(engine).forget(IDS[0])
        assert await outputs(engine, IDS[1:]) == IDS[1:]
        await Retention(engine).backup(tmp_path / "backup")
    monkeypatch.setenv("BACKTRAIL_PARTITIONS", str(after))
    async with Engine(tmp_path / "restored") as engine:
        await Retention(engine).restore(tmp_path / "backup")
    for folder, count in (home, before), (tmp_path / "restored", after):
        async with Engine(folder) as engine:
            assert len(await engine.log.ends()) == count
            assert await outputs(engine, IDS[1:]) == IDS[1:]
            with pytest.raises(RunNotFound, match="erased"):
                await engine.load(IDS[0])
            assert not [each for each in await examine(engine) if each.status == "problem"]


async def open_with(client, partitions):
    return await JetStreamLog.open(
        client, server=Server(None, False, None, None, partitions=partitions)
    )


async def test_processes_that_start_a_log_together_agree(tmp_path):
    with server_with(tmp_path) as server:
        async with await nats.connect(server.url) as client:
            logs = await asyncio.gather(*(open_with(client, count) for count in (4, 1, 8, 2)))
        [streams] = {log.names.log_streams for log in logs}
        assert [name for name in await stream_names(server.url) if "LOG" in name] == list(streams)


async def test_the_number_outlives_the_first_stream_and_a_replaced_log_is_refused(tmp_path):
    with server_with(tmp_path) as server:
        async with await nats.connect(server.url) as client:
            old = await open_with(client, 2)
            await client.jetstream().delete_stream("BACKTRAIL_LOG_0")
            assert (await open_with(client, 8)).names.partitions == 2
            for stream in old.names.log_streams:
                await client.jetstream().delete_stream(stream)
            await open_with(client, 4)
            with pytest.raises(ServerError, match="a log with 4 partitions, but this process"):
                await old.audit.unacknowledged()


@pytest.mark.parametrize("text", ["0", "3", "16", "two"])
async def test_a_bad_number_is_refused(home, monkeypatch, text):
    monkeypatch.setenv("BACKTRAIL_PARTITIONS", text)
    with pytest.raises(InvalidInput, match="BACKTRAIL_PARTITIONS must be 1, 2, 4 or 8"):
        await Engine(home).__aenter__()
