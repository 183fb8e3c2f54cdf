"""What "the fault is there" means for each sort of failed run."""

from dataclasses import replace
from urllib.request import urlopen

import pytest

from backtrail import Agent, Call, Limits, Provider, Reply, ToolError, check, tool
from backtrail.testing import ScriptedModel
from support.agents import scripted
from support.order_desk import desk


@pytest.fixture
def finding(debugger):
    async def find(run, agent, **options):
        return (await debugger.retest(run, agent, **options)).finding

    return find


class Remote(Provider):
    name = "remote"

    def __init__(self, *turns):
        self.script = ScriptedModel(*turns)

    async def reply(self, request):
        return await self.script(request.run)


@tool(effect="read")
def divide(by: int) -> float:
    if by < 0:
        raise ToolError("not below zero", "invalid_input")
    return 1 / by


@tool
def pay() -> str:
    return "paid"


@check
def paid_if_promised(run):
    return "paid" not in run.output or any(a.tool == "pay" for s in run.steps for a in s.actions)


def agent(*turns, model=ScriptedModel, tools=(divide, pay), **options):
    return Agent("test", model(*turns), tools=tools, **options)


GIVE_UP = Reply(gave_up=True)


async def test_a_read_without_http_runs_again(memory, finding):
    broken = agent(Call("divide", {"by": 0}), GIVE_UP, model=Remote)
    run = await memory.run(broken, "go")
    mended = tool(lambda by: 0, name="divide", effect="read")

    assert await finding(run, broken) == "present"
    assert await finding(run, replace(broken, instructions="New.")) == "present"
    assert await finding(run, replace(broken, tools=[mended, pay])) == "step_fixed"
    assert len(broken.model.script.seen) == 2


async def test_a_write_runs_only_when_it_is_named(memory, finding):
    made = []

    def charging(works):
        def charge():
            made.append(1)
            if not works:
                raise ToolError("closed")

        return tool(charge)

    run = await memory.run(agent(Call("charge"), GIVE_UP, tools=[charging(False)]), "go")
    mended = agent(Call("charge"), GIVE_UP, model=Remote, tools=[charging(True)])
    relabelled = replace(mended, tools=[replace(charging(True), effect="read")])

    assert await finding(run, mended) == "untested"
    assert await finding(run, relabelled) == "untested"
    assert made == [1]
    assert await finding(run, mended, tools=["charge"]) == "step_fixed"


async def test_a_fix_to_the_tool_with_an_unrelated_change_to_the_prompt(memory, finding, api):
    api.order = {"total": 40}
    run = await memory.run(desk(api.url), "go")
    assert await finding(run, desk(api.url, field="total", instructions="New.")) == "step_fixed"


async def test_a_model_function_that_asked_amiss(memory, finding):
    run = await memory.run(agent(Call("divide", {"by": -2}), GIVE_UP), "go")

    assert await finding(run, agent(Call("divide", {"by": -2}), GIVE_UP)) == "present"
    assert await finding(run, agent(Call("divide", {"by": "x"}), GIVE_UP)) == "present"
    assert await finding(run, agent(Call("divide", {"by": 2}), "Half.")) == "step_fixed"
    assert await finding(run, agent(Call("divide", {"by": -2}), "It cannot be done.")) == "fixed"


async def test_a_broken_tool_is_not_excused_by_another_call(memory, finding):
    run = await memory.run(agent(Call("divide", {"by": 0}), GIVE_UP), "go")
    assert await finding(run, agent(Call("divide", {"by": 2}), "Half.")) == "present"


async def test_arguments_that_the_schema_now_takes(memory, finding):
    broken = agent(Call("divide", {"by": 0.5}), GIVE_UP, model=Remote)
    run = await memory.run(broken, "go")

    @tool(effect="read", name="divide")
    def wider(by: float) -> float:
        return 1 / by

    assert await finding(run, broken) == "present"
    assert await finding(run, replace(broken, tools=[wider, pay])) == "step_fixed"


async def test_a_failed_check(memory, finding):
    look, checks = Call("divide", {"by": 1}), {"checks": [paid_if_promised]}
    run = await memory.run(agent(look, "It is paid.", **checks), "go")

    assert await finding(run, agent(look, "It is paid.", **checks)) == "present"
    assert await finding(run, agent(look, "All paid!", **checks)) == "present"
    assert await finding(run, agent(look, "It is paid.")) == "present"
    assert await finding(run, agent(look, "All paid!")) == "unverified"
    assert await finding(run, agent(look, Call("pay"), "It is paid.", **checks)) == "step_fixed"
    assert await finding(run, agent(look, "I cannot help.", **checks)) == "fixed"


