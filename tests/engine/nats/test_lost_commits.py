"""Damage to a real server's store. The shop's ledger says what was paid."""

import asyncio
import json
import os
import shutil
from contextlib import suppress

import pytest

from backtrail import Agent, Call, Engine, Reply, Retention, Worker, tool
from backtrail.engine.log import catalog
from backtrail.engine.log.protocol import digest, partition_of
from backtrail.engine.nats import fetch
from backtrail.engine.nats.audit import audit
from backtrail.engine.nats.audit.sequences import as_set, describe, pack, span, unpack
from backtrail.engine.nats.requests import Requester
from backtrail.engine.ops.doctor import acknowledge_loss, examine
from backtrail.engine.runtime.reused_ids import IdTaken
from backtrail.engine.workers import queue_consumer
from backtrail.errors import DamagedLog, LostCommits
from backtrail.events import Journal
from support.names import AUDIT_STREAM, BLOB_STREAM, LOG_STREAMS, locate
from support.nats import NatsServer, free_ports, stop_embedded
from support.retention import Shop, report, survives
from support.waiting import eventually

RUNS, KEYS = LOG_STREAMS[1], LOG_STREAMS[2]
NO_SYNC = {"jetstream": {"store_dir": "store"}}


def names(stream, pattern, count):
    found = (n for n in range(2000) if LOG_STREAMS[partition_of(digest(pattern % n))] == stream)
    return [next(found) for _ in range(count)]


# All runs share one stream, and all their keys another.
ORDERS = {
    f"order-{run}": f"{key}"
    for run, key in zip(names(RUNS, "order-%d", 8), names(KEYS, "pay:%d", 8), strict=True)
}


async def order(engine, shop, run_id):
    padding = {"padding": "ab " * 3000}
    return await engine.run(shop.agent, [["pay", ORDERS[run_id]]], id=run_id, metadata=padding)


async def order_all_again(engine, shop):
    """By the same ids, and by new ids with the same keys."""
    for run_id, key in ORDERS.items():
        with suppress(LostCommits, DamagedLog):
            await order(engine, shop, run_id)
        with suppress(LostCommits):
            await engine.run(shop.agent, [["pay", key]])


async def loss(engine):
    return next(finding for finding in await examine(engine) if finding.check == "loss")


async def pending(engine):
    await engine.log.audit.unacknowledged()
    return list(engine.log.audit.absences.pending.values())


def folder_of(server, stream):
    return server.folder / "store/jetstream/$G/streams" / stream


def blocks(folder):
    return sorted(folder.glob("msgs/*.blk"), key=lambda path: int(path.stem))


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def flip(path, near=b'"run.ended"'):
    with path.open("r+b") as file:
        file.seek(file.read().rindex(near) + 1)
        file.write(b"!")


@pytest.fixture(scope="module")
def paid_orders(tmp_path_factory):
    """A home and a stopped server, whose stream of runs has three blocks."""
    folder, port = tmp_path_factory.mktemp("orders"), free_ports(1)[0]

    async def fill(server):
        async with Engine(folder / "home", server.url) as engine:
            requester, shop = engine.log.requester, Shop()
            config = (await requester.api(f"STREAM.INFO.{RUNS}"))["config"]
            await requester.api(f"STREAM.DELETE.{RUNS}")
            # A stream's first size limit decides the size of its blocks.
            await requester.api(f"STREAM.CREATE.{RUNS}", config | {"max_bytes": 120_000})
            for run_id in ORDERS:
                await order(engine, shop, run_id)
                if run_id == list(ORDERS)[3]:
                    shutil.copytree(server.folder / "store", folder / "older")
            assert shop.paid == list(ORDERS.values())

    with NatsServer(folder / "nats", port=port) as server:
        asyncio.run(fill(server))
        shutil.copytree(server.folder / "store", folder / "killed")
        server.stop()
    assert len(blocks(folder_of(server, RUNS))) >= 3
    return folder, port


@pytest.fixture
def stopped(paid_orders, home, tmp_path):
    shutil.copytree(paid_orders[0], tmp_path, dirs_exist_ok=True)
    server = NatsServer(tmp_path / "nats", port=paid_orders[1], **NO_SYNC)
    yield server
    server.kill()


