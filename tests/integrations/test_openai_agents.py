import asyncio
import os
import sys
from pathlib import Path

import pytest
from agents import (
    Agent,
    AgentOutputSchema,
    GuardrailFunctionOutput,
    Handoff,
    HostedMCPTool,
    ModelProvider,
    OpenAIProvider,
    RunConfig,
    RunContextWrapper,
    RunHooks,
    Runner,
    SQLiteSession,
    ToolGuardrailFunctionOutput,
    function_tool,
    handoff,
    input_guardrail,
    tool_output_guardrail,
)
from agents.mcp import MCPServerStdio
from pydantic import BaseModel
from typing_extensions import TypedDict

from backtrail import Debugger
from backtrail.errors import InvalidInput
from backtrail.integrations.openai_agents import durable
from support.agents import reasons, results
from support.flows import finish, resumed_after_each_event
from support.wrapped_agents import client, sdk_model

PAY = [("pay", {"amount": 40})]


@function_tool(needs_approval=True)
def pay(amount: int) -> str:
    return "paid"


class Resolution(BaseModel):
    refunded: int


@pytest.mark.parametrize("to", [lambda agent: agent, handoff], ids=["agent", "handoff"])
async def test_a_handoff_and_typed_output_survive_a_kill(provider, to):
    class Named(ModelProvider):
        def get_model(self, model_name):
            return sdk_model(provider.url)

    refunds = Agent("refunds", model="gpt-4o", tools=[pay], output_type=Resolution)
    triage = Agent("triage", model=sdk_model(provider.url), handoffs=[to(refunds)])
    refunds.handoffs.append(triage)
    provider.turns = [[("transfer_to_refunds", {})], PAY, '{"refunded": 40}']
    agent = durable(triage, run_options={"run_config": RunConfig(model_provider=Named())})
    async for before, run in resumed_after_each_event(
        agent, "Go.", provider.requests.clear, "paid"
    ):
        assert (run.result, results(run)) == (Resolution(refunded=40), ["paid"])
        assert provider.asked == [0, 1, 2][sum(event.type == "thought" for event in before) :]


async def test_a_guardrail_is_asked_once_and_can_fail_the_run(engine, provider):
    judge, asked = Agent("judge", model=sdk_model(provider.url)), []

    @input_guardrail(run_in_parallel=False)
    async def polite(ctx, agent, input):
        asked.append(
            (await Runner.run(judge, [{"role": "assistant", "content": "?"}])).final_output
        )
        return GuardrailFunctionOutput(object(), tripwire_triggered="rude" in str(input))

    provider.turns = [PAY, "Fine."]
    agent = durable(
        Agent("a", model=sdk_model(provider.url), tools=[pay], input_guardrails=[polite])
    )
    run = await finish(engine, agent, await engine.run(agent, "Go."))
    assert (run.output, asked) == ("Fine.", ["Fine."])
    error = (await engine.run(agent, "rude")).error
    assert error.type == "InputGuardrailTripwireTriggered"
    assert error.message == "The guardrail polite was tripped."


async def test_a_reads_exception_goes_to_the_tools_own_error_function(engine, provider):
    @function_tool(failure_error_function=lambda ctx, error: f"No {error.name}.")
    def lookup() -> str:
        raise NameError("It is gone.", name="total")

    provider.turns = [[("lookup", {})], PAY, "{results}"]
    theirs = Agent("a", model=sdk_model(provider.url), tools=[lookup, pay])
    agent = durable(theirs, tools={"lookup": {"effect": "read"}})
    run = await finish(engine, agent, await engine.run(agent, "Go."))
    assert (run.output, results(run)) == ("No total. | paid", ["NameError", "paid"])


@pytest.mark.parametrize(
    ("options", "ending"),
    [
        ({"timeout_error_function": lambda ctx, error: f"{error.timeout_seconds} s"}, "0.01 s"),
        ({"timeout_behavior": "raise_exception"}, None),
    ],
)
async def test_a_read_that_times_out_ends_as_its_tool_says(engine, provider, options, ending):
    @function_tool(timeout=0.01, **options)
    async def lookup() -> str:
        await asyncio.Event().wait()

    provider.turns = [[("lookup", {})], "{results}"]
    theirs = Agent("a", model=sdk_model(provider.url), tools=[lookup])
    run = await engine.run(durable(theirs, tools={"lookup": {"effect": "read"}}), "Go.")
    assert (run.ended, run.output) == (True, ending)


