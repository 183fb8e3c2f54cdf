"""Agents as their frameworks' docs write them give the same answer wrapped, wherever they crash."""

import operator
from typing import Annotated, Literal, TypedDict

import pytest
from pydantic import BaseModel

from backtrail import Debugger
from support.flows import finish, resumed_after_each_event
from support.wrapped_agents import langchain_model, pydantic_model, sdk_model

pytestmark = pytest.mark.sweep
LOOK, READS = [("look", {"city": "Oslo"})], {"look": {"effect": "read"}}


class Weather(BaseModel):
    city: str
    degrees: int


def look(city: str) -> Weather:
    """Return the weather."""
    return Weather(city=city, degrees=3)


def graph_example(graph, turns, given=None, **options):
    from backtrail.integrations.langgraph import durable

    given = given or {"messages": [{"role": "user", "content": "Go."}]}

    async def alone():
        state = graph.invoke(given)
        return state["messages"][-1].text if "messages" in state else state

    return turns, given, alone, durable(graph, "example", **options)


def orchestrator_and_workers(url):
    from langgraph.graph import START, StateGraph
    from langgraph.types import Send

    llm = langchain_model(url)

    class Plan(BaseModel):
        sections: list[str]

    class State(TypedDict, total=False):
        topic: str
        sections: list[str]
        written: Annotated[list, operator.add]
        report: str

    planner = llm.with_structured_output(Plan)

    def plan(state: State):
        return {"sections": planner.invoke(f"Plan {state['topic']}").sections}

    def write(state):
        return {"written": [state["section"] + llm.invoke(state["section"]).content]}

    def join(state: State):
        return {"report": "\n".join(state["written"])}

    def assign(state: State):
        return [Send("write", {"section": each}) for each in state["sections"]]

    builder = StateGraph(State).add_node(plan).add_sequence([write, join]).add_edge(START, "plan")
    graph = builder.add_conditional_edges("plan", assign, ["write"]).compile()
    return graph_example(graph, ['{"sections": ["a", "b", "c"]}'], {"topic": "cats"})


def handoffs_between_agents(url):
    from langchain.agents import create_agent
    from langchain.messages import ToolMessage
    from langchain.tools import ToolRuntime, tool
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.types import Command

    @tool
    def transfer(runtime: ToolRuntime) -> Command:
        """Hand over to the forecaster."""
        done = ToolMessage("Handed over.", tool_call_id=runtime.tool_call_id)
        update = {"messages": [*runtime.state["messages"], done]}
        return Command(goto="forecaster", update=update, graph=Command.PARENT)

    builder = StateGraph(MessagesState)
    builder.add_node("desk", create_agent(langchain_model(url), [transfer]))
    builder.add_node("forecaster", create_agent(langchain_model(url), [look]))
    turns, reads = [[("transfer", {})], LOOK, "{results}"], READS | {"transfer": READS["look"]}
    return graph_example(builder.add_edge(START, "desk").compile(), turns, tools=reads)


def agents_called_in_nodes(url):
    from langchain.agents import create_agent
    from langgraph.graph import END, START, MessagesState, StateGraph
    from langgraph.types import Command

    forecaster = create_agent(langchain_model(url), [look])

    def forecast(state: MessagesState) -> Command[Literal["__end__"]]:
        return Command(update=forecaster.invoke(state), goto=END)

    graph = StateGraph(MessagesState).add_node(forecast).add_edge(START, "forecast").compile()
    return graph_example(graph, [LOOK, "{results}"], tools=READS)


def a_subgraph_with_its_own_state(url):
    from langgraph.graph import START, StateGraph

    class Inner(BaseModel):
        bar: str

    class Outer(TypedDict):
        foo: str

    def greet(state: Inner):
        return {"bar": f"hi {state.bar}"}

    subgraph = StateGraph(Inner).add_node(greet).add_edge(START, "greet").compile()

    def call(state: Outer):
        return {"foo": subgraph.invoke({"bar": state["foo"]})["bar"]}

    graph = StateGraph(Outer).add_node(call).add_edge(START, "call").compile()
    return graph_example(graph, [], {"foo": "Sam"})


def built_in_middleware(url):
    from langchain.agents import create_agent, middleware

    layers = [
        middleware.PIIMiddleware("email"),
        middleware.ModelCallLimitMiddleware(run_limit=9),
        middleware.ToolCallLimitMiddleware(run_limit=9),
        middleware.TodoListMiddleware(),
        middleware.ModelRetryMiddleware(),
        middleware.ContextEditingMiddleware(),
        middleware.SummarizationMiddleware(langchain_model(url), trigger=("messages", 50)),
    ]
    todo = ("write_todos", {"todos": [{"content": "Look.", "status": "pending"}]})
    graph = create_agent(langchain_model(url), [look], middleware=layers)
    reads = READS | {"write_todos": READS["look"]}
    return graph_example(graph, [[todo, *LOOK], "{results}"], tools=reads)


