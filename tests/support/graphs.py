"""Small LangGraph graphs, and ways to take their runs past each wait."""

import operator
from typing import Annotated, TypedDict

from langchain.tools import tool
from langchain_core.tools import ToolException
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from backtrail import Debugger
from support.agents import reasons
from support.wrapped_agents import langchain_model

PAY = [("pay", {"amount": 40})]
READ = {"effect": "read"}
done = []


@tool
def pay(amount: int) -> str:
    """Pay."""
    done.append(amount)
    if amount > 100:
        raise ToolException("Too much.")
    return "paid"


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


async def agreed(engine, agent, input):
    """Run to the end with a yes to everything. Each wait resumes the graph from the top."""
    run = await engine.run(agent, input)
    while not run.ended:
        wait = run.waiting[0]
        assert wait.reason in ("input", "approval"), wait.detail
        assert len(run.steps) < 20
        if wait.reason == "input":
            await engine.send(run, "yes", call_id=wait.call_id)
        else:
            await engine.approve(run, wait.call_id)
        run = await engine.run(agent, id=run.id)
    assert not (await Debugger(engine).replay(run, agent)).divergences
    return run