async def test_a_rule_for_approval_is_not_passed_by_a_value_of_another_type(engine, provider):
    async def is_final(ctx, args, call_id):
        return args["final"] is True

    @function_tool(needs_approval=is_final)
    def close(final: bool) -> str:
        return "closed"

    provider.turns = [[("close", {"final": False})], [("close", {"final": "true"})], "Done."]
    run = await engine.run(durable(Agent("a", model=sdk_model(provider.url), tools=[close])), "Go.")
    assert (results(run), reasons(run)) == (["closed"], ["approval"])


async def test_tools_get_their_own_defaults_and_may_return_any_object(engine, provider):
    class Order(TypedDict):
        id: int

    def sender(default):
        @function_tool(strict_mode=False)
        def send(currency: str = default) -> object:
            return ValueError(currency)

        return send

    @function_tool(strict_mode=False)
    def find(note: str = None) -> Order:  # noqa: RUF013
        return {"id": 1, "note": note}

    europe = Agent("europe", model=sdk_model(provider.url), tools=[sender("EUR"), find])
    theirs = Agent("a", model=sdk_model(provider.url), tools=[sender("USD")], handoffs=[europe])
    provider.turns = [[("transfer_to_europe", {})], [("send", {}), ("find", {})], "{results}"]
    run = await engine.run(durable(theirs), "Go.")
    assert run.output == (await Runner.run(theirs, "Go.")).final_output
    assert run.output.endswith("EUR | {'id': 1, 'note': None}")


async def test_a_tool_that_a_subclass_adds_is_paid_once(engine, provider):
    sent = []

    @function_tool
    def send() -> None:
        sent.append(1)

    class Growing(Agent):
        async def get_all_tools(self, run_context):
            return [*await super().get_all_tools(run_context), send]

    provider.turns = [[("send", {})], PAY, '{"refunded": 40}']
    loose = AgentOutputSchema(Resolution, strict_json_schema=False)
    agent = durable(Growing("a", model=sdk_model(provider.url), tools=[pay], output_type=loose))
    run = await finish(engine, agent, await engine.run(agent, "Go."))
    assert (run.result, sent) == (Resolution(refunded=40), [1])


async def test_a_result_that_becomes_the_answer_is_needed_and_checked(engine, provider):
    @function_tool
    def pay(amount: int) -> Resolution:
        raise TimeoutError

    provider.turns = [PAY]
    stops = {"tool_use_behavior": "stop_on_first_tool", "output_type": Resolution}
    agent = durable(Agent("a", model=sdk_model(provider.url), tools=[pay], **stops))
    run = await engine.run(agent, "Go.")
    for output, refusal in (None, "needs its result"), ("paid", "does not fit what pay returns"):
        with pytest.raises(InvalidInput, match=refusal):
            await engine.resolve(run, "c1-1", happened=True, output=output)
    assert (await finish(engine, agent, run, {"refunded": 40})).result == Resolution(refunded=40)


def test_what_cannot_be_durable_is_refused_when_wrapping():
    hosted = HostedMCPTool({"type": "mcp", "server_label": "shop", "require_approval": "never"})
    durable(Agent("a", tools=[hosted]), tools={"shop": {"effect": "read"}})
    with pytest.raises(InvalidInput, match="HostedMCPTool of agent b"):
        durable(Agent("a", handoffs=[Agent("b", tools=[hosted])]))
    with pytest.raises(InvalidInput, match="max_retry_attempts"):
        durable(Agent("a", mcp_servers=[MCPServerStdio({"command": "x"}, max_retry_attempts=2)]))
    with pytest.raises(InvalidInput, match="`conversation_id`"):
        durable(Agent("a"), run_options={"conversation_id": "c"})

    async def notify(ctx, text):
        Path("sent").touch()

    with pytest.raises(InvalidInput, match="handoff away runs code"):
        durable(Agent("a", handoffs=[Handoff("away", "", {}, notify, "b")]))


