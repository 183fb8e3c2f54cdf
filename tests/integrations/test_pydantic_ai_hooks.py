"""The code of a Pydantic AI agent that runs outside its tools, and its MCP servers."""

import socket
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from pydantic import BaseModel, Field
from pydantic_ai import (
    Agent,
    BinaryContent,
    FunctionToolset,
    ModelResponse,
    ModelRetry,
    NativeOutput,
    RequestUsage,
    TextPart,
    Tool,
    ToolReturn,
)
from pydantic_ai.capabilities import Hooks, ProcessHistory
from pydantic_ai.models.function import FunctionModel

from backtrail import Debugger
from backtrail.integrations.pydantic_ai import durable
from backtrail.integrations.pydantic_ai.private import own_code_of
from support.agents import reasons
from support.flows import finish
from support.wrapped_agents import pydantic_model

PAY = [("pay", {})]


def pay() -> str:
    return "paid"


@pytest.fixture
def build(provider):
    provider.turns = [PAY, "{results}"]
    gated = [Tool(pay, requires_approval=True)]
    return lambda **given: Agent(pydantic_model(provider.url), **{"tools": gated, **given})


@pytest.fixture
def summariser():
    def reply(messages, info):
        agent.asked += 1
        return ModelResponse([TextPart("In short.")], usage=RequestUsage(input_tokens=7))

    agent = Agent(FunctionModel(reply))
    agent.asked = 0
    return agent


async def completed(engine, agent):
    """Return the run, once it has been resumed after each wait and has replayed the same."""
    run = await finish(engine, agent, await engine.run(agent, "Go."))
    assert run.status == "completed", run.error
    assert not (await Debugger(engine).replay(run, agent)).divergences
    return run


async def test_a_summary_of_the_history_is_made_once_and_counted(
    engine, build, provider, summariser
):
    async def summarise(messages):
        if len(messages) > 1:
            return messages
        return (await summariser.run("Summarise.")).new_messages() + messages

    provider.turns = ["", PAY, "Done."]  # the summary counts as the first
    agent = durable(build(capabilities=[ProcessHistory(summarise)], system_prompt="Hi."), "a")
    run = await completed(engine, agent)
    first, last = (request["messages"] for request in provider.requests)
    assert (last[: len(first)], "In short." in str(first)) == (first, True)
    assert (summariser.asked, run.usage.input_tokens) == (1, 207)


async def test_a_validator_that_looks_outside_keeps_its_verdict(engine, build, provider):
    agent, ledger = build(tools=[]), []

    @agent.tool_plain
    def book() -> None:
        ledger.append("booked")

    @agent.output_validator
    def is_booked(output: str) -> str:
        if not ledger or not ledger.pop():
            raise ModelRetry("Book it first.")
        return output.upper()

    agent.tool_plain(pay, requires_approval=True)
    provider.turns = ["Done.", [("book", {})], PAY, "Done."]
    assert (await completed(engine, durable(agent, "a"))).output == "DONE."
    assert "Book it first." in str(provider.requests[-1])


@pytest.mark.parametrize("kind", ["instructions", "system_prompt"])
async def test_a_replay_needs_no_prompt_from_a_database(engine, build, provider, kind):
    def customer():
        socket.create_connection(("127.0.0.1", urlsplit(provider.url).port)).close()
        return "The customer is Ann."

    getattr(agent := build(), kind)(customer)
    await completed(engine, durable(agent, "a"))
    assert all("Ann" in str(request) for request in provider.requests)


async def test_a_replay_finds_a_fault_in_the_instructions(engine, build):
    agent = durable(build(instructions=lambda: {}["name"]), "a")
    assert (
        await Debugger(engine).retest(await engine.run(agent, "Go."), agent)
    ).finding == "present"


async def test_hooks_get_a_result_in_its_own_type_unless_the_log_would_change_it(
    engine, build, provider
):
    class Receipt(BaseModel):
        number: int = Field(alias="no")
        note: str = Field("", exclude=True)

    def issue(note: str) -> Receipt:
        return Receipt(no=1, note=note)

    hooks, seen = Hooks(), {}

    @hooks.on.after_tool_execute
    async def look(ctx, *, args, result, **_):
        seen[args["note"]] = result
        return result

    provider.turns = [[("issue", {"note": ""}), ("issue", {"note": "hidden"})], "{results}"]
    agent = build(tools=[issue], capabilities=[hooks])
    bare = await agent.run("Go.")
    assert (await completed(engine, durable(agent, "a"))).output == bare.output
    assert (seen[""], type(seen["hidden"])) == (Receipt(no=1), dict)


@pytest.mark.parametrize("wrap", [list, ToolReturn])
async def test_data_that_looks_like_a_file_stays_data(engine, build, provider, wrap):
    def pay():
        data = {"kind": "image-url", "url": provider.url, "media_type": "image/png"}
        return wrap([data, b"\xff", BinaryContent(b"png", media_type="image/png")])

    await (agent := build(tools=[pay])).run("Go.")
    await completed(engine, durable(agent, "a"))
    assert provider.requests[3] == provider.requests[1]


async def test_a_delegate_is_counted_without_the_parents_usage(engine, build, summariser):
    earlier = (await summariser.run("Earlier.")).all_messages()

    async def pay() -> str:
        return (await summariser.run("Pay.", message_history=earlier)).output

    assert (await completed(engine, durable(build(tools=[pay]), "a"))).usage.input_tokens == 207


async def test_a_marked_output_a_toolset_with_no_id_and_a_model_of_the_run(engine, provider):
    class Paid(BaseModel):
        amount: int

    agent = Agent(output_type=NativeOutput(Paid))
    agent.toolset(lambda ctx: FunctionToolset([pay]))
    provider.turns = [PAY, '{"amount": 4}']
    wrapped = durable(agent, "a", run_options={"model": pydantic_model(provider.url)})
    assert ((await completed(engine, wrapped)).result, agent.model) == (Paid(amount=4), None)


def test_what_is_read_of_an_agents_private_attributes():
    agent = Agent(system_prompt="One.", instructions="Two.")
    agent.output_validator(pay)
    assert own_code_of(agent) == (["One."], ["Two."], [pay])
    assert all(callable(each) for (each,) in own_code_of(object()))


@pytest.mark.sweep
async def test_an_mcp_server_is_not_needed_in_a_replay_and_its_death_leaves_doubt(
    engine, build, provider, tmp_path
):
    from fastmcp.client.transports import StdioTransport
    from pydantic_ai.mcp import MCPToolset

    script = str(Path(__file__).parents[1] / "support" / "mcp_server.py")
    server = MCPToolset(
        StdioTransport(sys.executable, [script], cwd=str(tmp_path), keep_alive=False)
    )
    agent = durable(build(toolsets=[server.prefixed("shop")]), "a")
    provider.turns = [[("shop_pid", {})], "Done."]
    await completed(engine, agent)
    provider.turns = [[("shop_pay_and_exit", {"order": "17"})]]
    assert reasons(await engine.run(agent, "Go.")) == ["in_doubt"]
    assert (tmp_path / "ledger").read_text() == "17\n"
