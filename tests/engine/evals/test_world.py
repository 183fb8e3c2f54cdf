import asyncio
from dataclasses import replace

import pytest
from pydantic import BaseModel

from backtrail import (
    Agent,
    Call,
    Debugger,
    InvalidInput,
    Reply,
    ToolContext,
    ToolError,
    Worker,
    ask_person,
    handoff,
    tool,
)
from backtrail.engine.models.cache import Cached
from backtrail.testing import ScriptedModel
from support.refund_desk import FIX, LATE, desk, record


class Bank:
    def __init__(self):
        self.did, self.paid = [], set()

        @tool(effect="read", cache=60)
        async def look(order: str, full: bool = False) -> str:
            self.did.append("look")
            return "paid" if order in self.paid else "open"

        @tool(
            key=lambda args: args.order,
            approve=lambda args: args.order == "big",
            undo=lambda: self.did.append("undo"),
            reconcile=lambda: self.did.append("reconcile"),
        )
        async def pay(order: str) -> str:
            self.did.append("pay")
            self.paid.add(order)
            return f"receipt {order}"

        self.look, self.pay = look, pay

    def agent(self, *turns, name="bank", tools=(), **options):
        return Agent(name, ScriptedModel(*turns), tools=[self.look, self.pay, *tools], **options)


def look(order, **more):
    return Call("look", {"order": order, **more})


def pay(order):
    return Call("pay", {"order": order})


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def tried(memory, debugger, bank):
    async def on_run_r(agent, **options):
        """Return the case and its fork's results."""
        bank.did.clear()
        [case] = (await debugger.evaluate(agent, runs=["r"], **options)).cases
        steps = (await memory.load(case.fork)).steps
        return case, [seen.output for step in steps for seen in step.observations]

    return on_run_r


async def test_a_read_gets_the_result_from_after_the_same_writes(memory, bank, tried):
    agent = bank.agent(look("a"), look("b"), pay("a"), look("a", full=True), "Done")
    await memory.run(agent, "go", id="r")

    case, seen = await tried(bank.agent(look("a", full=False), pay("a"), look("b"), "Done"))
    assert (case.verdict, seen) == ("still_passing", ["open", "receipt a", "open"])
    assert case.calls[-1].answer == "recorded after other writes"
    for turns in ([pay("a"), look("a")], [look("a", full=True)], [look("c")]):
        case, _ = await tried(bank.agent(*turns, "Done"))
        assert (case.verdict, "no result for look" in case.reason) == ("inconclusive", True)
    case, _ = await tried(bank.agent(pay("b"), look("c"), "Done"))
    assert (case.verdict, bank.did) == ("changed", [])

    case, _ = await tried(bank.agent(look("a"), look("c"), pay("a"), "Done"), live=["look"])
    assert (case.verdict, case.calls[0].answer, bank.did) == ("still_passing", "live", ["look"])
    await memory.run(bank.agent(look("c"), "Done"), "its result was not cached")
    assert bank.did == ["look", "look"]


async def test_a_twin_answers_and_grades_but_never_another_tenants(memory, bank, tried):
    right = bank.agent(look("a"), pay("a"), "Paid")
    await memory.run(bank.agent("No"), "go", id="r", task="t", tenant="ours")
    await memory.verdict("r", False)
    await memory.run(right, "go", task="t", tenant="theirs")
    assert (await tried(right))[0].verdict == "inconclusive"

    bank.paid.clear()
    await memory.run(right, "please", task="t", tenant="ours")
    case, seen = await tried(right)
    assert (case.verdict, seen) == ("fixed", ["open", "receipt a"])
    assert (await tried(bank.agent(pay("b"), "Paid")))[0].verdict == "still_failing"


async def test_expected_calls_grade(memory, bank, tried):
    expected = [{"name": "look"}, {"name": "pay", "arguments": {"order": "a"}}]
    await memory.run(bank.agent("No"), "go", id="r", expected=expected)
    assert (await tried(bank.agent(pay("a"), "Paid")))[0].verdict == "fixed"
    assert (await tried(bank.agent("Never")))[0].verdict == "still_failing"


async def test_no_write_undo_key_or_dependency_is_used(memory, bank, tried):
    await memory.run(bank.agent(pay("a"), "Done"), "go", id="r")
    turns = pay("a"), pay("a"), pay("big"), pay("new"), Reply(gave_up=True)
    case, seen = await tried(bank.agent(*turns, deps=lambda run: bank.did.append("deps")))
    assert (case.verdict, seen, bank.did) == ("broken", ["receipt a", *["Done."] * 3], [])
    assert "intent" not in [event.type for event in await memory.events(case.fork)]
    live = await memory.run(bank.agent(pay("new"), "Done"), "go")
    assert live.steps[0].observations[0].source == "tool"