@pytest.mark.sweep
async def test_hooks_that_may_write_run_once_and_harmless_ones_rebuild_the_context(provider):
    done = []

    class Audit(RunHooks):
        async def on_agent_start(self, context, agent):
            context.context["agent"] = agent.name

        async def on_handoff(self, context, from_agent, to_agent):
            done.append(to_agent.name)

        async def on_tool_start(self, context, agent, tool):
            done.append(tool.name)

    @function_tool(needs_approval=True)
    def who(ctx: RunContextWrapper[dict]) -> str:
        return ctx.context["agent"]

    refunds = Agent("refunds", model=sdk_model(provider.url), tools=[who])
    escalate = handoff(refunds, on_handoff=lambda ctx: done.append("paged"))
    triage = Agent("triage", model=sdk_model(provider.url), handoffs=[escalate])
    provider.turns = [[("transfer_to_refunds", {})], [("who", {})], "{results}"]
    agent = durable(triage, deps=lambda run: {}, run_options={"hooks": Audit()})
    async for before, run in resumed_after_each_event(agent, "Go.", done.clear, "refunds"):
        begun = [event.tool for event in before if event.type == "intent" and event.tool != "who"]
        assert (run.output[-7:], done) == ("refunds", ["paged", "refunds", "who"][len(begun) :]), (
            run.error
        )


async def test_a_tools_guardrail_is_asked_once(engine, provider):
    asked = []

    @tool_output_guardrail
    def hide(data):
        asked.append(data.output)
        return ToolGuardrailFunctionOutput.reject_content("hidden")

    @function_tool(tool_output_guardrails=[hide])
    def lookup() -> str:
        return "card"

    provider.turns = [[("lookup", {})], PAY, "{results}"]
    agent = durable(Agent("a", model=sdk_model(provider.url), tools=[lookup, pay]))
    run = await finish(engine, agent, await engine.run(agent, "Go."))
    assert (run.output, asked) == ("hidden | paid", ["card"])


async def test_a_session_is_read_once_and_saved_once(engine, provider):
    session = SQLiteSession("sam")
    provider.turns = [PAY, "First.", "Second."]
    theirs = Agent("a", model=sdk_model(provider.url), tools=[pay])
    agent = durable(theirs, run_options={"session": lambda run: session})
    await finish(engine, agent, await engine.run(agent, "Go."))
    run = await engine.run(agent, "More.")
    kinds = [item.get("role") or item["type"] for item in await session.get_items()]
    first = ["user", "assistant", "function_call", "function_call_output", "assistant"]
    assert (run.output, kinds) == ("Second.", [*first, "user", "assistant"])
    assert not (await Debugger(engine).replay(run, agent)).divergences
    assert (await Debugger(engine).fork(run, agent, at=1)).status == "completed"
    provider.requests.clear()
    evaluation = await Debugger(engine).evaluate(agent, runs=[run.id])
    assert (evaluation.to_json()["still_passing"], provider.asked) == ([run.id], [2])
    assert len(await session.get_items()) == 7


@pytest.mark.sweep
async def test_the_tools_of_an_mcp_server_are_calls(engine, provider, tmp_path):
    program = str(Path(__file__).parents[1] / "support" / "mcp_server.py")
    command = {"command": sys.executable, "args": [program], "cwd": tmp_path}
    server = MCPServerStdio(command, client_session_timeout_seconds=60)
    provider.turns = [[("pid", {})], [("pay_and_exit", {"order": "1"})], "Done."]
    theirs = Agent("a", model=sdk_model(provider.url), mcp_servers=[server])
    agent = durable(theirs, tools={"pid": {"effect": "read"}})
    run = await engine.run(agent, "Go.")
    assert (reasons(run), server.session) == (["in_doubt"], None), run.error
    run = await finish(engine, agent, run, "paid")
    assert (run.output, (tmp_path / "ledger").read_text()) == ("Done.", "1\n")
    assert provider.asked == [0, 1, 2]


async def test_a_resumed_run_sends_the_responses_api_what_the_plain_agent_does(engine, provider):
    @function_tool
    def pay(amount: int) -> str:
        return "paid"

    provider.turns = [PAY, "Done."]
    agent = Agent("a", prompt={"id": "stored"}, tools=[pay])  # so the SDK sends no default settings
    config = {"model_provider": OpenAIProvider(openai_client=client(provider.url))}
    await Runner.run(agent, "Go.", run_config=config)
    wrapped = durable(agent, tools={"pay": {"approve": True}}, run_options={"run_config": config})
    assert (await finish(engine, wrapped, await engine.run(wrapped, "Go."))).output == "Done."
    assert provider.requests[2:] == provider.requests[:2]
    assert "sealed-0" in str(provider.requests[-1])


@pytest.mark.sweep
async def test_a_tool_can_run_in_another_process(engine, provider):
    @function_tool
    def pay(amount: int) -> int:
        return os.getpid()

    provider.turns = [PAY, "{results}"]
    agent = Agent("a", model=sdk_model(provider.url), tools=[pay])
    run = await engine.run(durable(agent, tools={"pay": {"process": True}}), "Go.")
    assert int(run.output) != os.getpid()
