"""The task that awaits `engine.run` is cancelled."""

import asyncio
import threading

import anyio
import pytest

from backtrail import Agent, Call, Engine, Limits, Reply, Worker, tool
from backtrail.engine.runtime.backend import Backend
from backtrail.errors import ServerError
from support.agents import results, scripted


class Bank:
    """A payment is a debit and then, once `may_finish` is set, a credit."""

    def __init__(self):
        self.ledger, self.began, self.may_finish = [], asyncio.Event(), asyncio.Event()

    async def pay(self, to: str) -> str:
        self.ledger.append(f"debit {to}")
        self.began.set()
        await self.may_finish.wait()
        self.ledger.append(f"credit {to}")
        return to

    def paying(self, *names, name="test", **options):
        calls = [Call("pay", {"to": to}) for to in names]
        return scripted(*calls, tools=[tool(self.pay, **options)], name=name)

    def finish_soon(self):
        asyncio.get_running_loop().call_later(0.02, self.may_finish.set)

    async def cancel_midway(self, work):
        task = asyncio.create_task(work)
        await self.began.wait()
        task.cancel()
        self.finish_soon()
        with pytest.raises(asyncio.CancelledError):
            await task


def paid(*names):
    return [f"{side} {to}" for to in names for side in ("debit", "credit")]


@pytest.fixture
def bank():
    return Bank()


async def assert_stopped_after_a_and_resumes(engine, bank, agent):
    stopped = await engine.load("r")
    assert (bank.ledger, results(stopped)) == (paid("a"), ["a"])
    assert (stopped.status, stopped.worker) == ("running", None)
    assert results(await engine.run(agent, id="r")) == ["a", "b"]
    assert bank.ledger == paid("a", "b")


@pytest.mark.parametrize("effect", ["write", "idempotent"])
async def test_a_write_finishes_and_the_next_waits_for_a_resume(timeless, bank, effect):
    agent = bank.paying("a", "b", effect=effect)
    await bank.cancel_midway(timeless.run(agent, "go", id="r"))
    await assert_stopped_after_a_and_resumes(timeless, bank, agent)


async def test_a_sync_write_outlasts_a_timeout_and_keeps_its_result(timeless):
    ledger, may_finish, loop = [], threading.Event(), asyncio.get_running_loop()

    def expire():
        timeout.reschedule(0)
        loop.call_later(0.02, may_finish.set)

    @tool
    def pay() -> str:
        loop.call_soon_threadsafe(expire)
        may_finish.wait(30)
        ledger.append("paid")
        return "receipt"

    agent = scripted(Call("pay"), tools=[pay])
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as timeout:
            await timeless.run(agent, "go", id="r")

    assert (results(await timeless.run(agent, id="r")), ledger) == (["receipt"], ["paid"])


async def test_a_slow_write_lets_its_caller_go_and_a_retry_follows_it(timeless, bank, monkeypatch):
    monkeypatch.setattr("backtrail.engine.runtime.shielding.GRACE_SECONDS", 0)
    agent = bank.paying("a", "b")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(timeless.run(agent, "go", id="r"), 0.05)
    await bank.began.wait()
    bank.finish_soon()

    assert results(await timeless.run(agent, "go", id="r")) == ["a", "b"]
    assert bank.ledger == paid("a", "b")


async def test_closing_the_engine_waits_even_under_repeated_cancellation(bank):
    agent, backend = bank.paying("a", "b"), Backend()

    async def handle_request():
        async with Engine(backend=backend) as engine:
            await engine.run(agent, "go", id="r")

    async with anyio.create_task_group() as group:
        group.start_soon(handle_request)
        await bank.began.wait()
        group.cancel_scope.cancel()
        bank.finish_soon()
    async with Engine(backend=backend) as engine:
        await assert_stopped_after_a_and_resumes(engine, bank, agent)


async def test_closing_the_engine_stops_a_run_whose_caller_is_still_there(engine, home, bank):
    agent = bank.paying("a", "b")
    async with Engine(home=home) as closing:
        caller = asyncio.create_task(closing.run(agent, "go", id="r"))
        await bank.began.wait()
        bank.finish_soon()
    with pytest.raises(ServerError, match="closed before the run ended"):
        await caller
    await assert_stopped_after_a_and_resumes(engine, bank, agent)