def the_older_prebuilt_agent(url):
    from langgraph.prebuilt import create_react_agent

    with pytest.warns(DeprecationWarning, match="create_react_agent"):
        graph = create_react_agent(langchain_model(url), [look], prompt="Be brief.")
    return graph_example(graph, [LOOK * 2, "{results}"], tools=READS)


def pydantic_example(agent, turns, **options):
    from backtrail.integrations.pydantic_ai import durable

    async def alone():
        return (await agent.run("Go.")).output

    return turns, "Go.", alone, durable(agent, "example", tools=READS, **options)


def native_output_and_dynamic_prompts(url):
    from pydantic_ai import Agent, NativeOutput

    agent = Agent(pydantic_model(url), tools=[look], output_type=NativeOutput(Weather))
    agent.instructions(lambda: "Be brief.")
    agent.system_prompt(dynamic=True)(lambda: "Be kind.")
    return pydantic_example(agent, [LOOK * 2, '{"city": "Oslo", "degrees": 3}'], stream=True)


def a_fallback_model_and_a_text_function(url):
    from pydantic_ai import Agent, TextOutput
    from pydantic_ai.models.fallback import FallbackModel

    def words(text: str) -> list[str]:
        return text.split()

    model = FallbackModel(pydantic_model(url), pydantic_model(url))
    agent = Agent(model, tools=[look], output_type=TextOutput(words))
    return pydantic_example(agent, [LOOK, "It is {results}"])


def an_mcp_toolset(url):
    from fastmcp import FastMCP
    from pydantic_ai import Agent
    from pydantic_ai.mcp import MCPToolset

    server = FastMCP("weather")
    server.tool(look)
    agent = Agent(pydantic_model(url), toolsets=[MCPToolset(server)])
    return pydantic_example(agent, [LOOK, "{results}"])


def sdk_example(agent, turns, **options):
    from agents import Runner

    from backtrail.integrations.openai_agents import durable

    async def alone():
        return (await Runner.run(agent, "Go.")).final_output

    return turns, "Go.", alone, durable(agent, tools=READS, **options)


def a_tool_that_returns_a_model(url):
    from agents import Agent, function_tool

    agent = Agent("a", model=sdk_model(url), tools=[function_tool(look)])
    return sdk_example(agent, [LOOK * 2, "{results}"], stream=True)


def stopping_at_a_tool(url):
    from agents import Agent, function_tool

    options = {"tool_use_behavior": "stop_on_first_tool", "output_type": Weather}
    agent = Agent("a", model=sdk_model(url), tools=[function_tool(look)], **options)
    return sdk_example(agent, [LOOK])


def a_handoff_with_input_and_guardrails(url):
    import agents
    from agents.extensions import handoff_filters

    class Reason(BaseModel):
        reason: str

    async def on_handoff(ctx, given: Reason):
        print(given.reason)

    judge = agents.Agent("judge", model=sdk_model(url))

    @agents.input_guardrail
    async def polite(ctx, agent, input):
        verdict = await agents.Runner.run(judge, [{"role": "assistant", "content": "?"}] * 2)
        return agents.GuardrailFunctionOutput(verdict.final_output, tripwire_triggered=False)

    second = agents.Agent("b", model=sdk_model(url), tools=[agents.function_tool(look)])
    to = agents.handoff(
        second,
        on_handoff=on_handoff,
        input_type=Reason,
        input_filter=handoff_filters.remove_all_tools,
    )
    first = agents.Agent("a", model=sdk_model(url), handoffs=[to], input_guardrails=[polite])
    return sdk_example(first, [[("transfer_to_b", {"reason": "rain"})], LOOK, "{results}"])


EXAMPLES = [
    orchestrator_and_workers,
    handoffs_between_agents,
    agents_called_in_nodes,
    a_subgraph_with_its_own_state,
    built_in_middleware,
    the_older_prebuilt_agent,
    native_output_and_dynamic_prompts,
    a_fallback_model_and_a_text_function,
    an_mcp_toolset,
    a_tool_that_returns_a_model,
    stopping_at_a_tool,
    a_handoff_with_input_and_guardrails,
]


@pytest.mark.parametrize("example", EXAMPLES)
async def test_it_answers_as_it_does_alone(engine, provider, example):
    provider.turns, given, alone, agent = example(provider.url)
    expected = await alone()
    expected = expected.model_dump() if isinstance(expected, BaseModel) else expected
    requests = len(provider.requests)
    run = await finish(engine, agent, await engine.run(agent, given))
    assert (run.output, len(provider.requests)) == (expected, 2 * requests), run.error
    assert not (await Debugger(engine).replay(run, agent)).divergences
    async for before, run in resumed_after_each_event(agent, given, provider.requests.clear):
        assert run.output == expected, run.error
        assert not [event for event in before if event.type == "intent"]
