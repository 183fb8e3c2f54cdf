import asyncio
import gc
import threading
import weakref

import pytest
from pydantic import BaseModel

from backtrail import Agent, Call, Engine, Limits, Reply, ToolContext, ToolError, Usage, tool
from backtrail.errors import InvalidInput, RunNotFound, ServerError
from support.agents import of_type, results, scripted


class Order(BaseModel):
    id: str
    amount: float


@tool(effect="read")
async def lookup_order(order_id: str) -> Order:
    return {"id": order_id, "amount": "12.5"}


@tool
def add(a: int, b: int = 1) -> int:
    return a + b


async def test_a_function_model_uses_a_tool_and_answers(engine):
    def rules(run):
        if not run.steps:
            return Reply(
                thought="Look it up.", calls=[Call("lookup_order", {"order_id": run.input})]
            )
        return Reply(answer=run.steps[-1].observations[0].output)

    run = await engine.run(Agent("support", rules, tools=[lookup_order]), "17", id="t-1")

    assert (run.status, run.output) == ("completed", {"id": "17", "amount": 12.5})
    assert [(step.number, step.thought) for step in run.steps] == [(1, "Look it up.")]
    assert await engine.load("t-1") == run


async def test_a_write_starts_only_once_its_intent_is_in_the_log(engine):
    @tool
    async def write(ctx: ToolContext) -> str:
        return (await engine.events(ctx.run_id))[-1].type

    assert results(await engine.run(scripted(Call("write"), tools=[write]))) == ["intent"]


async def test_an_existing_id_returns_the_run_and_appends_nothing(engine):
    agent = scripted(Call("add", {"a": 1}), tools=[add])
    first = await engine.run(agent, "go", id="once")

    assert await engine.run(agent, "go", id="once") == first
    assert await engine.run(agent, id="once") == first
    assert await engine.submit(agent, "go", id="once") == first


async def test_an_id_belongs_to_one_agent(engine):
    await engine.run(scripted(name="first"), "go", id="mine")
    with pytest.raises(InvalidInput, match="belongs to the agent 'first'"):
        await engine.run(scripted(name="second"), "go", id="mine")
    with pytest.raises(RunNotFound):
        await engine.run(scripted(), id="typo")


async def test_any_text_is_an_id(engine):
    ids = ["", "*", ">", "a.b c", "a\r\nPUB x", "\0", "订单/17", "A", "a", "x" * 10_000]
    for run_id in ids:
        await engine.run(scripted(), [run_id], id=run_id)
    assert [(await engine.load(run_id)).input for run_id in ids] == [[run_id] for run_id in ids]
    for bad in (17, "x" * 20_000, "\ud800"):
        with pytest.raises(InvalidInput, match="run id"):
            await engine.run(scripted(), "go", id=bad)


async def test_reads_run_together_and_results_keep_the_order_of_their_calls(engine):
    barrier, finished = threading.Barrier(3), {n: threading.Event() for n in range(4)}
    finished[3].set()

    @tool(effect="read")
    def read(n: int) -> int:
        barrier.wait(30)
        finished[n + 1].wait(30)
        finished[n].set()
        return n

    run = await engine.run(scripted([Call("read", {"n": n}) for n in range(3)], tools=[read]))
    assert results(run) == [0, 1, 2]


async def test_writes_run_one_at_a_time_and_none_behind_a_failed_one(engine):
    made = []

    @tool
    async def write(n: int) -> int:
        made.append(n)
        await asyncio.sleep(0.01 * (3 - n))
        if n == 2:
            raise ToolError("order is closed", kind="business_rule")
        made.append(n)
        return n

    run = await engine.run(scripted([Call("write", {"n": n}) for n in range(4)], tools=[write]))

    assert made == [0, 0, 1, 1, 2]
    assert results(run) == [0, 1, "ToolError", "Skipped"]


@pytest.mark.parametrize(
    ("call", "kind", "told"),
    [
        (Call("nope"), "not_found", "The tools are: add"),
        (Call("add", {"a": "many"}), "invalid_input", "a: Input should be a valid integer"),
        (Call("add", {}), "invalid_input", "a: Field required"),
        (Call("add", {"a": 1, "c": 2}), "invalid_input", "c: Extra inputs"),
        (Call("add", '{"a": '), "invalid_input", "EOF while parsing"),
        (Call("add", "[1]"), "invalid_input", "must be a JSON object"),
        (Call("add", {"a": object()}), "invalid_input", "cannot be stored"),
    ],
)
async def test_a_bad_call_is_an_error_that_the_model_sees(timeless, call, kind, told):
    agent = scripted(call, Call("add", '{"a": "2"}'), tools=[add])
    run = await timeless.run(agent, "go")

    assert run.steps[0].observations[0].error.kind == kind
    assert told in agent.prompt(run).messages[2].text
    assert (run.status, results(run)[1]) == ("completed", 3)