async def test_no_worker_is_called_to_go_on(timeless, bank, monkeypatch):
    append, wakes = timeless.log.append, []

    async def watched(journal, after, events, wake=None):
        wakes.append(wake)
        return await append(journal, after, events, wake)

    monkeypatch.setattr(timeless.log, "append", watched)
    helper = bank.paying("a", "b", name="helper")
    lead = scripted(Call("helper", {"task": "go"}), tools=[helper.as_tool()])
    await bank.cancel_midway(timeless.run(lead, "go", id="r"))

    assert (bank.ledger, set(wakes)) == (paid("a"), {None})


async def test_a_cancelled_worker_finishes_its_write(engine, bank):
    agent = bank.paying("a", "b")
    await engine.submit(agent, "go", id="r")
    await bank.cancel_midway(Worker(engine, agent).run())
    await assert_stopped_after_a_and_resumes(engine, bank, agent)


async def test_reads_beside_the_write_are_interrupted(timeless, bank):
    @tool(effect="read")
    async def look() -> str:
        if not bank.may_finish.is_set():
            await asyncio.Event().wait()
        return "seen"

    calls = [Call("look"), Call("pay", {"to": "a"}), Call("pay", {"to": "b"})]
    agent = scripted(calls, tools=[look, tool(bank.pay)])
    await bank.cancel_midway(timeless.run(agent, "go", id="r"))

    assert (bank.ledger, results(await timeless.load("r"))) == (paid("a"), ["a"])
    assert results(await timeless.run(agent, id="r")) == ["seen", "a", "b"]


async def test_an_undo_finishes_too(timeless, bank):
    def model(run):
        calls = [Call("book", {"to": "b"}), Call("book", {"to": "a"})]
        return Reply(answer="No.", gave_up=True) if run.steps else Reply(calls=calls)

    agent = Agent("trips", model, tools=[tool(lambda to: to, name="book", undo=bank.pay)])
    await bank.cancel_midway(timeless.run(agent, "go", id="r"))

    assert bank.ledger == paid("a")
    assert (await timeless.run(agent, id="r")).status == "failed"
    assert bank.ledger == paid("a", "b")


async def test_an_interrupted_model_is_no_crash(timeless):
    async def model(run):
        if not caller.done():
            caller.cancel()
            await asyncio.Event().wait()
        return Reply(answer="done")

    agent = Agent("patient", model, limits=Limits(crashes=1))
    for _ in range(3):
        caller = asyncio.create_task(timeless.run(agent, "go", id="r"))
        await asyncio.wait([caller])
    assert (await timeless.run(agent, id="r")).output == "done"


@pytest.mark.parametrize("commit", range(1, 26))
async def test_a_cancellation_during_any_commit(bank, monkeypatch, commit):
    """Only a write whose Intent is already on its way may start, and each is made once."""
    backend, commits, intents = Backend(), [], []
    append = backend.log.append

    async def slow(journal, after, events, wake=None):
        if not caller.cancelling():
            intents.extend(e for e in events if b'"intent"' in e and b'"pay"' in e)
        commits.append(events)
        if len(commits) == commit:
            caller.cancel()
        for _ in range(3):
            await asyncio.sleep(0)
        return await append(journal, after, events, wake)

    monkeypatch.setattr(backend.log, "append", slow)
    bank.may_finish.set()
    helper = bank.paying("b", "c", name="helper", key=lambda args: args.to)
    turns = Call("pay", {"to": "a"}), Call("helper", {"task": "go"}), Call("pay", {"to": "d"})
    agent = scripted(*turns, tools=[*helper.tools, helper.as_tool()])
    async with Engine(backend=backend) as engine:
        caller = asyncio.create_task(engine.run(agent, "go", id="r"))
        await asyncio.wait([caller])
        assert bank.ledger == paid(*"abcd"[: len(intents)])
        assert results(await engine.run(agent, "go", id="r")) == ["a", "done", "d"]
    assert bank.ledger == paid(*"abcd")
