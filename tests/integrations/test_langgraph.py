import operator
from dataclasses import dataclass
from datetime import date
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import ToolException
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

from backtrail import Debugger
from backtrail.errors import InvalidInput
from backtrail.integrations.langgraph import durable
from backtrail.integrations.langgraph.values import dump, load
from support.agents import reasons, results
from support.flows import finish
from support.wrapped_agents import langchain_model

PAY = [("pay", {"amount": 40})]
done = []


@pytest.fixture(autouse=True)
def nothing_done():
    done.clear()


@tool
def pay(amount: int) -> str:
    """Pay."""
    done.append(amount)
    if amount > 100:
        raise ToolException("Too much.")
    return "paid"


class Resolution(BaseModel):
    refunded: int


class State(TypedDict, total=False):
    items: list[int]
    seen: Annotated[list, operator.add]


def line(*nodes, state=State, **options):
    return (
        StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0].__name__).compile(**options)
    )


def with_tools(provider, *tools):
    model = langchain_model(provider.url).bind_tools(tools)
    builder = StateGraph(MessagesState).add_node("tools", ToolNode(tools).with_fallbacks([]))
    builder.add_node("chat", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_edge(START, "chat").add_edge("tools", "chat")
    return builder.add_conditional_edges("chat", tools_condition).compile()


async def answered(engine, agent, run, text):
    assert reasons(run) == ["input"], run.error or run.said
    return await engine.run(agent, id=(await engine.send(run, text)).id)


async def test_a_structured_response_is_the_result(engine, provider):
    provider.turns = [PAY, [("Resolution", {"refunded": 40})]]
    graph = create_agent(
        langchain_model(provider.url), [pay], response_format=ToolStrategy(Resolution)
    )
    run = await engine.run(durable(graph, "typed", output=Resolution), "Go.")
    assert (run.result, done) == (Resolution(refunded=40), [40])


async def test_a_tool_exception_is_declined_and_retry_middleware_repeats_no_write(engine, provider):
    from langchain.agents.middleware import wrap_tool_call

    @wrap_tool_call
    async def twice(request, handler):
        await handler(request)
        return await handler(request)

    provider.turns = [PAY, [("pay", {"amount": 400})], "{results}"]
    graph = create_agent(
        langchain_model(provider.url), [pay], middleware=[ToolRetryMiddleware(), twice]
    )
    run = await engine.run(durable(graph, "retrying"), "Go.")
    assert (run.output, done) == ("paid | Too much.", [40, 400])
    assert run.steps[1].observations[0].write_outcome == "declined"


async def test_an_interrupt_in_a_tool_does_not_repeat_the_write_beside_it(engine, provider):
    @tool
    def confirm(runtime: ToolRuntime) -> Command:
        """Ask twice."""
        said = f"{interrupt('First?')} {interrupt('Second?')}"
        return Command(update={"messages": [ToolMessage(said, tool_call_id=runtime.tool_call_id)]})

    provider.turns = [[*PAY, ("confirm", {})], "{results}"]
    agent = durable(with_tools(provider, pay, confirm), "asking")
    run = await engine.run(agent, "Go.")
    assert run.waiting[0].detail == "First?"
    run = await answered(engine, agent, await answered(engine, agent, run, "a"), "b")
    assert (run.output, done, provider.asked) == ("paid | a b", [40], [0, 1])


async def test_nodes_run_once_and_interrupts_are_waits(engine):
    def fetch(state):
        done.append("fetch")
        return Command(goto=[Send("each", item) for item in state["items"]])

    async def each(item):
        done.append(item)
        return {"seen": [date(2027, 1, item)]}

    def review(state):
        return {"seen": [interrupt({"days": [day.day for day in state["seen"]]})["ok"]]}

    def notify(state):
        done.append("notify")

    builder = StateGraph(State).add_node(fetch).add_sequence([each, review, notify])
    graph = builder.add_edge(START, "fetch").compile(interrupt_before=["notify"])
    agent = durable(graph, "plain", tools={"notify": {}})
    run = await engine.run(agent, {"items": [1, 2]})
    assert run.waiting[0].detail == '{"days":[1,2]}'
    run = await finish(engine, agent, await answered(engine, agent, run, '{"ok": true}'))
    assert run.output == {"items": [1, 2], "seen": ["2027-01-01", "2027-01-02", True]}
    assert (done, run.steps[-1].actions[0].effect) == (["fetch", 1, 2, "notify"], "write")
    assert not (await Debugger(engine).replay(run, agent)).divergences


async def test_a_node_is_stored_before_the_next_one_asks_a_model(engine, provider):
    model = langchain_model(provider.url)

    def prepare(state):
        done.append("prepare")

    async def chat(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    provider.turns, provider.statuses = ["Hello."], [503]
    agent = durable(line(prepare, chat, state=MessagesState), "prepared")
    run = await engine.run(agent, "Hi.")
    assert (run.output, done) == ("Hello.", ["prepare"])
    assert not (await Debugger(engine).replay(run, agent)).divergences


async def test_a_subgraphs_tools_are_recorded(engine, provider):
    provider.turns = [PAY, "{results}"]
    builder = StateGraph(MessagesState).add_node("inner", with_tools(provider, pay))
    agent = durable(
        builder.add_edge(START, "inner").compile(), "outer", tools={"pay": {"approve": True}}
    )
    run = await finish(engine, agent, await engine.run(agent, {"messages": [("user", "Go.")]}))
    assert (run.output, results(run), provider.asked) == ("paid", ["paid"], [0, 1])


async def test_what_would_go_unrecorded_is_refused_by_name(engine, provider):
    def direct(state):
        pay.invoke({"amount": 1})

    inner = line(direct)

    def nested(state):
        return inner.invoke(state)

    run = await engine.run(durable(inner, "direct"), {})
    assert ("tool pay is called outside a ToolNode" in run.error.message, done) == (True, [])
    with pytest.raises(InvalidInput, match="node nested calls a graph"):
        durable(line(nested), "nested")
    with pytest.raises(InvalidInput, match="compiled StateGraph"):
        durable(StateGraph(State), "builder")


@dataclass
class Point:
    on: date


def test_a_nodes_result_comes_back_with_its_types():
    call = {"name": "pay", "args": {"$type": "x"}, "id": "1"}
    value = [AIMessage("Hi.", tool_calls=[call]), {1: (2, {3})}, Point(date.min), b"\xff"]
    value = Command(update={"a": value, "b": Resolution(refunded=1)}, goto=[Send("n", None)])
    assert load(dump(value, [])) == value
    with pytest.raises(InvalidInput, match="cannot hold"):
        dump(Debugger.__new__(Debugger), [])
