import asyncio

import pytest

from backtrail import Agent, Call, Engine, Limits, Reply, Usage, ask_person, tool
from support.agents import reasons, results, scripted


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


async def test_cancelling_a_parent_reaches_the_child_that_it_is_driving(engine):
    async def slow(run):
        entered.set()
        await asyncio.sleep(600)

    entered = asyncio.Event()
    task = asyncio.create_task(engine.run(parent_of(Agent("helper", slow)), "go", id="p"))
    await entered.wait()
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
