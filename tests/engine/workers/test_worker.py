"""Workers inside the test's own process, on a real server."""

import asyncio
import time
from dataclasses import replace

import pytest

from backtrail import Agent, Call, Engine, Reply, ToolContext, Worker, sleep, tool
from backtrail.engine.log.protocol import digest
from backtrail.engine.nats.consumers import consumer_info
from backtrail.engine.nats.wakeups import WakeUp
from backtrail.engine.runtime.backend import Backend
from backtrail.engine.workers import relay, worker
from backtrail.errors import InvalidInput
from backtrail.events import Journal
from support.names import READY, TIMERS, locate
from support.waiting import ended, eventually, queued, waiting


def calling(name, *tools, **args):
    """An agent that calls each tool in turn, and answers with the results."""

    async def model(run):
        if len(run.steps) < len(tools):
            return Reply(calls=[Call(tools[len(run.steps)].name, args)])
        results = (step.observations[0] for step in run.steps)
        return Reply(answer=[seen.error.type if seen.error else seen.output for seen in results])

    return Agent(name, model, tools=list(dict.fromkeys(tools)))


class Gate:
    def __init__(self, **options):
        self.entered, self._open = [], asyncio.Event()

        @tool(**options)
        async def gate(ctx: ToolContext) -> str:
            """Wait to be let through."""
            self.entered.append(ctx.run_id)
            await self._open.wait()
            return "through"

        self.tool, self.open = gate, self._open.set

    async def holds(self, count):
        await eventually(lambda: len(self.entered) >= count)


@tool(approve=lambda args: True)
async def gated() -> str:
    """Needs approval."""
    return "approved"


PLAIN = calling("plain")


async def test_an_agent_with_no_worker_waits_and_blocks_nobody(engine):
    other = calling("a.*.> 🙂")
    first = await engine.submit(other, id="any text > *")
    async with Worker(engine, PLAIN, concurrency=1):
        assert (await ended(engine, await engine.submit(PLAIN))).status == "completed"
        assert (await engine.load(first)).events == 1
    async with Worker(engine, [PLAIN, other], concurrency=1):
        assert (await ended(engine, first)).status == "completed"
        await queued(engine, 0)


async def test_a_full_worker_leaves_the_rest_to_others(engine):
    gate = Gate()
    agent = calling("a", gate.tool)
    runs = [await engine.submit(agent, id=str(number % 6)) for number in range(8)]
    async with Worker(engine, agent, concurrency=2):
        await gate.holds(2)
        await asyncio.sleep(0.2)
        info = await consumer_info(engine.log.requester, READY.stream, digest("a"))
        assert (len(gate.entered), info["num_pending"]) == (2, 4)
        async with Worker(engine, agent, concurrency=3):
            await gate.holds(5)
            gate.open()
            for run in runs:
                assert (await ended(engine, run)).output == ["through"]
    assert sorted(gate.entered) == list("012345")


async def test_a_busy_agent_does_not_starve_another(engine):
    busy, rare = calling("busy"), calling("rare")
    backlog = await asyncio.gather(*(engine.submit(busy) for _ in range(40)))
    run = await engine.submit(rare)
    async with Worker(engine, [busy, rare], concurrency=1):
        run = await ended(engine, run)
        backlog = [await ended(engine, each) for each in backlog]
    assert sum(each.ended_at < run.ended_at for each in backlog) < 20


async def test_waiting_runs_hold_nothing_and_go_on_when_woken(engine):
    napper, asker = calling("napper", sleep, seconds=0.3), calling("asker", gated)
    sleeper = calling("napper", sleep, seconds=3600)
    async with Worker(engine, [sleeper, asker], concurrency=1) as serving:
        asleep = await waiting(engine, await engine.submit(sleeper))
        asked = await waiting(engine, await engine.submit(asker))
        await queued(engine, 0)
        await eventually(lambda: not serving._taken)
        await engine.approve(asked, asked.waiting[0].call_id)
        assert (await ended(engine, asked)).output == ["approved"]

        # More timers than a consumer may have pending by default, all before the short one.
        for seq in range(1100):
            far = WakeUp(digest("napper"), digest(asleep.id), seq, time.time() + 1e9)
            await far.send_ahead(engine.log.requester)
        nap = await engine.run(napper)
        assert (await ended(engine, nap)).ended_at >= nap.wake_at
        assert (await engine.load(asleep)).status == "waiting"


async def test_a_deadline_ends_a_waiting_run(engine):
    agent = calling("asker", gated)
    async with Worker(engine, agent):
        run = await engine.submit(agent, deadline=0.3)
        assert (await ended(engine, run)).error.type == "Deadline"
        await queued(engine, 0, TIMERS)


async def test_the_log_alone_wakes_runs(engine, monkeypatch):
    async def lost(*_):
        pass

    monkeypatch.setattr(WakeUp, "send_ahead", lost)
    agent = calling("napper", sleep, seconds=0.05)
    run = await engine.submit(agent)
    async with Worker(engine, agent):
        assert (await ended(engine, run)).status == "completed"


async def test_a_new_run_does_not_wait_for_the_relay(engine, monkeypatch):
    monkeypatch.setattr(worker, "relay", lambda *_: asyncio.sleep(3600))
    run = await engine.submit(PLAIN)
    async with Worker(engine, PLAIN):
        assert (await ended(engine, run)).status == "completed"


