import os
from datetime import date

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    ToolRetryMiddleware,
    after_model,
    before_agent,
    dynamic_prompt,
    wrap_tool_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

from backtrail import Debugger
from backtrail.errors import InvalidInput
from backtrail.integrations.langgraph import durable
from support.agents import of_type, reasons, results
from support.flows import finish, resumed_after_each_event
from support.graphs import PAY, READ, State, agreed, answered, done, line, pay, with_tools
from support.wrapped_agents import langchain_model


@pytest.fixture(autouse=True)
def nothing_done():
    done.clear()


class Resolution(BaseModel):
    refunded: int


def nothing(state):
    done.append(None)


async def test_a_structured_response_is_the_result(engine, provider):
    provider.turns = [PAY, [("Resolution", {"refunded": 40})]]
    graph = create_agent(
        langchain_model(provider.url), [pay], response_format=ToolStrategy(Resolution)
    )
    run = await engine.run(durable(graph, "typed", output=Resolution), "Go.")
    assert (run.result, done) == (Resolution(refunded=40), [40])


async def test_a_tool_exception_is_declined_and_retry_middleware_repeats_no_write(engine, provider):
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
    agent = durable(graph, "plain", tools={"fetch": READ, "each": READ})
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
    agent = durable(line(prepare, chat, state=MessagesState), "prepared", tools={"prepare": READ})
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
    @wrap_tool_call
    async def bypass(request, handler):
        return await pay.ainvoke(request.tool_call)

    inner = line(nothing)

    def nested(state):
        done.append(inner.invoke(state))

    provider.turns = [PAY]
    graph = create_agent(langchain_model(provider.url), [pay], middleware=[bypass])
    run = await engine.run(durable(graph, "bypass"), "Go.")
    assert ("tool pay is called outside a ToolNode" in run.error.message, done) == (True, [])
    with pytest.raises(InvalidInput, match="node nested calls a graph"):
        durable(line(nested), "nested")
    with pytest.raises(InvalidInput, match="compiled StateGraph"):
        durable(StateGraph(State), "builder")


async def test_a_node_that_may_write_never_runs_twice(provider):
    model = langchain_model(provider.url)

    def draft(state):
        return {"messages": [model.invoke(state["messages"])]}

    async def send(state):
        done.append(state["messages"][-1].content)

    def reset():
        done.clear()
        provider.requests.clear()

    provider.turns = ["Dear Sam."]
    agent = durable(line(draft, send, state=MessagesState), "mail")
    async for before, run in resumed_after_each_event(agent, "Write.", reset, {}):
        kinds = [event.type for event in before]
        assert (run.output, len(done) + kinds.count("intent")) == ("Dear Sam.", 1)
        assert provider.asked == ([] if "thought" in kinds else [0])
        assert run.steps[0].actions[0].args == {"messages": ["human: Write.", "ai: Dear Sam."]}


async def test_a_hook_of_middleware_is_a_call_only_if_it_may_write(engine, provider):
    @before_agent
    def look(state, runtime):
        print(len(state["messages"]))

    @after_model
    def audit(state, runtime):
        done.append("audit")

    provider.turns = ["Hello."]
    graph = create_agent(langchain_model(provider.url), middleware=[look, audit])
    run = await engine.run(durable(graph, "audited"), "Hi.")
    assert (run.output, [step.actions[0].tool for step in run.steps]) == (
        "Hello.",
        ["audit_after_model"],
    )


async def test_a_node_that_runs_the_tools_itself_is_one_write(engine, provider):
    model, by_name = langchain_model(provider.url).bind_tools([pay]), {"pay": pay}

    def ask(state):
        return {"messages": [model.invoke(state["messages"])]}

    def act(state):
        return {
            "messages": [by_name[c["name"]].invoke(c) for c in state["messages"][-1].tool_calls]
        }

    provider.turns = [PAY]
    run = await engine.run(durable(line(ask, act, state=MessagesState), "by_hand"), "Go.")
    assert (run.output, done, run.steps[0].actions[0].effect) == ("paid", [40], "write")


async def test_each_request_of_a_node_is_a_thought_and_none_is_made_again(engine, provider):
    model = langchain_model(provider.url)

    def twice(state):
        first = model.invoke(state["messages"])
        return {"messages": [model.invoke([*state["messages"], first])]}

    provider.turns = ["Draft.", "Final."]
    agent = durable(line(twice, state=MessagesState), "twice")
    async for before, run in resumed_after_each_event(agent, "Go.", provider.requests.clear):
        assert (run.output, run.usage.input_tokens) == ("Final.", 200)
        assert provider.asked == ([] if any(e.type == "thought" for e in before) else [0, 1])
    run = await engine.run(agent, "Go.")
    thoughts = await of_type(engine, run, "thought")
    assert [(each.text, each.cost) for each in thoughts] == [("Draft.", 35e-5), ("Final.", 35e-5)]
    assert not (await Debugger(engine).replay(run, agent)).divergences