async def test_sub_agents_and_handoffs_are_in_the_same_world(memory, bank, tried):
    def team(childs, successors):
        child = bank.agent(look("a"), pay(childs), "Paid", name="child")
        successor = bank.agent(None, None, pay(successors), "Done", name="next")
        turns = Call("child", {"task": "pay"}), Call("transfer_to_next")
        return bank.agent(*turns, tools=[child.as_tool(), handoff(successor)])

    await memory.run(team("a", "b"), "go", id="r")
    case, _ = await tried(team("a", "b"))
    assert (case.verdict, [c.answer for c in case.calls]) == ("still_passing", ["recorded"] * 2)
    for other in (team("big", "b"), team("a", "big")):
        assert ((await tried(other))[0].verdict, bank.did) == ("changed", [])


async def test_a_stand_in_answers_and_cannot_reach_outside(memory, bank, tried):
    class Data(BaseModel):
        total: int = 0

    def counts(ctx: ToolContext, order):
        ctx.data.total += 1
        return f"pretend {order}"

    def refuses():
        raise ToolError("closed", "business_rule")

    def runs_a_program():
        __import__("subprocess").run(["true"])

    async def using(stand_in):
        agent = bank.agent(pay("a"), "Done", data=Data)
        return await tried(replace(agent, tools=[replace(bank.pay, stand_in=stand_in)]))

    await memory.run(bank.agent("Done", data=Data), "go", id="r")
    case, seen = await using(counts)
    assert (seen, case.calls[0].answer) == (["pretend a"], "stand-in")
    assert (await memory.load(case.fork)).data == {"total": 1}
    assert (await using(refuses))[0].verdict == "still_passing"
    assert (await using(runs_a_program))[0].verdict == "inconclusive"


async def test_people_answer_from_the_record_and_are_never_waited_for(memory, bank, tried):
    def asking(question):
        ask = Call("ask_person", {"question": question})
        return bank.agent(ask, pay("big"), "Done", tools=[ask_person])

    await memory.run(asking("Which?"), "go", id="r")
    await memory.send("r", "big")
    await memory.run(asking("Which?"), id="r")
    await memory.reject("r", "c2-1")
    await memory.run(asking("Which?"), id="r")
    case, seen = await tried(asking("Which?"))
    assert (case.verdict, seen) == ("still_passing", ["big", None])
    case, _ = await tried(asking("Why?"), live=True)
    assert (case.verdict, "had to wait" in case.reason) == ("inconclusive", True)


async def test_a_turn_keeps_its_conversation(memory, bank, tried):
    agent = bank.agent(pay("a"), "Paid", look("a"), "It is paid")
    await memory.run(agent, "And now?", id="r", continues=await memory.run(agent, "Pay"))
    case, seen = await tried(agent)
    assert (case.verdict, seen, case.calls) == ("still_passing", ["paid"], ())


async def test_the_models_breaker_and_cache_are_not_those_of_live_runs(memory, debugger, agent):
    cached = replace(agent, model=Cached(agent.model, 60))
    await debugger.evaluate(cached, runs=["r00"], trials=3, concurrency=1)
    assert len(agent.model.asked) == 6

    async def down(request):
        raise ToolError("down", "unavailable")

    agent.model.reply = down
    assert len((await debugger.evaluate(agent)).inconclusive) == 12
    assert await memory.services.breakers.open_until("clerk") is None


async def test_nothing_but_its_eval_goes_on_with_a_stopped_run(engine):
    ledger, debugger = [], Debugger(engine)
    await record(engine, agent := desk(ledger))
    stopped = await debugger.evaluate(agent, runs=LATE, instructions=FIX, budget=0.02)
    fork, paid = await engine.load(stopped.cases[0].fork), list(ledger)
    assert [call.tool for call in fork.calls.values()] == ["refund"]

    with pytest.raises(InvalidInput, match=f"belongs to the eval {stopped.id}"):
        await engine.run(agent, id=fork.id)
    async with Worker(engine, [agent]):
        live = await engine.submit(agent, "late o50")
        async with asyncio.timeout(30):
            _ = [event async for event in engine.follow(live)]
    assert (await engine.load(fork)).events == fork.events
    assert (await debugger.evaluate(agent, runs=LATE, instructions=FIX)).fixed == LATE
    assert ledger == paid