async def test_a_run_may_use_all_its_steps_but_no_more(engine):
    calls = [Call("add", {"a": n}) for n in range(4)]
    within = await engine.run(scripted(*calls[:3], tools=[add], limits=Limits(steps=3)))
    beyond = await engine.run(scripted(*calls, tools=[add], limits=Limits(steps=3)))

    assert within.status == "completed"
    assert (beyond.status, beyond.error.kind, len(beyond.steps)) == ("failed", "limit", 3)
    assert "limit of 3 steps" in beyond.error.message
    assert len(await of_type(engine, beyond, "intent")) == 3


def exits(run):
    raise SystemExit(2)


@pytest.mark.parametrize(
    ("model", "type"),
    [
        (lambda run: 1 / 0, "ZeroDivisionError"),
        (lambda run: next(iter(())), "RuntimeError"),
        (exits, "RuntimeError"),
        (lambda run: "hello", "InvalidReply"),
        (lambda run: Reply(calls=[("add", {})]), "InvalidReply"),
        (lambda run: Reply(answer=object()), "InvalidReply"),
        (lambda run: Reply(answer="x", cost=float("nan")), "InvalidReply"),
        (lambda run: Reply(calls=[Call("add")] * 257), "CallLimit"),
        (lambda run: Reply(answer="Sorry.", gave_up=True), "GaveUp"),
    ],
)
async def test_a_broken_model_fails_the_run_by_name(timeless, model, type):
    run = await timeless.run(Agent("broken", model, tools=[add]), "go")
    assert (run.status, run.error.type) == ("failed", type)
    assert await timeless.load(run) == run


async def test_a_tool_that_leaks_a_cancellation_does_not_cancel_the_run(timeless):
    @tool
    async def leaky() -> None:
        raise asyncio.CancelledError

    run = await timeless.run(scripted(Call("leaky"), tools=[leaky]))
    assert [wait.reason for wait in run.waiting] == ["in_doubt"]


async def test_a_write_with_an_invalid_result_is_reported_as_made(timeless):
    @tool
    def pay() -> int:
        return "fine"

    agent = scripted(Call("pay"), tools=[pay])
    run = await timeless.run(agent, "go")

    assert run.steps[0].observations[0].error.kind == "bad_output"
    assert "did take effect" in agent.prompt(run).messages[2].text


async def test_usage_adds_up_and_an_unknown_price_is_not_zero(timeless):
    def priced(cost):
        def model(run):
            calls = [] if run.steps else [Call("add", {"a": 1})]
            return Reply(calls=calls, usage=Usage(input_tokens=10, output_tokens=1), cost=cost)

        return Agent("priced", model, tools=[add])

    run = await timeless.run(priced(0.25))
    assert (run.usage, run.cost) == (Usage(input_tokens=20, output_tokens=2), 0.5)
    assert (await timeless.run(priced(None))).cost is None


async def test_instructions_are_stored_once_and_found_by_hash(engine):
    agent = scripted(instructions="Be brief. " * 1000, tools=[add])
    runs = [await engine.run(agent, "go") for _ in range(2)]

    assert runs[0].definition == runs[1].definition
    assert await engine.services.definitions.load(runs[0].definition) == agent.definition
    assert "Be brief" not in str(await engine.events(runs[0]))


async def test_a_closed_engine_says_how_to_open_it():
    with pytest.raises(ServerError, match="async with"):
        await Engine().load("x")


@pytest.mark.parametrize(
    "build",
    [
        lambda: scripted(tools=[add, add]),
        lambda: scripted(tools=[print]),
        lambda: scripted(name=""),
        lambda: Limits(steps=0),
        lambda: Limits(seconds=float("nan")),
    ],
)
def test_a_bad_agent_is_refused_when_it_is_defined(build):
    with pytest.raises(InvalidInput):
        build()


async def test_a_finished_run_is_freed_without_the_garbage_collector(engine):
    agent = scripted(Call("pay"), tools=[tool(lambda: "paid", name="pay")])
    gc.disable()
    try:
        finished = weakref.ref(await engine.run(agent))
        await engine.run(agent)
        assert finished() is None
    finally:
        gc.enable()
