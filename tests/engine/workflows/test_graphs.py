import asyncio
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtrail import Agent, Engine, Reply, Step, ToolError, Workflow, failed, first, ref, tool
from backtrail.engine.debugging.debugger import Debugger
from backtrail.engine.runtime.backend import Backend
from backtrail.errors import InvalidInput


@tool(effect="read", on={"transient": ()}, breaker=None)
async def read(value: object = None, fail: str = "") -> object:
    if fail:
        raise ToolError(f"it was {fail}", kind=fail)
    return value


@tool(breaker=None)
async def write(value: object = None, fail: str = "") -> object:
    return await read(value, fail)


def turns(run):
    return [[action.provider_id for action in turn.actions] for turn in run.steps]


async def run(engine, *steps, input="go", answer=None):
    return await engine.run(Workflow("w", steps, answer=answer).agent(), input)


async def test_outputs_flow_to_the_steps_that_name_them(quick):
    done = await run(
        quick,
        Step("last", read, {"value": [ref("rows.1.n"), {"k": ref("rows.0", "a.b")}]}),
        Step("rows", lambda n: [{"a.b": "dotted"}, {"n": n}], {"n": ref("input.n")}),
        input={"n": 7},
        answer={"got": ref("last"), "twice": lambda n=ref("input.n"): n * 2},  # noqa: B008
    )
    assert done.output == {"got": [7, {"k": "dotted"}], "twice": 14}
    assert turns(done) == [["rows"], ["last"]]


async def test_independent_steps_run_at_once(quick):
    barrier = asyncio.Barrier(3)

    async def meet():
        await barrier.wait()

    done = await run(quick, *(Step(name, meet) for name in "abc"))
    assert (done.status, turns(done)) == ("completed", [["a", "b", "c"]])


async def test_a_failed_strong_dependency_fails_the_run_under_its_own_error(quick):
    done = await run(
        quick, Step("a", read, {"fail": "auth"}), Step("other", read), Step("b", write, needs="a")
    )
    assert done.status == "failed"
    assert done.error == done.steps[0].observations[0].error
    assert turns(done) == [["a", "other"]]


async def test_a_weak_dependency_may_fail(quick):
    done = await run(
        quick,
        Step("a", read, {"fail": "auth"}),
        Step("b", read, {"fail": "auth"}),
        Step("c", read, {"value": ref("a.x", default="none")}, after="b"),
    )
    assert (done.status, done.output) == ("completed", "none")


@pytest.mark.parametrize(("optional", "status"), [(False, "failed"), (True, "completed")])
async def test_a_step_that_nothing_uses_must_succeed_unless_optional(quick, optional, status):
    done = await run(quick, Step("a", write, {"fail": "auth"}, optional=optional))
    assert done.status == status


async def test_an_optional_step_that_fails_takes_its_branch_along(quick):
    done = await run(
        quick,
        Step("a", read, {"fail": "auth"}, optional=True),
        Step("b", write, needs="a"),
        Step("c", read, after="b"),
    )
    assert (done.status, turns(done)) == ("completed", [["a"], ["c"]])


async def test_a_write_is_not_repeated_because_its_step_was_renamed(quick):
    @tool(effect="read", approve=True)
    def confirm() -> None: ...

    def version(name):
        return Workflow("w", [Step(name, write), Step("ok", confirm, needs=name)]).agent()

    waiting = await quick.run(version("pay"), "go")
    await quick.approve(waiting, waiting.waiting[0].call_id)
    done = await quick.run(version("charge"), id=waiting.id)
    assert (done.error.type, turns(done)) == ("WorkflowChanged", [["pay"], ["ok"]])


async def test_a_failed_write_does_not_hold_back_the_write_of_another_branch(quick):
    done = await run(
        quick,
        Step("a", write, {"fail": "business_rule"}, optional=True),
        Step("b", write, {"value": "made"}),
        Step("c", read),
        answer=ref("b"),
    )
    assert (done.output, turns(done)) == ("made", [["a", "c"], ["b"]])


