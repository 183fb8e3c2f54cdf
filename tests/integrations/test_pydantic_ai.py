import os

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryContent,
    CallDeferred,
    FunctionToolset,
    InstrumentationSettings,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    ToolReturn,
)
from pydantic_ai.capabilities import AbstractCapability, Instrumentation, durable_operation

from backtrail import Debugger
from backtrail.errors import InvalidInput
from backtrail.integrations.pydantic_ai import durable
from support.agents import reasons, results
from support.flows import finish, resumed_after_each_event
from support.wrapped_agents import Shop, pydantic_model, with_pydantic_ai

PAY = [("pay", {"amount": 40})]


@pytest.fixture
def agent(provider):
    provider.turns = [PAY, "{results}"]
    return Agent(pydantic_model(provider.url), name="support")


class Resolution(BaseModel):
    refunded: int


async def test_typed_output_and_its_validators_retry(engine, provider):
    agent = Agent(pydantic_model(provider.url), output_type=Resolution)

    @agent.output_validator
    def positive(output: Resolution) -> Resolution:
        if output.refunded < 0:
            raise ModelRetry("Not negative.")
        return output

    provider.turns = [[("final_result", {"refunded": amount})] for amount in (-1, 40)]
    wrapped = durable(agent, "typed")
    async for before, run in resumed_after_each_event(wrapped, "Go.", provider.requests.clear):
        assert (run.result, run.usage.input_tokens) == (Resolution(refunded=40), 200)
        assert provider.asked == [0, 1][sum(event.type == "thought" for event in before) :]
    run = await engine.run(wrapped, "Go.")
    assert not (await Debugger(engine).replay(run, wrapped)).divergences


async def test_model_retry_is_a_declined_call(engine, agent):
    @agent.tool_plain
    def pay(amount: int) -> str:
        raise ModelRetry("Too much.")

    run = await engine.run(durable(agent), "Go.")
    assert (results(run), run.steps[0].observations[0].write_outcome) == (
        ["ModelRetry"],
        "declined",
    )
    assert "Too much." in run.output


async def test_a_retry_for_a_timeout_is_in_doubt(engine, agent):
    @agent.tool_plain
    def pay(amount: int) -> str:
        try:
            raise TimeoutError
        except TimeoutError:
            raise ModelRetry("Timed out.") from None

    assert reasons(await engine.run(durable(agent), "Go.")) == ["in_doubt"]


async def test_a_hook_that_runs_a_call_again_gets_the_first_result(engine, provider):
    paid = []

    class Twice(AbstractCapability):
        id = "twice"

        @durable_operation("note")
        async def note(self) -> None:
            paid.append("noted")

        async def wrap_tool_execute(self, ctx, *, args, handler, **_):
            await self.note()
            await handler(args)
            return await handler(args)

    def pay(amount: int) -> None:
        paid.append(amount)

    provider.turns = [PAY, "Done."]
    agent = Agent(pydantic_model(provider.url), tools=[pay], capabilities=[Twice()])
    wrapped = durable(agent, "twice", tools={"pay": {"approve": True}})
    run = await finish(engine, wrapped, await engine.run(wrapped, "Go."))
    assert (run.output, paid) == ("Done.", ["noted", 40])


async def test_a_tool_that_asks_for_approval_waits_as_the_same_call(engine, agent):
    @agent.tool
    def pay(ctx: RunContext, amount: int) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired({"reason": "large"})
        return "paid"

    wrapped = durable(agent, tools={"pay": {"key": lambda args: str(args.amount)}})
    run = await engine.run(wrapped, "Go.")
    assert (reasons(run), "large" in run.waiting[0].detail) == (["approval"], True)
    run = await finish(engine, wrapped, run)
    assert (run.output, results(run)) == ("paid", ["paid"])
    assert not (await Debugger(engine).replay(run, wrapped)).divergences


async def test_a_deferred_call_is_a_question(engine, agent):
    @agent.tool_plain
    def pay(amount: int) -> str:
        raise CallDeferred

    run = await engine.send(await engine.run(durable(agent), "Go."), "by hand")
    assert (await engine.run(durable(agent), id=run.id)).output == "by hand"


async def test_tools_that_appear_during_a_run_are_writes(engine, provider):
    paid = []

    def pay(amount: int):
        paid.append(amount)
        return ToolReturn("paid", content=[BinaryContent(b"png", media_type="image/png")])

    provider.turns = [[("shop_pay", {"amount": 40})], "{results}"]
    agent = Agent(pydantic_model(provider.url), toolsets=[FunctionToolset([pay]).prefixed("shop")])
    run = await engine.run(durable(agent, "prefixed"), "Go.")
    assert (run.output, run.steps[0].actions[0].effect) == ("paid", "write")
    assert "base64,cG5n" in str(provider.requests[-1])
    await Debugger(engine).evaluate(durable(agent, "prefixed"), runs=[run.id])
    assert (provider.asked, paid) == ([0, 1, 0, 1], [40])