async def test_a_new_prompt_proves_nothing_about_a_providers_mistake(memory, finding):
    broken = agent("It is paid.", model=Remote, checks=[paid_if_promised])
    run = await memory.run(broken, "go")

    assert await finding(run, broken) == "present"
    assert await finding(run, replace(broken, instructions="Never promise.")) == "unverified"


async def test_a_loop(memory, finding):
    again = Call("divide", {"by": 1})
    looping = agent(*[again] * 30)
    run = await memory.run(looping, "go")
    unwatched = replace(looping, limits=Limits(repeats=None))

    assert run.error.kind == "loop"
    assert await finding(run, looping) == "present"
    assert await finding(run, unwatched) == "present"
    assert await finding(run, replace(unwatched, model=Remote())) == "unverified"
    assert await finding(run, agent(again, "One.")) == "fixed"


async def test_a_limit(memory, finding):
    tight = agent(Call("divide", {"by": 1}), Call("pay"), "Done.", model=Remote)
    tight = replace(tight, limits=Limits(steps=1))
    run = await memory.run(tight, "go")

    assert await finding(run, tight) == "present"
    assert await finding(run, replace(tight, limits=Limits(steps=5))) == "step_fixed"


async def test_a_persons_verdict_cannot_be_checked_offline(memory, finding):
    run = await memory.run(agent("Wrong."), "go")
    run = await memory.verdict(run, False)

    assert await finding(run, agent("Wrong.")) == "present"
    assert await finding(run, agent("Right.")) == "unverified"


async def test_a_model_function_that_calls_out_is_kept_offline(memory, finding, api):
    def model(run):
        urlopen(api.url).close()
        return GIVE_UP

    run = await memory.run(replace(scripted(), model=model), "go")

    assert await finding(run, replace(scripted(), model=model)) == "present"
    assert len(api.requests) == 1


async def test_a_sub_agents_fault_is_tested_in_its_own_run(memory, debugger, finding):
    child = replace(agent(Call("divide", {"by": 0}), GIVE_UP), name="child")
    parent = agent(Call("child", {"task": "x"}), GIVE_UP, tools=[child.as_tool()])
    run = await memory.run(parent, "go", id="r")

    assert "r/c1-1" in (await debugger.retest(run, parent)).reason
    assert await finding("r/c1-1", child) == "present"


async def test_a_model_function_that_trips_over_a_tool_s_error_blames_the_tool(
    memory, debugger, api
):
    def careless(run):
        if not run.steps:
            return Reply(calls=[Call("lookup", {"order": "17"})])
        amount = round(run.steps[0].observations[0].output)
        return Reply(calls=[Call("refund", {"order": "17", "amount": amount})])

    api.order = {"total": 40}
    broken, mended = (desk(api.url, field, model=careless) for field in ("amount", "total"))
    run = await memory.run(broken, "go")

    assert (await debugger.retest(run, broken)).finding == "present"
    assert (await debugger.retest(run, mended)).finding == "step_fixed"


async def test_a_read_that_misled_the_run_without_an_error_is_run_too(memory, debugger, api):
    def doubling(run):
        if not run.steps:
            return Reply(calls=[Call("lookup", {"order": "17"})])
        amount = run.steps[0].observations[0].output
        return Reply(answer=2 * amount) if amount else Reply(gave_up=True)

    api.order = {"amount": 0, "total": 40}
    broken, mended = (desk(api.url, field, model=doubling) for field in ("amount", "total"))
    run = await memory.run(broken, "go")

    assert (await debugger.retest(run, broken)).finding == "present"
    assert (await debugger.retest(run, mended)).finding == "fixed"


@pytest.mark.parametrize(
    ("known", "expected"), [("a", "present"), ("b", "present"), ("ab", "step_fixed")]
)
async def test_a_step_is_fixed_only_once_all_its_like_calls_pass(memory, debugger, known, expected):
    def agent(keys):
        find = tool(lambda key: dict.fromkeys(keys, 1)[key], name="find", effect="read")
        calls = [Call("find", {"key": key}) for key in "ab"]
        return Agent("test", ScriptedModel(calls, Reply(gave_up=True)), tools=[find])

    run = await memory.run(agent(""), "go")

    assert (await debugger.retest(run, agent(known))).finding == expected