@pytest.mark.parametrize(
    ("fail", "output", "kind"),
    [
        ("", "fresh", None),
        ("timeout", "old", None),
        ("auth", "auth", None),
        ("internal", None, "internal"),
    ],
)
async def test_branches_by_error_kind(quick, fail, output, kind):
    done = await run(
        quick,
        Step("a", read, {"value": "fresh", "fail": fail}),
        Step("use", read, {"value": ref("a")}),
        Step("cache", read, {"value": "old"}, when=failed("a", "transient")),
        Step("tell", lambda error: error["kind"], {"error": failed("a", "auth")}),
    )
    assert (done.output, done.error and done.error.kind) == (output, kind)


async def test_a_write_that_took_effect_starts_no_general_error_branch(quick):
    @tool
    def pay() -> int:
        return "paid, but not a number"

    done = await run(quick, Step("card", pay), Step("bank", write, when=failed("card")))
    assert (done.error.type, turns(done)) == ("InvalidResult", [["card"]])


async def test_a_join_with_no_success_fails_under_the_cause(quick):
    sources = Step("a", read, when=False), Step("b", read, {"fail": "not_found"})
    done = await run(quick, *sources, Step("c", read, {"value": first("a", "b")}))
    assert done.error.message == "it was not_found"


async def test_an_answer_that_was_lost_to_a_handled_failure_fails_the_run(quick):
    done = await run(
        quick,
        Step("a", read, {"fail": "auth"}),
        Step("b", read, needs="a"),
        Step("alert", write, when=failed("a")),
        answer=ref("b"),
    )
    assert (done.error.kind, turns(done)) == ("auth", [["a"], ["alert"]])


async def test_a_skip_spreads_and_is_decided_once(quick):
    verdicts = iter([False, True, True])
    done = await run(
        quick,
        Step("a", write, when=lambda: next(verdicts)),
        Step("b", write, needs="a"),
        Step("c", read, {"value": 1}, after="b"),
    )
    assert (done.output, turns(done)) == (1, [["c"]])
    assert done.steps[0].thought == "Skip a, b. Run c."


async def test_a_missing_field_and_a_broken_rule_are_named(quick):
    source = Step("a", read, {"value": {"total": 1}})
    missing = await run(quick, source, Step("b", write, {"value": ref("a.amount")}))
    assert (missing.error.kind, missing.error.type) == ("bad_output", "MissingValue")
    assert "a.amount" in missing.error.message
    assert "['total']" in missing.error.message
    broken = await run(quick, source, Step("b", write, when=lambda a: a.pop("total") / 0))
    assert broken.error.type == "BrokenRule"
    assert broken.steps[0].observations[0].output == {"total": 1}


async def test_long_and_wide_graphs_meet_no_limit_meant_for_models(quick):
    chain = [Step(f"c{i}", read, after=[f"c{i - 1}"] if i else []) for i in range(30)]
    done = await run(quick, *chain, *(Step(f"w{i}", read) for i in range(300)))
    assert done.status == "completed"
    assert sum(map(len, turns(done))) == 330


async def test_agent_steps_run_at_once_as_child_runs(quick):
    barrier = asyncio.Barrier(2)

    async def shout(child):
        await barrier.wait()
        return Reply(answer=child.input.upper())

    helper = Agent("helper", shout)
    done = await run(
        quick,
        Step("a", helper, {"task": lambda input: f"{input} left"}),
        Step("b", helper, {"task": "right"}),
        answer=[ref("a"), ref("b")],
    )
    assert done.output == ["GO LEFT", "RIGHT"]