async def test_a_deploy_that_drops_the_way_to_a_call_keeps_it_open(engine, provider):
    shop = Shop()
    old = with_pydantic_ai(provider.url, deps=lambda run: shop)
    new = durable(Agent(pydantic_model(provider.url)), "support")
    run = await engine.approve(await engine.run(old, "Go."), "c2-1")
    run = await engine.run(new, id=run.id)
    assert (reasons(run), run.calls["c2-1"].observed[-1].error.type) == (["paused"], "FlowChanged")
    await engine.resume(run)
    assert ((await engine.run(old, id=run.id)).status, shop.payments) == ("completed", [("1", 40)])


async def test_the_agent_itself_is_left_as_it_was_and_adds_no_spans(engine, provider):
    spans, tracing = InMemorySpanExporter(), TracerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    traced = Instrumentation(InstrumentationSettings(tracer_provider=tracing))

    def pay(amount: int):
        return "paid"

    provider.turns = [PAY, "{results}"]
    agent = Agent(pydantic_model(provider.url), tools=[pay], capabilities=[traced])
    assert (await engine.run(durable(agent, "traced"), "Go.")).output == "paid"
    assert [span.name for span in spans.get_finished_spans()] == []
    assert (await agent.run("Go.")).output == "paid"
    assert spans.get_finished_spans()


async def test_a_stream_handler_gets_each_event_once(engine, provider):
    kinds = []

    async def handler(ctx, events):
        kinds.extend([event.event_kind async for event in events])

    agent = with_pydantic_ai(provider.url, deps=lambda run: Shop(), stream=handler)
    await finish(engine, agent, await engine.run(agent, "Go."))
    assert (kinds.count("function_tool_call"), kinds.count("function_tool_result")) == (3, 3)


@pytest.mark.sweep
async def test_an_output_function_that_may_write_runs_once(provider):
    filed = []

    def file(amount: int) -> Resolution:
        if amount < 0:
            raise ModelRetry("Not negative.")
        filed.append(amount)
        return Resolution(refunded=amount)

    provider.turns = [[("final_result", {"amount": amount})] for amount in (-1, 40)]
    agent = durable(Agent(pydantic_model(provider.url), output_type=file), "f", output=Resolution)
    async for before, run in resumed_after_each_event(agent, "Go.", filed.clear, {"refunded": 40}):
        assert run.result == Resolution(refunded=40)
        assert len(filed) + any(e.type == "intent" and e.call_id == "c2-1" for e in before) <= 1


async def test_the_tokens_of_a_delegate_are_counted(engine, agent, provider):
    inner = Agent(pydantic_model(provider.url))

    @agent.tool
    async def pay(ctx: RunContext, amount: int) -> str:
        said = [ModelResponse([TextPart("?")])]
        return (await inner.run("Hi.", message_history=said, usage=ctx.usage)).output

    provider.turns = [PAY, "Fine."]
    run = await engine.run(durable(agent), "Go.")
    assert (run.output, run.usage.input_tokens, run.cost) == ("Fine.", 300, pytest.approx(105e-5))


def test_what_cannot_be_durable_is_refused_when_wrapping(agent):
    with pytest.raises(InvalidInput, match="message_history"):
        durable(agent, run_options={"message_history": []})
    with pytest.raises(InvalidInput, match="`instructions`"):
        durable(agent, instructions="Be brief.")
    with pytest.raises(InvalidInput, match="needs to have a `model`"):
        durable(Agent(), "modelless")


@pytest.mark.sweep
async def test_a_tool_can_run_in_another_process(engine, agent):
    @agent.tool_plain
    def pay(amount: int) -> int:
        return os.getpid()

    run = await engine.run(durable(agent, tools={"pay": {"process": True}}), "Go.")
    assert int(run.output) != os.getpid()


async def test_a_result_that_a_person_gives_must_fit_the_tool(engine, agent):
    @agent.tool_plain
    def pay(amount: int) -> Resolution:
        raise TimeoutError

    run = await engine.run(wrapped := durable(agent), "Go.")
    call_id = run.waiting[0].call_id
    with pytest.raises(InvalidInput, match="does not fit what pay returns"):
        await engine.resolve(run, call_id, happened=True, output="paid")
    await engine.resolve(run, call_id, happened=True, output={"refunded": 40})
    assert (await engine.run(wrapped, id=run.id)).output == '{"refunded":40}'
