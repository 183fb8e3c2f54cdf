import pytest

from backtrail import Agent, Call, Limits, Reply, Usage, check, tool
from support.agents import of_type, scripted


@tool(effect="read")
async def echo(text: str) -> str:
    return text


def say(*texts):
    return [Call("echo", {"text": text}) for text in texts]


@pytest.mark.parametrize(("cycle", "steps"), [("a", 6), ("ab", 12), ("abc", 18)])
async def test_a_loop_is_warned_once_and_then_stopped(timeless, cycle, steps):
    agent = scripted(*say(*cycle) * 20, tools=[echo], fallback_answer="A person will reply.")
    run = await timeless.run(agent)

    assert (run.status, run.error.kind, len(run.steps)) == ("failed", "loop", steps)
    assert run.output == "A person will reply."
    assert len(await of_type(timeless, run, "notice")) == 1
    assert "same arguments" in run.steps[steps // 2].before[0].text


async def test_a_model_that_heeds_the_warning_completes(timeless):
    assert (await timeless.run(scripted(*say(*"aaab"), tools=[echo]))).status == "completed"


@pytest.mark.parametrize(
    ("answers", "options"),
    [
        ([f"{n}% done" for n in range(15)], {}),
        ([{"status": "PENDING"}] * 15, {}),
        (["nothing yet"] * 15, {"polling": True}),
    ],
)
async def test_honest_polling_is_left_alone(timeless, answers, options):
    poll = tool(lambda: answers.pop(), name="poll", effect="read", **options)
    run = await timeless.run(scripted(*[Call("poll")] * 15, tools=[poll]))
    assert (run.status, await of_type(timeless, run, "notice")) == ("completed", [])


@pytest.mark.parametrize(
    ("limits", "cost", "type", "steps"),
    [
        (Limits(tokens=250), None, "TokenLimit", 3),
        (Limits(cost=1), 0.25, "CostLimit", 2),
        (Limits(cost=1), None, "UnknownCost", 1),
    ],
)
async def test_a_budget_stops_the_run_before_the_next_model_call(
    timeless, limits, cost, type, steps
):
    def model(run):
        usage = Usage(input_tokens=90, output_tokens=10)
        return Reply(calls=say(str(len(run.steps))), usage=usage, cost=cost)

    priced = tool(echo.function, effect="read", fee=0.25)
    run = await timeless.run(Agent("spender", model, tools=[priced], limits=limits))
    assert (run.error.kind, run.error.type, len(run.steps)) == ("limit", type, steps)


async def test_an_invariant_is_checked_after_each_step(timeless):
    def never_b(run):
        return run.steps[-1].observations[0].output != "b" or "it said b"

    run = await timeless.run(scripted(*say(*"abc"), tools=[echo], invariants=[never_b]))
    assert (run.error.kind, len(run.steps)) == ("check_failed", 2)
    assert "it said b" in run.error.message


async def test_a_broken_invariant_stops_the_run_too(timeless):
    run = await timeless.run(scripted(*say("a"), tools=[echo], invariants=[lambda run: 1 / 0]))
    assert (run.status, run.error.type) == ("failed", "BrokenRule")


async def test_checks_judge_the_ended_run(timeless):
    @check
    def did_something(run):
        return bool(run.steps)

    run = await timeless.run(scripted(checks=[did_something]))
    assert [(v.name, v.passed) for v in run.verdicts] == [("did_something", False)]
