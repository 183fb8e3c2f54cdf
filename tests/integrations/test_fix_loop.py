"""From a wrapped agent's failure to its proven fix, each message says what is known."""

from typing import TypedDict
from unittest import SkipTest

import pytest
from langgraph.graph import START, StateGraph
from pydantic_ai import Agent as PydanticAgent
from pydantic_ai.models.test import TestModel as CannedModel

from backtrail import Debugger, Review, check
from backtrail.cli.running import print_status
from backtrail.errors import BacktrailError
from backtrail.integrations import langgraph, openai_agents, pydantic_ai
from backtrail.projections.run.timeline import describe
from backtrail.testing import assert_fixed
from support.flows import fixture_of
from support.wrapped_agents import Shop, sdk_model, with_custom_graph, with_pydantic_ai

sent = []


class State(TypedDict, total=False):
    receipt: str
    text: str


def notify(state):
    sent.append("mail")
    raise TimeoutError("the reply was lost")


def finish(state):
    return {"text": state["receipt"]}


def graph_of(*nodes):
    graph = StateGraph(State).add_sequence(nodes).add_edge(START, nodes[0].__name__)
    return langgraph.durable(graph.compile(), "graph")


@check
def paid(run):
    return "no payment was tried"


async def test_a_node_in_doubt_is_settled_only_with_its_update(engine, capsys):
    sent.clear()
    agent = graph_of(notify, finish)
    print_status(run := await engine.run(agent, {}, id="n"))
    assert "resolve n c1-1 --happened --output UPDATE --attempt 1" in capsys.readouterr().out
    for output in None, "R-1":
        with pytest.raises(BacktrailError, match="needs its update as a JSON object"):
            await engine.resolve(run, "c1-1", happened=True, output=output)
    await engine.resolve(run, "c1-1", happened=True, output={"receipt": "R-1"})
    assert ((await engine.run(agent, id="n")).output["text"], sent) == ("R-1", ["mail"])


async def test_an_empty_update_settles_a_node_and_a_cancelled_run_needs_none(engine):
    agent = graph_of(notify)
    await engine.resolve(await engine.run(agent, {}, id="a"), "c1-1", happened=True, output={})
    await engine.cancel(await engine.run(agent, {}, id="b"))
    await engine.resolve("b", "c1-1", happened=True)
    assert [(await engine.run(agent, id=r)).status for r in "ab"] == ["completed", "cancelled"]


async def test_an_output_function_in_doubt_needs_its_result(engine):
    def send(text: str) -> str:
        return notify(text)

    agent = pydantic_ai.durable(PydanticAgent(CannedModel(), output_type=send), "sender")
    run = await engine.run(agent, "Go.")
    with pytest.raises(BacktrailError, match="needs its result"):
        await engine.resolve(run, "c1-1", happened=True)
    await engine.resolve(run, "c1-1", happened=True, output="sent")
    assert (await engine.run(agent, id=run.id)).output == "sent"


async def test_a_node_s_exception_and_its_mode_name_the_node(engine):
    run = await engine.run(graph_of(finish), {})
    assert describe(run.error) == "internal: KeyError: in the node finish: 'receipt'"
    [mode] = (await Review(engine).report(all=True)).modes
    assert mode.title == "KeyError: 'receipt' in the node finish"


def pydantic_agent(url, instructions="Pay.", model="a", **options):
    agent = PydanticAgent(CannedModel(model_name=model), instructions=instructions)
    return pydantic_ai.durable(agent, "payer", **options)


def sdk_agent(url, instructions="Pay.", model="a", **options):
    from agents import Agent

    named = sdk_model(url)
    named.model = model
    return openai_agents.durable(Agent("payer", instructions=instructions, model=named), **options)


@pytest.mark.parametrize("build", [pydantic_agent, sdk_agent])
async def test_a_replay_notices_other_instructions_and_models(engine, provider, build, tmp_path):
    provider.turns, url, debugger = ["No."], provider.url, Debugger(engine)
    run = await engine.run(build(url, checks=[paid]), "Go.")

    async def replayed(**changes):
        return await debugger.replay(run, build(url, checks=[paid], **changes))

    same = await replayed()
    assert (same.summary, "`backtrail eval`" in str(same)) == ("same", True)
    assert (await replayed(model="b")).divergence.aspect == "model"
    reworded = (await replayed(instructions="Always pay.")).divergence
    assert (reworded.aspect, "+Always pay." in reworded.diff) == ("prompt", True)
    fixture = await fixture_of(engine, run, tmp_path)
    with pytest.raises(SkipTest, match="backtrail eval"):
        assert_fixed(fixture, build(url, "Always pay.", checks=[paid]))

    computed = build(url, lambda ctx, agent=None: "Pay.")
    result = await debugger.replay(await engine.run(computed, "Go."), computed)
    assert (result.holds, result.setup_compared) == (True, False)


async def test_a_replay_of_a_graph_says_what_it_cannot_compare(engine, provider):
    provider.turns, agent = ["No."], with_custom_graph(provider.url, checks=[paid])
    result = await Debugger(engine).replay(await engine.run(agent, "Go."), agent)
    assert result.summary.endswith("instructions and models set in code were not compared")
    assert (result.finding, "Only an eval" in result.reason) == ("present", True)


async def test_an_eval_says_that_a_tool_s_error_came_from_the_record(engine, provider):
    agent = with_pydantic_ai(provider.url, deps=lambda run: shop)
    (shop := Shop()).faults["lookup"] = KeyError("cents")
    await engine.run(agent, "Refund me.")
    shop.faults.clear()
    [case] = (await Debugger(engine).evaluate(agent)).cases
    assert case.reason.startswith("The run fails: KeyError: 'cents'. The error of lookup was answ")
    assert "backtrail replay RUN --tool lookup" in case.reason
