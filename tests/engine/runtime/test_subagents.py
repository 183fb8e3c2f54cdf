import asyncio
from contextlib import suppress

import pytest

from backtrail import Agent, Call, Engine, Fail, Limits, Reply, ToolError, Usage, ask_person, tool
from backtrail.engine.log.encode import encode
from backtrail.errors import InvalidInput, RunNotFound
from backtrail.events import Approved, CancelRequested, Journal
from support.agents import reasons, results, scripted
from support.crashing import crash
from support.waiting import eventually


def parent_of(child, tasks=("go",), **options):
    calls = [Call(child.name, {"task": task}) for task in tasks]
    return scripted(calls, name="parent", tools=[child.as_tool()], **options)


async def test_children_are_linked_runs_that_go_in_parallel(engine):
    together = asyncio.Barrier(3)

    async def model(run):
        await together.wait()
        return Reply(answer=run.input.upper(), gave_up=run.input == "a")

    run = await engine.run(parent_of(Agent("helper", model), "abc"), "go", id="p")
    child = await engine.load("p/c1-2")

    assert results(run) == ["GaveUp", "B", "C"]
    assert (child.parent.run_id, child.parent.call_id, child.input) == ("p", "c1-2", "b")


@pytest.fixture
def gated():
    paid = []
    pay = tool(lambda: paid.append(1), name="pay", approve=True)
    child = scripted(
        Call("pay"),
        Call("ask_person", {"question": "More?"}),
        name="payer",
        tools=[pay, ask_person],
    )
    return child, paid


async def test_the_waits_of_a_child_are_answered_through_its_parent(engine, gated):
    child, paid = gated
    agent = parent_of(child)
    run = await engine.run(agent, "go")
    assert [(w.reason, w.call_id, w.detail) for w in run.waiting] == [
        ("approval", "c1-1/c1-1", "pay {}")
    ]

    assert (await engine.approve(run, run.waiting[0].call_id)).status == "running"
    assert reasons(await engine.run(agent, id=run.id)) == ["input"]
    await engine.send(run, "no")
    assert (results(await engine.run(agent, id=run.id)), paid) == (["done"], [1])


async def test_cancelling_a_parent_cancels_its_child_on_another_engine(engine, home):
    entered, release, calls = asyncio.Event(), asyncio.Event(), []

    @tool(approve=lambda args: args.n == 1)
    async def work(n: int) -> None:
        calls.append(n)
        entered.set()
        await release.wait()

    child = scripted(Call("work", {"n": 1}), Call("work", {"n": 2}), name="helper", tools=[work])
    agent = parent_of(child)
    await engine.run(agent, "go", id="p")
    await engine.approve("p/c1-1", "c1-1")
    async with Engine(home=home) as other:
        elsewhere = asyncio.create_task(other.run(child, id="p/c1-1"))
        await entered.wait()
        await engine.cancel("p")
        release.set()
        assert (await elsewhere).status == "cancelled"

    assert ((await engine.run(agent, id="p")).status, calls) == ("cancelled", [1])


async def driving_a_slow_child(engine):
    async def slow(run):
        entered.set()
        await asyncio.sleep(600)

    entered = asyncio.Event()
    task = asyncio.create_task(engine.run(parent_of(Agent("helper", slow)), "go", id="p"))
    await entered.wait()
    return task


async def test_cancelling_a_parent_reaches_the_child_that_it_is_driving(engine):
    task = await driving_a_slow_child(engine)
    await engine.cancel("p")
    assert (await task).status == (await engine.load("p/c1-1")).status == "cancelled"


async def test_children_share_the_budget_and_usage_rolls_up_once_across_a_restart(engine, home):
    stuck = asyncio.Event()

    async def model(run):
        if run.input == "c" and len(run.steps) == 2 and not stuck.is_set():
            stuck.set()
            await asyncio.sleep(600)
        calls = [Call("note", {"n": len(run.steps)})] if len(run.steps) < 5 else []
        return Reply(calls=calls, usage=Usage(input_tokens=100))

    child = Agent("helper", model, tools=[tool(lambda n: n, name="note", effect="read")])
    agent = parent_of(child, "abc", limits=Limits(tokens=1000))
    task = asyncio.create_task(engine.run(agent, "go", id="p"))
    await stuck.wait()
    task.cancel()
    await asyncio.wait([task])
    async with Engine(home=home) as restarted:
        run = await restarted.run(agent, id="p")

    children = [await engine.load(f"p/c1-{n}") for n in (1, 2, 3)]
    assert run.usage.input_tokens == sum(child.usage.input_tokens for child in children)
    assert 1000 <= run.usage.input_tokens <= 1000 + 3 * 100  # one reply over for each child
    assert (run.status, run.error.type) == ("failed", "TokenLimit")


async def test_nesting_stops_at_the_depth_limit(timeless):
    agent = scripted(name="leaf")
    for level in range(3):
        agent = scripted(
            Call(agent.name, {"task": "go"}),
            name=f"level{level}",
            tools=[agent.as_tool()],
            limits=Limits(depth=2),
        )
    await timeless.run(agent, "go", id="p")
    assert results(await timeless.load("p/c1-1/c1-1")) == ["DepthLimit"]