async def test_another_engine_goes_on_without_running_a_function_again(home):
    drawn = []

    def draw():
        drawn.append(1)
        return len(drawn)

    @tool(approve=True)
    def pay(amount: int) -> int:
        return amount

    def agent():
        return Workflow("w", [Step("n", draw), Step("pay", pay, {"amount": ref("n")})]).agent()

    async with Engine(home=home) as engine:
        waiting = await engine.run(agent(), "go", id="r")
        await engine.approve("r", waiting.waiting[0].call_id)
    async with Engine(home=home) as engine:
        done = await engine.run(agent(), id="r")
    assert (done.output, drawn) == (1, [1])


async def test_a_run_replays_and_forks_without_writing_again(quick):
    paid = []

    @tool
    def pay(amount: int) -> int:
        paid.append(amount)
        return amount

    steps = [
        Step("never", write, when=False),
        Step("pay", pay, {"amount": 5}),
        Step("rate", read, {"value": 2}, needs="pay"),
        Step("sum", lambda a, b: a * b, {"a": ref("pay"), "b": ref("rate")}),
    ]
    agent, debugger = Workflow("w", steps).agent(), Debugger(quick)
    done = await quick.run(agent, "go")
    assert (await debugger.replay(done, agent, model=True)).status == "same"
    assert (await debugger.fork(done, agent, at=1)).output == 10
    assert (await debugger.fork(done, agent, at=2, args={"read": {"value": 3}})).output == 15
    assert paid == [5]


async def test_a_rule_is_not_worked_out_on_every_turn_that_its_step_queues(quick):
    asked = []
    steps = [Step(f"s{n}", write, {"value": lambda input: asked.append(input)}) for n in range(9)]
    assert len((await run(quick, *steps)).steps) == 9
    assert len(asked) <= 2 * 9  # the first turn has no step to carry its work over


@st.composite
def graphs(draw):
    """For each step: whether it writes, whether it fails, and its strong and weak sources."""
    steps = {}
    for index in range(draw(st.integers(1, 7))):
        sources = st.lists(st.sampled_from(list(steps)), max_size=2) if steps else st.just([])
        steps[f"s{index}"] = draw(st.tuples(st.booleans(), st.booleans(), sources, sources))
    return dict(draw(st.permutations(list(steps.items()))))


@given(graphs())
def test_any_graph_runs_each_step_once_and_after_its_sources(graph):
    steps = [
        Step(name, write if writes else read, {"fail": "auth" * fails}, needs=needs, after=after)
        for name, (writes, fails, needs, after) in graph.items()
    ]

    workflow = Workflow("w", steps)

    async def also_as_if_resumed(state):
        reply = await workflow(state)
        assert reply == await workflow(replace(state, steps=[replace(s) for s in state.steps]))
        return reply

    async def go():
        async with Engine(backend=Backend()) as engine:
            return await engine.run(replace(workflow.agent(), model=also_as_if_resumed), "go")

    done, ended = asyncio.run(go()), set()
    for turn in turns(done):
        for name in turn:
            _, _, needs, after = graph[name]
            assert name not in ended
            assert {*needs, *after} <= ended
            assert not any(graph[source][1] for source in needs)
        ended.update(turn)
    strong, weak = ({n for step in graph.values() for n in step[i]} for i in (2, 3))
    doomed = any(step[1] and name not in weak - strong for name, step in graph.items())
    assert done.status == ("failed" if doomed else "completed")
    assert doomed or ended == set(graph)


async def test_a_write_in_doubt_needs_its_output_only_if_that_is_used(quick):
    def agent(then):
        return Workflow("w", [Step("pay", write, {"fail": "timeout"}), then]).agent()

    waited_for = await quick.run(agent(Step("ship", read, needs="pay")), "go")
    await quick.resolve(waited_for, "c1-1", happened=True)

    used = await quick.run(shipper := agent(Step("ship", read, {"value": ref("pay")})), "go")
    with pytest.raises(InvalidInput, match="needs its result"):
        await quick.resolve(used, "c1-1", happened=True)
    await quick.resolve(used, "c1-1", happened=True, output="receipt 7")
    assert (await quick.run(shipper, id=used.id)).output == "receipt 7"