def replace_store(server, copy):
    shutil.rmtree(server.folder / "store")
    shutil.copytree(server.folder.parent / copy, server.folder / "store")


async def assert_held(engine, stream):
    shop = Shop()
    with pytest.raises(LostCommits, match="acknowledge-loss"):
        await engine.run(shop.agent, [["pay", "new"]])
    await order_all_again(engine, shop)
    assert shop.paid == []
    assert stream in {lost.stream for lost in await pending(engine)}


@pytest.mark.parametrize("state", ["stopped", "no index", "killed"])
@pytest.mark.parametrize(
    "block",
    [pytest.param(0, marks=pytest.mark.sweep), pytest.param(1, marks=pytest.mark.sweep), -1],
    ids=["first", "middle", "last"],
)
@pytest.mark.parametrize("damage", [os.unlink, truncate, flip])
async def test_a_damaged_block_holds_all_writes(stopped, home, damage, block, state):
    if state == "killed":
        replace_store(stopped, "killed")
    if state == "no index":
        (folder_of(stopped, RUNS) / "msgs/index.db").unlink()
    damage(blocks(folder_of(stopped, RUNS))[block])
    async with Engine(home, stopped.start().url) as engine:
        await assert_held(engine, RUNS)


WHOLESALE = {
    "stream of runs": (RUNS, lambda server: shutil.rmtree(folder_of(server, RUNS))),
    "stream of keys": (KEYS, lambda server: shutil.rmtree(folder_of(server, KEYS))),
    "one key": (KEYS, lambda server: flip(blocks(folder_of(server, KEYS))[0], b"key.reserved")),
    "store": (RUNS, lambda server: shutil.rmtree(server.folder / "store")),
    "older copy": (RUNS, lambda server: replace_store(server, "older")),
}


@pytest.mark.parametrize("what", WHOLESALE)
@pytest.mark.parametrize("engine_is_open", [False, True])
async def test_a_lost_or_older_store_holds_all_writes(stopped, home, what, engine_is_open):
    stream, damage = WHOLESALE[what]
    if not engine_is_open:
        damage(stopped)
    async with Engine(home, stopped.start().url) as engine:
        if engine_is_open:
            await engine.log.refuse_after_loss()
            await asyncio.to_thread(stopped.stop)
            damage(stopped)
            await asyncio.to_thread(stopped.start)
            await eventually(lambda: engine.log.requester.client.stats["reconnects"])
        await assert_held(engine, stream)


@pytest.mark.parametrize("damage", [os.unlink, truncate, flip])
@pytest.mark.parametrize("stream", [RUNS, KEYS])
async def test_old_damage_is_found_before_it_repeats_a_write(
    stopped, home, monkeypatch, stream, damage
):
    """It happens while the server runs, and too far back for the check of the newest commits."""
    monkeypatch.setattr(audit, "NEWEST", 0)
    shop, block = Shop(), blocks(folder_of(stopped, stream))[0]
    stopped.start()
    flip(block, b"key.reserved") if (damage, stream) == (flip, KEYS) else damage(block)
    async with Engine(home, stopped.url) as engine:
        await order_all_again(engine, shop)
        assert shop.paid == []
        assert [lost.stream for lost in engine.log.audit.absences.pending.values()] == [stream]


async def test_a_worker_does_not_start_a_lost_run_again(stopped, home, monkeypatch):
    monkeypatch.setattr(audit, "NEWEST", 0)
    shop = Shop()
    flip(blocks(folder_of(stopped, RUNS))[0])
    async with Engine(home, stopped.start().url) as engine, Worker(engine, shop.agent):
        for run_id in ORDERS:
            with suppress(IdTaken):  # that run is not among the lost
                await engine.submit(shop.agent, [["pay", "new"]], id=run_id)
        await eventually(lambda: engine.log.audit.absences.pending)
    assert shop.paid == []


async def test_another_home_learns_the_marks_from_the_server(stopped, home, tmp_path):
    shutil.rmtree(folder_of(stopped, KEYS))
    async with Engine(tmp_path / "second", stopped.start().url) as engine:
        await assert_held(engine, KEYS)
        await acknowledge_loss(engine)
    async with Engine(home, stopped.url) as engine:
        assert await pending(engine) == []


