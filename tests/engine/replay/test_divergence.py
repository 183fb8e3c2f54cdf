"""A change is found at the step where it first matters."""

from dataclasses import replace

import pytest

from backtrail import Agent, Call, Fail, Limits, Reply, Retry, Step, Workflow, check, tool
from backtrail.errors import InvalidInput
from support.agents import scripted
from support.order_desk import desk, refunding


def with_tool(agent, name, **changes):
    tools = [replace(each, **changes) if each.name == name else each for each in agent.tools]
    return replace(agent, tools=tools)


def refuse(args):
    raise ValueError("too much")


@check
def says_sorry(run):
    return "sorry" in run.output or "no apology"


@pytest.mark.parametrize(
    ("change", "step", "aspect", "shown"),
    [
        (lambda a: replace(a, instructions="Be firm."), 1, "prompt", "-Be kind.\n+Be firm."),
        (lambda a: with_tool(a, "refund", description="Pay."), 1, "schema", "tool refund changed"),
        (lambda a: replace(a, tools=a.tools[:1]), 1, "schema", "the tool refund is gone"),
        (lambda a: replace(a, tools=a.tools[::-1]), 1, "schema", "order of the tools"),
        (lambda a: replace(a, output=int), 1, "schema", "output schema changed"),
        (lambda a: replace(a, limits=Limits(result_chars=2)), 2, "prompt", "shortened"),
        (lambda a: replace(a, limits=Limits(steps=2)), 3, "decision", "StepLimit"),
        (lambda a: replace(a, limits=Limits(tokens=200)), 3, "decision", "TokenLimit"),
        (lambda a: replace(a, limits=Limits(cost=0.01)), 2, "decision", "CostLimit"),
        (lambda a: replace(a, limits=Limits(seconds=25)), 4, "decision", "Deadline"),
        (lambda a: with_tool(a, "refund", approve=True), 2, "decision", "needs approval"),
        (lambda a: with_tool(a, "refund", parse=refuse), 2, "arguments", "refund (refused)"),
        (lambda a: replace(a, invariants=[lambda r: len(r.steps) < 2]), 3, "decision", "Invariant"),
        (lambda a: replace(a, checks=[says_sorry]), 4, "check", "no apology"),
    ],
)
async def test_a_planted_change(memory, debugger, api, clock, change, step, aspect, shown):
    async def slow(run):
        clock.advance(10)
        return await refunding(run)

    agent = desk(api.url, model=slow)
    run = await memory.run(agent, "go")
    requests, then = list(api.requests), clock()

    replay = await debugger.replay(run, change(agent))

    assert (replay.status, replay.holds) == ("diverged", False)
    assert (replay.divergence.step, replay.divergence.aspect) == (step, aspect)
    assert shown in str(replay)
    assert (api.requests, clock()) == (requests, then)


@pytest.mark.parametrize("rule", [Fail(), Retry(attempts=1)])
async def test_a_changed_policy(memory, debugger, api, rule):
    agent = desk(api.url)
    api.statuses = [200, 200, 503]
    run = await memory.run(agent, "go")

    replay = await debugger.replay(run, with_tool(agent, "lookup", on={"transient": rule}))

    assert (replay.divergence.step, replay.divergence.aspect) == (3, "decision")
    assert "not retry" in replay.divergence.summary


async def test_a_change_that_touches_nothing_is_no_divergence(memory, debugger, api):
    run = await memory.run(desk(api.url), "go")
    today = desk(api.url, limits=Limits(steps=3, tokens=1000), version="2", checks=[lambda r: True])
    assert (await debugger.replay(run, today)).status == "same"


async def test_a_model_function_runs_only_when_asked(memory, debugger):
    echo = tool(lambda n: n, name="echo", effect="read")
    run = await memory.run(scripted(Call("echo", {"n": 1}), Call("echo", {"n": 2}), tools=[echo]))
    today = scripted(Call("echo", {"n": 1}), Call("echo", {"n": 3}), tools=[echo])

    assert (await debugger.replay(run, today)).status == "same"
    found = (await debugger.replay(run, today, model=True)).divergence
    assert (found.step, found.aspect) == (2, "arguments")
    assert '-      "n": 2\n+      "n": 3' in found.diff


async def test_wrong_names_are_refused(memory, debugger, api):
    run = await memory.run(desk(api.url), "go")
    with pytest.raises(InvalidInput, match=r"no @tool function 'lokup'.*lookup, refund"):
        await debugger.replay(run, desk(api.url), tools=["lokup"])
    with pytest.raises(InvalidInput, match="belongs to the agent 'desk', not 'other'"):
        await debugger.replay(run, Agent("other", lambda run: Reply()))


async def test_time_travel_gives_the_prompt_that_the_model_saw(memory, debugger, api):
    shown = []

    async def model(run):
        shown.append(agent.prompt(run))
        if len(shown) == 2:
            await memory.send("r", "This came too late for step 2.")
        return await refunding(run)

    agent = desk(api.url, model=model)
    await memory.run(agent, "go", id="r")

    moments = [await debugger.at("r", step) for step in (1, 2, 3, 4)]

    assert [moment.prompt for moment in moments] == shown
    assert [len(moment.state.steps) for moment in moments] == [0, 1, 2, 3]
    for step in 0, 5:
        with pytest.raises(InvalidInput, match="Choose from 1 to 4"):
            await debugger.at("r", step)


async def test_many_runs_are_grouped_by_divergence(memory, debugger):
    echo = tool(lambda n: n, name="echo", effect="read")
    for steps in 1, 2, 3, 4:
        agent = scripted(*(Call("echo", {"n": n}) for n in range(steps)), tools=[echo])
        await memory.run(agent, "go", id=f"r{steps}")
    await memory.run(scripted(name="other"), "go", id="foreign")
    await debugger.fork("r1", agent, at=1)

    found = await debugger.replay_all(replace(agent, limits=Limits(steps=2)), week="this")

    assert (found.summary, found.ok) == ("2 of 4 replay the same.", False)
    assert [(g.passed, g.runs) for g in found.groups] == [
        (False, ["r3", "r4"]),
        (True, ["r1", "r2"]),
    ]
    assert list(found.skipped.values()) == [["foreign"]]
    assert not (await debugger.replay_all(agent, week="last")).ok
    assert not (await debugger.replay_all(agent, runs=["r1", "missing"])).ok


async def test_a_changed_workflow_diverges_and_an_unrun_function_is_named(memory, debugger):
    def flow(count):
        return Workflow("flow", [Step("double", lambda n: 2 * n, {"n": count})]).agent()

    run = await memory.run(flow(1), "go")
    assert (await debugger.replay(run, flow(1))).status == "same"
    assert (await debugger.replay(run, flow(2))).divergence.aspect == "arguments"

    agent = Agent("plain", lambda run: Reply(answer="done"))
    assert "--run-model" in str(await debugger.replay(await memory.run(agent, "go"), agent))