@pytest.mark.sweep
async def test_the_requests_of_an_agent_in_a_tool_are_counted(engine, provider):
    inner = create_agent(langchain_model(provider.url))

    @tool
    def helper() -> str:
        """Ask the helper."""
        return inner.invoke({"messages": [("assistant", "?")]})["messages"][-1].text

    provider.turns = [[("helper", {})], "Fine."]
    agent = durable(with_tools(provider, helper), "outer", tools={"helper": {}})
    run = await engine.run(agent, "Go.")
    assert (run.output, run.usage.input_tokens, run.cost) == ("Fine.", 300, pytest.approx(105e-5))
    assert not (await Debugger(engine).replay(run, agent)).divergences
    async for _, run in resumed_after_each_event(agent, "Go.", provider.requests.clear, "Fine."):
        assert run.output == "Fine."


async def test_an_interrupt_that_would_repeat_an_inner_write_leaves_it_in_doubt(engine, provider):
    def first(state):
        done.append("inner")

    def second(state):
        interrupt("Go on?")

    inner = line(first, second)

    @tool
    def helper() -> str:
        """Run the inner graph."""
        return str(inner.invoke({}))

    provider.turns = [[("helper", {})]]
    run = await engine.run(
        durable(with_tools(provider, helper), "outer", tools={"helper": {}}), "Go."
    )
    assert (reasons(run), done) == (["in_doubt"], ["inner"])
    assert "after first, second had begun" in run.waiting[0].detail


@pytest.mark.sweep
async def test_graphs_that_sent_nodes_run_keep_their_own_results_across_interrupts(engine):
    def write(state):
        done.append(state["items"][0])

    def ask(state):
        return {"seen": [(state["items"][0], interrupt("Go on?"))]}

    inner = line(write, ask)

    def caller(item):
        return {"seen": inner.invoke({"items": [item]})["seen"]}

    builder = StateGraph(State).add_node(caller)
    builder.add_conditional_edges(START, lambda state: [Send("caller", n) for n in state["items"]])
    agent = durable(builder.compile(), "fanned")
    run = await agreed(engine, agent, {"items": [1, 2]})
    assert (run.output["seen"], sorted(done)) == ([[1, "yes"], [2, "yes"]], [1, 2]), run.error


async def test_sync_middleware_works(engine, provider):
    @dynamic_prompt
    def greeting(request):
        return f"Serve {request.runtime.context}."

    class Passing(AgentMiddleware):
        def wrap_model_call(self, request, handler):
            return handler(request)

    @wrap_tool_call
    def passing(request, handler):
        return handler(request)

    provider.turns = [PAY * 2, "{results}"]
    middleware = [greeting, Passing(), passing]
    graph = create_agent(langchain_model(provider.url), [pay], middleware=middleware)
    agent = durable(graph, "sync", deps=lambda run: "Sam", tools={"pay": {"approve": True}})
    run = await finish(engine, agent, await engine.run(agent, "Go."))
    assert (run.output, done, provider.asked) == ("paid | paid", [40, 40], [0, 1]), run.error
    assert provider.requests[0]["messages"][0]["content"] == "Serve Sam."


async def test_a_change_that_cannot_reach_a_node_fails_the_fork(engine, provider):
    model = langchain_model(provider.url)

    def chat(state):
        return {"messages": ["".join(chunk.text for chunk in model.stream(state["messages"]))]}

    provider.turns = ["Hello."]
    agent = durable(line(chat, state=MessagesState), "streaming")
    fork = await Debugger(engine).fork(
        await engine.run(agent, "Hi."), agent, at=1, instructions="No."
    )
    assert "cannot be given other instructions" in fork.error.message


@pytest.mark.sweep
async def test_a_tool_can_run_in_another_process(engine, provider):
    @tool
    def where() -> int:
        """Return the process."""
        return os.getpid()

    provider.turns = [[("where", {})], "{results}"]
    agent = durable(with_tools(provider, where), "far", tools={"where": {"process": True}})
    assert int((await engine.run(agent, "Go.")).output) != os.getpid()


@pytest.mark.sweep
async def test_a_fork_gives_the_tools_to_a_model_of_another_class(engine, provider, monkeypatch):
    class Theirs(ChatOpenAI):
        pass

    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    provider.turns = [[("Resolution", {"refunded": 40})]]
    graph = create_agent(Theirs(model="gpt-4o"), [pay], response_format=ToolStrategy(Resolution))
    agent = durable(graph, "typed")
    run = await engine.run(agent, "Go.")
    fork = await Debugger(engine).fork(run, agent, at=1, model="openai-chat:other")
    first, second = provider.requests
    assert (fork.output, second) == ({"refunded": 40}, first | {"model": "other"})
