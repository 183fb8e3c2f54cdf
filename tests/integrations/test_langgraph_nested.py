"""Graphs and tasks that a node, a tool or an entrypoint runs are recorded step by step."""

import asyncio
from functools import partial

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolRetryMiddleware
from langchain.tools import tool
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy, interrupt

from backtrail.errors import InvalidInput
from backtrail.integrations.langgraph import durable
from support.flows import resumed_after_each_event
from support.graphs import PAY, State, agreed, done, line, pay, with_tools
from support.wrapped_agents import langchain_model

HELP = [("helper", {})]
LATER = {"messages": [("ai", "a"), ("ai", "b"), ("user", "Pay.")]}
"""With this history an inner agent begins at the script's third turn."""


@pytest.fixture(autouse=True)
def nothing_done():
    done.clear()


def write(state):
    done.append(state["items"][0])


def write_again(state):
    write(state)


def ask(state):
    return {"seen": [interrupt("Go on?")]}


def broken(state):
    raise ConnectionError("down")


writer, asker, slower = line(write), line(write, ask), line(write, write_again)
ONE, TWO = {"items": [1]}, {"items": [2]}


def helper_for(graph, given):
    @tool
    def helper() -> str:
        """Ask the helper."""
        return str(list(graph.invoke(given).values())[-1][-1])

    return helper


@pytest.mark.sweep
async def test_an_agent_in_a_tool_has_its_own_approvals_calls_and_cost(engine, provider):
    model = langchain_model(provider.url)
    inner = create_agent(model, [pay], middleware=[HumanInTheLoopMiddleware({"pay": True})])

    @tool
    async def helper() -> str:
        """Ask the helper."""
        return (await inner.ainvoke(LATER))["messages"][-1].text

    def reset():
        done.clear()
        provider.requests.clear()

    provider.turns = [HELP, "{results}", PAY, "Inner: {results}"]
    gate = HumanInTheLoopMiddleware({"helper": True})
    agent = durable(create_agent(model, [helper], middleware=[gate]), "outer")
    async for before, run in resumed_after_each_event(agent, "Go.", reset, "paid"):
        paid = len(done) + sum(event.type == "intent" for event in before)
        assert (run.output, paid, run.usage.input_tokens) == ("Inner: paid", 1, 400), run.error
        assert [step.actions[0].needs_approval for step in run.steps] == [True, True]
    run = await engine.reject(await engine.run(agent, "Go."), "c1-1", reason="Not now")
    assert "Not now" in (await engine.run(agent, id=run.id)).output


def then_asks(state):
    writer.invoke(ONE, {"configurable": {"thread_id": "of no use"}})
    return {"seen": [HumanMessage(interrupt("Go on?")).text]}


async def gathers(state):
    both = await asyncio.gather(asker.ainvoke(ONE), slower.ainvoke(TWO))
    return {"seen": both[0]["seen"]}


def streams(state, graph):
    said = interrupt("Go on?")
    updates = list(graph.stream({"items": [1]}, stream_mode="updates"))
    graph.batch([{"items": [2]}])
    return {"seen": [said] if updates == [{"write": None}] else []}


class Team:
    def __init__(self):
        self.members = {"asker": asker}

    def __call__(self, state):
        return {"seen": self.members["asker"].invoke(ONE)["seen"]}


@pytest.mark.parametrize(
    ("node", "writes"),
    [
        (then_asks, [1]),
        (gathers, [1, 2, 2]),
        (partial(streams, graph=writer), [1, 2]),
        (Team(), [1]),
    ],
)
async def test_an_interrupt_repeats_no_write_of_a_graph_that_a_node_runs(engine, node, writes):
    graph = StateGraph(State).add_node("caller", node).add_edge(START, "caller").compile()
    run = await agreed(engine, durable(graph, "outer"), {})
    assert (run.output, sorted(done)) == ({"seen": ["yes"]}, writes), run.error
    assert "caller" not in [action.tool for step in run.steps for action in step.actions]


async def test_a_retry_does_not_begin_a_graph_again_that_has_written(engine, provider):
    inner, policy = line(write, broken), RetryPolicy(initial_interval=0, jitter=False)
    builder = StateGraph(State).add_node("inner", inner, retry_policy=policy)
    options = {"tools": {"broken": {"effect": "read"}}}
    run = await engine.run(durable(builder.set_entry_point("inner").compile(), "a", **options), ONE)
    assert (run.error.type, done) == ("ConnectionError", [1])

    provider.turns, retry = [HELP, "{results}"], ToolRetryMiddleware(initial_delay=0)
    graph = create_agent(
        langchain_model(provider.url), [helper_for(inner, TWO)], middleware=[retry]
    )
    run = await engine.run(durable(graph, "b", **options), "Go.")
    assert ("down" in run.output, done) == (True, [1, 2])


@pytest.mark.sweep
async def test_two_graphs_in_one_tool_node_cannot_interrupt(engine, provider):
    provider.turns, helper = [HELP * 2, "{results}"], helper_for(asker, ONE)
    run = await engine.run(durable(with_tools(provider, helper), "one_task"), "Go.")
    assert "ran another graph too" in run.error.message
    done.clear()
    agent = durable(create_agent(langchain_model(provider.url), [helper]), "a_task_each")
    assert ((await agreed(engine, agent, "Go.")).output, done) == ("yes | yes", [1, 1])


@pytest.mark.sweep
async def test_a_graph_that_remembers_between_calls_still_does(engine):
    remembering = line(ask, checkpointer=True)

    def caller(state):
        return {"items": [len(remembering.invoke({})["seen"])]}

    builder = StateGraph(State).add_node(caller).add_edge(START, "caller")
    builder.add_conditional_edges("caller", lambda s: "caller" if s["items"] == [1] else "__end__")
    assert (await agreed(engine, durable(builder.compile(), "outer"), {})).output["items"] == [2]


async def test_a_graph_with_a_thread_of_its_own_runs_only_as_one_write(engine):
    keeper = line(write, checkpointer=InMemorySaver())

    def caller(state):
        keeper.invoke(ONE, {"configurable": {"thread_id": "7"}})

    run = await engine.run(durable(line(caller), "outer"), {})
    assert ('tools={"caller": {}}' in run.error.message, done) == (True, [])
    run = await engine.run(durable(line(caller), "outer", tools={"caller": {}}), {})
    assert keeper.get_state({"configurable": {"thread_id": "7"}}).values["items"] == done == [1]


async def test_the_tasks_of_an_entrypoint_are_recorded(engine, provider):
    model = langchain_model(provider.url)

    @task
    def draft(topic):
        return model.invoke(topic).text

    @task
    async def send(text, to):
        done.append(to)
        return f"{text} to {to}"

    @task
    async def send_all(text):
        return await asyncio.gather(send(text, "Ann"), send(text, to="Bo"))

    @entrypoint()
    def mail(topic):
        sent = send_all(draft(topic).result()).result()
        return entrypoint.final(value=[*sent, interrupt("Seen?")], save=None)

    provider.turns = ["Hi"]
    run = await agreed(engine, durable(mail, "mail"), "Greet.")
    assert (run.output, sorted(done)) == (["Hi to Ann", "Hi to Bo", "yes"], ["Ann", "Bo"])
    assert (provider.asked, run.steps[0].actions[0].args["text"]) == ([0], "Hi")

    @entrypoint()
    def careless(topic):
        done.append(draft(topic).result())

    with pytest.raises(InvalidInput, match="careless calls a graph or a task"):
        durable(careless, "careless")