async def test_a_rollback_is_seen_after_others_have_used_its_sequences(stopped, home, tmp_path):
    replace_store(stopped, "older")
    async with Engine(tmp_path / "second", stopped.start().url) as engine:
        for number in names(RUNS, "other-%d", 30):
            await engine.submit(Shop().agent, [], id=f"other-{number}")
    async with Engine(home, stopped.url) as engine:
        await assert_held(engine, RUNS)


async def test_reading_goes_on_and_an_acknowledgement_covers_one_loss(stopped, home, tmp_path):
    blocks(folder_of(stopped, RUNS))[0].unlink()
    shop, (first, *_, last) = Shop(), ORDERS
    async with Engine(home, stopped.start().url) as engine:
        found = await loss(engine)
        assert found.status == "problem"
        assert f"{RUNS} has lost" in found.detail
        assert "(sequences 1-" in found.detail
        assert first in found.runs
        assert last not in found.runs
        assert (await order(engine, shop, last)).status == "completed"
        assert (await engine.run(Agent("reader", lambda run: Reply(answer=1)))).output == 1
        assert (await report(engine)).runs
        await Retention(engine).backup(tmp_path / "backup")
        async with Engine(tmp_path / "restored") as restored:
            await Retention(restored).restore(tmp_path / "backup")
            with pytest.raises(LostCommits, match="backed up"):
                await order(restored, shop, first)

        assert len(await acknowledge_loss(engine, by="ada", reason="Checked the bank.")) == 1
        assert "'ada'" in (await loss(engine)).detail
        run = await engine.run(shop.agent, [["pay", ORDERS[first]]])
        assert run.steps[0].observations[0].error.type == "KeyLost"
        await engine.run(shop.agent, [["pay", "new"]])
        assert shop.paid == ["new"]
    stopped.stop()
    shutil.rmtree(folder_of(stopped, RUNS))
    async with Engine(home, stopped.start().url) as engine:
        await assert_held(engine, RUNS)


async def lose_a_commit(engine):
    await engine.run(Agent("other", lambda run: Reply()), "x", id="victim")
    stream, subject = locate(Journal("victim"))
    seq, _ = await fetch.get(engine.log.requester, stream, last_by_subj=subject)
    await engine.log.requester.api(f"STREAM.MSG.DELETE.{stream}", {"seq": seq})


@pytest.mark.parametrize("held", ["write", "undo", "sub-agent"])
async def test_a_run_under_way_stops_before_its_write_and_goes_on_later(
    engine, home, monkeypatch, held
):
    monkeypatch.setattr(audit, "LEASE", 0)
    monkeypatch.setattr(queue_consumer, "ACK_WAIT", 0.1)
    ledger = []

    async def refund() -> None:
        ledger.append("refund")

    @tool(undo=refund)
    async def charge() -> None:
        ledger.append("charge")

    @tool(effect="read")
    async def mishap() -> None:
        async with Engine(home) as other:
            await lose_a_commit(other)
            assert await pending(other)

    def steps(run):
        script = [charge, mishap] if held == "undo" else [mishap, charge]
        if len(run.steps) < 2:
            return Reply(calls=[Call(script[len(run.steps)].name)])
        if held == "undo":
            raise RuntimeError("no stock")
        return Reply(answer="done")

    agent = Agent("shop", steps, tools=[charge, mishap])
    if held == "sub-agent":
        delegate = Reply(calls=[Call("shop", {"task": "go"})])
        agent = Agent("boss", lambda r: Reply() if r.steps else delegate, tools=[agent.as_tool()])
    before = ["charge"] if held == "undo" else []
    for _ in range(agent.limits.crashes + 1):
        with pytest.raises(LostCommits):
            await engine.run(agent, "go", id="r")
    events = (await engine.load("r")).events
    async with Worker(engine, agent) as worker:
        await eventually(lambda: worker._loss_told)
        assert (ledger, (await engine.load("r")).events) == (before, events)
        await acknowledge_loss(engine)
        async for _ in engine.follow("r"):
            pass
    run = await engine.load("r")
    assert ledger == (["charge", "refund"] if held == "undo" else ["charge"])
    assert run.status == ("failed" if held == "undo" else "completed")
    assert not any(seen.error for step in run.steps for seen in step.observations)


