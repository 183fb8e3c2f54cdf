import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    HostedMCPTool,
    ModelProvider,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
    function_tool,
    handoff,
    input_guardrail,
)
from pydantic import BaseModel

from backtrail.errors import InvalidInput
from backtrail.integrations.openai_agents import durable
from support.agents import results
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


def test_what_cannot_be_durable_is_refused_when_wrapping():
    hosted = HostedMCPTool(
        {"type": "mcp", "server_label": "shop", "server_url": "http://127.0.0.1"}
    )
    with pytest.raises(InvalidInput, match="HostedMCPTool of agent b"):
        durable(Agent("a", handoffs=[Agent("b", tools=[hosted])]))
    with pytest.raises(InvalidInput, match="mcp_servers of agent a"):
        durable(Agent("a", mcp_servers=[object()]))
    with pytest.raises(InvalidInput, match="`session`"):
        durable(Agent("a"), run_options={"session": None})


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
