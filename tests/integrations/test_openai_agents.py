import os
import sys
from pathlib import Path

import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    Handoff,
    HostedMCPTool,
    ModelProvider,
    OpenAIResponsesModel,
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
        return GuardrailFunctionOutput(None, tripwire_triggered="rude" in str(input))

    provider.turns = [PAY, "Fine."]
    agent = durable(
        Agent("a", model=sdk_model(provider.url), tools=[pay], input_guardrails=[polite])
    )
    run = await finish(engine, agent, await engine.run(agent, "Go."))
    assert (run.output, asked) == ("Fine.", ["Fine."])
    assert (await engine.run(agent, "rude")).error.type == "InputGuardrailTripwireTriggered"


async def test_a_reads_exception_goes_to_the_tools_own_error_function(engine, provider):
    @function_tool(failure_error_function=lambda ctx, error: f"{isinstance(error, KeyError)}")
    def lookup() -> str:
        raise KeyError("total")

    provider.turns = [[("lookup", {})], "{results}"]
    agent = Agent("a", model=sdk_model(provider.url), tools=[lookup])
    run = await engine.run(durable(agent, tools={"lookup": {"effect": "read"}}), "Go.")
    assert (run.output, results(run)) == ("True", ["KeyError"])


async def test_an_agent_as_a_tool_is_one_call(engine, provider):
    inner = Agent("inner", model=sdk_model(provider.url))
    provider.turns = [[("helper", {"input": "Hi."})], "{results}"]
    tool = inner.as_tool(
        "helper", "Helps.", input_builder=lambda _: [{"role": "assistant", "content": "?"}]
    )
    run = await engine.run(durable(Agent("a", model=sdk_model(provider.url), tools=[tool])), "Go.")
    assert (run.status, results(run), provider.asked) == ("completed", [""], [0, 1, 1]), run.error
    assert (run.usage.input_tokens, run.cost) == (300, pytest.approx(105e-5))


def test_what_cannot_be_durable_is_refused_when_wrapping():
    hosted = HostedMCPTool(
        {"type": "mcp", "server_label": "shop", "server_url": "http://127.0.0.1"}
    )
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
        assert (run.output[-7:], done) == ("refunds", ["paged", "who"][len(begun) :]), run.error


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
    agent = Agent("a", model=OpenAIResponsesModel("gpt-4o", client(provider.url)), tools=[pay])
    await Runner.run(agent, "Go.")
    wrapped = durable(agent, tools={"pay": {"approve": True}})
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