async def test_the_commands_on_an_embedded_store_that_is_gone(home, tmp_path, cli):
    shop = Shop()
    async with Engine(home) as engine:
        await engine.run(shop.agent, [["pay", "1"]], id="r")
    stop_embedded(tmp_path)
    shutil.rmtree(home / "nats")
    found = cli("doctor")
    assert found.returncode == 1
    assert "backtrail acknowledge-loss" in found.stdout
    done = cli("acknowledge-loss", "--reason", "Checked the bank.", "--by", "ada", "--json")
    assert json.loads(done.stdout)["acknowledged"]
    async with Engine(home) as engine:
        assert (await loss(engine)).detail.endswith("UTC: Checked the bank.")
        assert (await engine.run(shop.agent, [["pay", "2"]])).status == "completed"


async def test_runs_can_be_read_when_the_catalog_has_a_gap(engine, home, monkeypatch):
    monkeypatch.setattr(catalog, "LEASE", 0.01)
    for run_id in "ab":
        await engine.run(Shop().agent, [], id=run_id)
        await Retention(engine).archive(0)
    stream, subject = locate(catalog.JOURNAL)
    seq, _ = await fetch.get(engine.log.requester, stream, seq=1, next_by_subj=subject)
    await engine.log.requester.api(f"STREAM.MSG.DELETE.{stream}", {"seq": seq})
    async with Engine(home) as later:
        assert (await later.load("b")).status == "completed"
        assert (await loss(later)).status == "problem"


async def test_a_lost_large_commit_is_a_loss(engine, tmp_path):
    await engine.run(Shop().agent, [["download", "x"]], id="large")
    await engine.log.requester.api(f"STREAM.PURGE.{BLOB_STREAM}")
    assert (await loss(engine)).runs == ("large",)
    assert (await Retention(engine).backup(tmp_path / "backup")).runs == 1


@pytest.mark.parametrize("earlier_release", [False, True])
async def test_what_was_erased_on_purpose_is_no_loss(
    stopped, home, tmp_path, monkeypatch, earlier_release
):
    monkeypatch.setattr(catalog, "LEASE", 0.01)
    async with Engine(home, stopped.start().url) as engine:
        retention, step = Retention(engine), 1
        await retention.forget(list(ORDERS)[-1])
        while not await survives(step, retention.archive("0s")):
            assert await pending(engine) == []
            step *= 2
        await retention.forget(next(iter(ORDERS)))
        await retention.backup(tmp_path / "backup")
    stopped.kill()
    if earlier_release:
        shutil.rmtree(folder_of(stopped, AUDIT_STREAM))
        shutil.rmtree(home / "marks")
    async with Engine(home, stopped.start().url) as engine:
        assert await pending(engine) == []
        await lose_a_commit(engine)
        assert [unpack(lost.seqs).bit_count() for lost in await pending(engine)] == [1]
    if not earlier_release:
        async with Engine(tmp_path / "new") as engine:
            await Retention(engine).restore(tmp_path / "backup")
            assert await pending(engine) == []


async def test_a_step_asks_the_server_for_nothing_but_its_commits(engine, monkeypatch):
    monkeypatch.setattr(audit, "LEASE", 3600)
    monkeypatch.setattr(catalog, "LEASE", 3600)
    request, asked = Requester.request, []

    async def counted(requester, subject, *rest):
        asked.extend([subject] * ("BACKTRAIL_" in subject))
        return await request(requester, subject, *rest)

    @tool
    async def write(n: int) -> None:
        pass

    def steps(run):
        done = len(run.steps)
        return Reply(calls=[Call("write", {"n": done})] if done < run.input else [])

    agent = Agent("writer", steps, tools=[write])
    await engine.run(agent, 1)
    monkeypatch.setattr(Requester, "request", counted)
    await engine.run(agent, 10)
    assert len(asked) == 1  # whether the server lists the run's id


def test_sets_of_sequences_are_stored_and_named():
    seqs = as_set([3, 9]) | span(10, 20)
    assert unpack(pack(seqs)) == seqs
    assert describe("S", seqs, 60, 120) == (
        "S has lost at least 12 of its acknowledged commits (sequences 3, 9, 11-20), "
        "written between 1970-01-01 00:01:00 UTC and 1970-01-01 00:02:00 UTC."
    )
