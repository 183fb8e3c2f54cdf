"""A graph that is resumed has the state that it had, and its tools get what they would alone."""

import asyncio
from dataclasses import dataclass
from datetime import date
from typing import Annotated, TypedDict
from uuid import uuid4

import pytest
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ToolRetryMiddleware,
    wrap_tool_call,
)
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, RemoveMessage
from langchain_core.tools import Tool
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages
from langgraph.types import Command, RetryPolicy, Send, interrupt
from pydantic import BaseModel, field_validator

from backtrail import Debugger, Review
from backtrail.errors import BacktrailError, InvalidInput
from backtrail.integrations.langgraph import durable
from backtrail.integrations.langgraph.given import Given
from support.graphs import PAY, READ, State, agreed, done, line, pay, with_tools
from support.wrapped_agents import langchain_model

AT_ONCE = RetryPolicy(initial_interval=0, jitter=False)


@pytest.fixture(autouse=True)
def nothing_done():
    done.clear()


def ask(state):
    interrupt("Go on?")


@dataclass(frozen=True)
class Point:
    on: date
    said: list[BaseMessage]


class Update(BaseModel):
    first: int | None = None
    second: int | None = None


def test_a_nodes_result_comes_back_with_its_types():
    said = AIMessage("Hi.", tool_calls=[{"name": "pay", "args": {"$type": "x"}, "id": "1"}])
    value = [said.text, {1: (2, {3})}, Point(date.min, [said]), b"\xff"]
    value = Command(update={"a": value, "b": Update(first=1)}, goto=[Send("n", None)])
    loaded = Given({}).load(Given({}).dump(value))
    assert (loaded, loaded.update["b"].model_fields_set) == (value, {"first"})
    with pytest.raises(InvalidInput, match="cannot hold"):
        Given({}).dump(Debugger.__new__(Debugger))


async def test_what_a_node_changes_in_place_is_there_after_a_resume(engine):
    class Plan(MessagesState):
        steps: list[dict]

    def reply(state):
        state["messages"].append(AIMessage("One."))
        return state

    def tick(state):
        done.append("tick")
        state["steps"][0]["done"] = True

    def summary(state):
        return [message.text for message in state["messages"]], state["steps"]

    agent = durable(line(reply, tick, ask, state=Plan), "plan", answer=summary)
    run = await agreed(engine, agent, {"messages": ["Go."], "steps": [{"done": False}]})
    assert (run.output, done) == ([["Go.", "One."], [{"done": True}]], ["tick"])


@pytest.mark.sweep
async def test_what_a_tool_changes_in_its_state_is_there_after_a_resume(engine, provider):
    class Shopping(AgentState):
        cart: list[str]

    @tool
    def add(runtime: ToolRuntime) -> int:
        """Add one."""
        runtime.state["cart"].append("egg")
        return len(runtime.state["cart"])

    provider.turns = [[("add", {})], [("add", {})], "{results}"]
    graph = create_agent(langchain_model(provider.url), [add], state_schema=Shopping)
    agent = durable(graph, "cart", tools={"add": {"approve": True}})
    assert (await agreed(engine, agent, {"messages": ["Go."], "cart": []})).output == "1 | 2"


async def test_a_message_with_a_random_id_is_still_removed_after_a_resume(engine):
    class Chat(TypedDict):
        history: Annotated[list, add_messages]

    def say(state):
        return {"history": [("ai", "One."), {"role": "ai", "content": "Two."}]}

    def trim(state):
        return {"history": [RemoveMessage(id=each.id) for each in state["history"][:2]]}

    agent = durable(line(say, trim, ask, state=Chat), "chat")
    run = await agreed(engine, agent, {"history": ["Go."]})
    assert [message["content"] for message in run.output["history"]] == ["Two."], run.error


async def test_an_object_reaches_the_graph_as_it_was_given(engine):
    class Plain(TypedDict):
        messages: list

    def kinds(state):
        return {"messages": [type(each).__name__ for each in state["messages"]]}

    given = {"messages": ["a", {"role": "user", "content": "b"}, HumanMessage("c")]}
    run = await engine.run(durable(line(kinds, state=Plain), "plain"), given)
    assert run.output == {"messages": ["str", "dict", "HumanMessage"]}, run.error


async def test_an_edge_that_asks_a_model_asks_once(engine, provider):
    model = langchain_model(provider.url)

    def grade(state):
        return "ask" if model.invoke("Relevant?", {"callbacks": []}).text == "Yes." else END

    provider.turns = ["Yes."]
    graph = StateGraph(State).add_node(ask).add_conditional_edges(START, grade).compile()
    run = await agreed(engine, durable(graph, "graded"), {})
    assert (len(run.steps), provider.asked, run.usage.input_tokens) == (1, [0], 100), run.error


async def test_an_edge_that_draws_lots_goes_the_same_way_after_a_resume(engine):
    builder = StateGraph(State).add_node("ask", lambda lot: {"seen": [lot, interrupt(lot)]})
    builder.add_conditional_edges(START, lambda state: Send("ask", uuid4().hex))
    run = await agreed(engine, durable(builder.compile(), "lots"), {})
    assert run.output["seen"] == [run.steps[0].actions[0].args["question"], "yes"]