async def test_a_child_does_not_take_over_a_stranger_with_its_id(timeless):
    child = scripted(name="helper")
    await timeless.run(child, "mine", id="p/c1-1")
    assert results(await timeless.run(parent_of(child), "go", id="p")) == ["BadChild"]


@pytest.mark.parametrize("waits", [False, True])
async def test_a_parent_that_fails_stops_its_child(engine, waits):
    async def slow(run):
        await asyncio.sleep(0 if waits else 600)
        return Reply(calls=[Call("ask_person", {"question": "Well?"})])

    @tool(effect="read", on={"auth": Fail()})
    async def look():
        await eventually(child_is_under_way)
        raise ToolError("no access", kind="auth")

    async def child_is_under_way():
        with suppress(RunNotFound):
            child = await engine.load("p/c1-1")
            return child.waiting if waits else child.worker

    tools = [Agent("helper", slow, tools=[ask_person]).as_tool(), look]
    agent = scripted([Call("helper", {"task": "go"}), Call("look")], tools=tools)
    run = await asyncio.wait_for(engine.run(agent, "go", id="p"), 20)
    assert (run.status, (await engine.load("p/c1-1")).status) == ("failed", "cancelled")


async def test_a_cancellation_reaches_the_child_though_its_sender_died(engine):
    task = await driving_a_slow_child(engine)
    end = (await engine.log.read(Journal("p"))).end
    await engine.log.append(Journal("p"), end, [encode(CancelRequested(at=0))[1]])
    engine.claims.on_nudge(b"p")
    assert (await asyncio.wait_for(task, 20)).status == "cancelled"


async def test_news_of_one_child_leaves_the_question_of_another_open(timeless, gated):
    payer, _ = gated
    asker = scripted(Call("ask_person", {"question": "Well?"}), name="asker", tools=[ask_person])
    calls = [Call(name, {"task": "go"}) for name in ("payer", "asker")]
    await timeless.run(scripted(calls, tools=[payer.as_tool(), asker.as_tool()]), "go", id="p")

    assert reasons(await timeless.reject("p", "c1-1/c1-1")) == ["input"]
    await timeless.send("p", "yes")
    assert results(await timeless.run(asker, id="p/c1-2")) == ["yes"]


async def test_a_message_is_refused_while_several_children_ask(timeless):
    asker = scripted(Call("ask_person", {"question": "Well?"}), name="asker", tools=[ask_person])
    run = await timeless.run(parent_of(asker, "ab"), "go")
    with pytest.raises(InvalidInput, match="Name one call: c1-1/c1-1, c1-2/c1-1"):
        await timeless.send(run, "yes")


async def test_the_end_of_a_child_does_not_revive_a_parent_that_is_stopping(timeless):
    async def crash_once(run):
        if not entered.is_set():
            entered.set()
            await asyncio.sleep(600)
        return Reply(answer="done")

    entered = asyncio.Event()
    tools = [Agent("helper", crash_once).as_tool(), tool(lambda: None, name="pay")]
    calls = [Call("helper", {"task": "go"}), Call("pay")]
    agent = scripted(calls, tools=tools, limits=Limits(crashes=1))
    task = asyncio.create_task(timeless.run(agent, "go", id="p"))
    await entered.wait()
    await crash(timeless, task)
    run = await timeless.run(agent, id="p")
    assert (results(run), run.status) == (["done", "Stopped"], "failed")


async def test_a_repeat_of_the_message_that_answered_a_child_reaches_nobody(timeless):
    asker = scripted(Call("ask_person", {"question": "Well?"}), name="asker", tools=[ask_person])
    await timeless.run(parent_of(asker), "go", id="p")
    for _ in range(2):
        await timeless.send("p", "yes", key="delivery-1")

    await timeless.send("p/c1-1", "for the child", key="delivery-2")
    await timeless.send("p", "for the parent", key="delivery-2")
    events = await timeless.events("p") + await timeless.events("p/c1-1")
    texts = [event.text for event in events if event.type == "message"]
    assert texts == ["for the parent", "yes", "for the child"]


async def test_a_decision_costs_the_parent_no_look_at_its_other_children(timeless, gated):
    payer, _ = gated
    agent = parent_of(parent_of(payer, "ab"), "abc")
    await timeless.run(agent, "go", id="p")
    aside = ["p/c1-1/c1-2", "p/c1-2", "p/c1-2/c1-1"]
    before = [(await timeless.load(each)).events for each in aside]

    await timeless.approve("p", "c1-1/c1-1/c1-1")
    run = await timeless.run(agent, id="p")

    assert reasons(run) == ["input"] + ["approval"] * 5
    assert [call.attempt for call in run.calls.values()] == [2, 1, 1]
    assert [(await timeless.load(each)).events for each in aside] == before
    assert (await timeless.run(agent, id="p")).events == run.events


async def test_a_parent_finds_a_decision_that_it_was_never_told_of(timeless, gated):
    payer, paid = gated
    agent = parent_of(parent_of(payer))
    await timeless.run(agent, "go", id="p")
    journal = Journal("p/c1-1/c1-1")
    end = (await timeless.log.read(journal)).end
    await timeless.log.append(journal, end, [encode(Approved(at=0, call_id="c1-1"))[1]])

    assert (reasons(await timeless.run(agent, id="p")), paid) == (["input"], [1])