async def test_the_relay_does_not_repeat_what_was_sent_ahead(engine):
    run = await engine.submit(calling("unserved"))
    stream, _ = locate(Journal(run.id))
    async with Worker(engine, PLAIN), asyncio.timeout(60):
        while True:
            info = await consumer_info(engine.log.requester, stream, relay.RELAY)
            if not (info["num_pending"] or info["num_ack_pending"]):
                break
    await queued(engine, 1)


async def test_a_wake_up_outlives_the_holder_that_it_found(engine, home):
    gate = Gate(effect="read")
    agent = calling("a", gate.tool)
    async with Worker(engine, agent), Engine(home=home) as holder:
        running = asyncio.create_task(holder.run(agent, "go", id="run"))
        await gate.holds(1)
        await engine.send("run", "hello")
        await asyncio.sleep(0.5)
        assert gate.entered == ["run"]
        running.cancel()
        await gate.holds(2)
        gate.open()
        assert (await ended(engine, "run")).output == ["through"]


async def test_a_drain_hands_runs_over_and_leaves_the_engine_usable(engine):
    gate = Gate()
    agent = calling("a", gate.tool, gate.tool)
    async with Worker(engine, agent) as old:
        run = await engine.submit(agent)
        await gate.holds(1)
        old.drain()
        gate.open()
    run = await engine.load(run)
    assert (run.status, run.worker, run.crashes, gate.entered) == ("running", None, 0, [run.id])
    assert (await engine.run(PLAIN)).status == "completed"
    async with Worker(engine, replace(agent, version="2")):
        run = await ended(engine, run)
    assert (run.output, run.version) == (["through", "through"], "2")


async def test_a_call_goes_to_code_that_has_its_tool_while_any_does(engine):
    gate = Gate(effect="read")
    has = calling("a", gated)
    lacks = replace(has, tools=[])
    kept, dropped = await engine.run(has), await engine.run(has)
    blocker = calling("blocker", gate.tool)
    async with Worker(engine, lacks):
        async with Worker(engine, [has, blocker], concurrency=1):
            await engine.submit(blocker)
            await gate.holds(1)
            await engine.approve(kept, kept.waiting[0].call_id)
            await asyncio.sleep(0.5)
            gate.open()
            assert (await ended(engine, kept)).output == ["approved"]
        await engine.approve(dropped, dropped.waiting[0].call_id)
        assert (await ended(engine, dropped)).output == ["ToolGone"]


async def test_bad_wake_ups_and_damaged_runs_stop_nothing(engine, caplog):
    agent, requester = calling("a", gated), engine.log.requester
    damaged = await engine.run(agent)
    await engine.approve(damaged, damaged.waiting[0].call_id)
    stream, subject = locate(Journal(damaged.id))
    first = await requester.api(f"STREAM.MSG.GET.{stream}", {"seq": 1, "next_by_subj": subject})
    await requester.api(f"STREAM.MSG.DELETE.{stream}", {"seq": first["message"]["seq"]})
    await engine.log.audit.acknowledge("ada", "")
    for junk in (b"", b"\xff", b"1 nonsense", f"1 {digest('a')} nan".encode()):
        await requester.request(READY.subject(digest("a"), digest("x")), junk)
    await requester.request("backtrail.log.0.run.junk", b"{}", {"Backtrail-Wake": "* soon"})
    await WakeUp(digest("a"), digest("erased"), 1, None).send(requester)

    async with Worker(engine, agent, concurrency=1):
        run = await waiting(engine, await engine.submit(agent))
        await engine.approve(run, run.waiting[0].call_id)
        assert (await ended(engine, run)).output == ["approved"]
        await queued(engine, 1)
    assert "Skipped the flag" in caplog.text
    assert "has a gap" in caplog.text
    delays = [record.args[1] for record in caplog.records if "tried again" in record.msg]
    assert delays == sorted(set(delays))


async def test_a_deleted_queue_is_made_again(engine, monkeypatch):
    monkeypatch.setattr(worker, "REPAIR_EVERY", 0.1)
    async with Worker(engine, PLAIN):
        await engine.log.requester.api(f"STREAM.DELETE.{READY.stream}")
        assert (await ended(engine, await engine.submit(PLAIN))).status == "completed"


async def test_a_cancelled_worker_drops_its_runs_for_another(engine):
    gate = Gate(effect="read")
    agent = calling("a", gate.tool)
    run = await engine.submit(agent)
    serving = asyncio.create_task(Worker(engine, agent).run())
    await gate.holds(1)
    serving.cancel()
    with pytest.raises(asyncio.CancelledError):
        await serving
    async with Worker(engine, agent):
        await gate.holds(2)
        gate.open()
        assert (await ended(engine, run)).output == ["through"]


async def test_bad_arguments_are_refused():
    async with Engine(backend=Backend()) as engine:
        for agents, concurrency, message in [
            ([], 1, "needs an Agent"),
            ("app.py:agent", 1, "not 'app.py:agent'"),
            (None, 1, "needs an Agent"),
            ([PLAIN, replace(PLAIN)], 1, "more than one agent named 'plain'"),
            (PLAIN, 0, "1 or more"),
            (PLAIN, 1, "on NATS"),
        ]:
            with pytest.raises(InvalidInput, match=message):
                Worker(engine, agents, concurrency=concurrency)