async def test_each_sort_of_tool_gets_its_arguments_as_it_does_alone(engine, provider):
    class Money(BaseModel):
        amount: int

        @field_validator("amount")
        @classmethod
        def in_cents(cls, amount):
            return amount * 100

    @wrap_tool_call
    async def bring_pay(request, handler):
        return await handler(request.override(tool=request.tool or pay))

    cents = tool("cents", args_schema=Money, description="Pay.")(lambda amount: amount)
    provider.turns = [[("cents", {"amount": 2}), ("up", {"__arg1": "a"}), *PAY], "{results}"]
    tools = [cents, Tool("up", lambda text: text.upper(), "Shout.")]
    graph = create_agent(langchain_model(provider.url), tools, middleware=[bring_pay])
    run = await agreed(engine, durable(graph, "sorts"), "Go.")
    assert (run.output, done) == ("200 | A | paid", [40]), run.error
    assert [action.effect for action in run.steps[0].actions] == ["write"] * 3


@pytest.mark.sweep
async def test_retry_middleware_makes_a_failed_read_again(engine, provider):
    answers = ["found", ValueError("flaky")]

    @tool
    def look() -> str:
        """Look."""
        if isinstance(answer := answers.pop(), Exception):
            raise answer
        return answer

    provider.turns, retry = [[("look", {})], "{results}"], ToolRetryMiddleware(initial_delay=0)
    graph = create_agent(langchain_model(provider.url), [look], middleware=[retry])
    run = await engine.run(durable(graph, "again", tools={"look": READ}), "Go.")
    assert run.output == "found"


@pytest.mark.sweep
async def test_only_the_calls_that_middleware_picks_wait_for_approval(engine, provider):
    rule = {"allowed_decisions": ["approve"], "when": lambda r: r.tool_call["args"]["amount"] > 9}
    provider.turns = [[("pay", {"amount": 1}), *PAY], "{results}"]
    gate = HumanInTheLoopMiddleware({"pay": rule})
    graph = create_agent(langchain_model(provider.url), [pay], middleware=[gate])
    run = await engine.run(durable(graph, "picky"), "Go.")
    assert ([wait.call_id for wait in run.waiting], done) == (["c1-2"], [1])


async def test_a_write_in_doubt_is_settled_with_what_its_tool_returns(engine, provider):
    @tool
    def charge() -> dict[str, int]:
        """Charge."""
        raise TimeoutError

    provider.turns = [[("charge", {})], "{results}"]
    agent = durable(with_tools(provider, charge), "charging")
    run = await engine.run(agent, "Go.")
    with pytest.raises(BacktrailError):
        await engine.resolve(run, "c1-1", happened=True, output="done")
    await engine.resolve(run, "c1-1", happened=True, output={"cents": 1})
    assert (await engine.run(agent, id=run.id)).output == '{"cents":1}'


async def test_writes_that_each_ask_first_are_all_made(engine, provider):
    @tool
    def confirmed(amount: int) -> str:
        """Ask, and pay."""
        done.append((amount, interrupt(amount)))
        return "paid"

    provider.turns = [[("confirmed", {"amount": n}) for n in (1, 2)], "{results}"]
    graph = create_agent(langchain_model(provider.url), [confirmed])
    run = await agreed(engine, durable(graph, "asking"), "Go.")
    assert (run.output, sorted(done)) == ("paid | paid", [(1, "yes"), (2, "yes")])
    assert (await Review(engine).report(all=True)).modes == []


@pytest.mark.parametrize(
    ("tools", "paid", "refusal"),
    [
        ({"by_hand": READ}, [40], ""),
        ({"pay": {"approve": True}}, [], "pay has `approve`"),
    ],
)
async def test_a_node_may_call_a_tool_but_not_past_its_rules(
    engine, provider, tools, paid, refusal
):
    def by_hand(state):
        pay.invoke({"amount": 40})

    builder = StateGraph(MessagesState).add_node(by_hand).add_edge(START, "by_hand")
    graph = builder.add_node("unused", with_tools(provider, pay)).compile()
    run = await engine.run(durable(graph, "by_hand", tools=tools), "Go.")
    assert (done, refusal in "".join(wait.detail for wait in run.waiting)) == (paid, True)
    assert run.ended == (not refusal)


@pytest.mark.sweep
async def test_a_nodes_timeout_retries_a_read_and_leaves_a_write_in_doubt(engine):
    async def slow(state):
        done.append("slow")
        await asyncio.sleep(60 if len(done) == 1 else 0)

    builder = StateGraph(State).add_node(slow, timeout=0.05, retry_policy=AT_ONCE).add_node(ask)
    graph = builder.add_edge(START, "slow").add_edge("slow", "ask").compile()
    run = await agreed(engine, durable(graph, "read", tools={"slow": READ}), {})
    assert (run.status, len(done)) == ("completed", 2)
    done.clear()
    run = await engine.run(durable(graph, "write"), {})
    assert (run.waiting[0].reason, len(done)) == ("in_doubt", 1)


async def test_a_replay_notices_another_prompt_or_model_in_create_agent(engine, provider):
    def build(prompt="Pay.", **settings):
        model = langchain_model(provider.url).model_copy(update=settings)
        return durable(create_agent(model, [pay], system_prompt=prompt), "payer")

    provider.turns, debugger = ["No."], Debugger(engine)
    run = await engine.run(build(), "Go.")
    assert (await debugger.replay(run, build())).summary == "same"
    assert (await debugger.replay(run, build("Always pay."))).divergence.aspect == "prompt"
    assert (await debugger.replay(run, build(temperature=0.5))).divergence.aspect == "model"
