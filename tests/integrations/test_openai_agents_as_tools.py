import pytest
from agents import Agent, function_tool

from backtrail import Debugger
from backtrail.errors import InvalidInput
from backtrail.integrations.openai_agents import durable
from support.agents import reasons, results
from support.flows import finish, resumed_after_each_event
from support.wrapped_agents import sdk_model

ASK = {"input": "Help."}


@pytest.fixture
def paid():
    return []


@pytest.fixture
def helper(provider, paid):
    """Makes an agent's tool, whose conversation begins at this turn of the provider's script."""

    @function_tool
    def pay(amount: int) -> str:
        paid.append(amount)
        if amount > 100:
            raise TimeoutError("the reply was lost")
        return "paid"

    def make(name, turn, needs_approval=False, **options):
        tool = function_tool(pay.__wrapped__, needs_approval=needs_approval)
        earlier = [{"role": "assistant", "content": "?"}] * turn
        agent = Agent(name, model=sdk_model(provider.url), tools=[tool])
        return agent.as_tool(name, "Helps.", input_builder=lambda _: earlier, **options)

    return make


def manager(provider, *tools, **options):
    return durable(Agent("a", model=sdk_model(provider.url), tools=list(tools)), **options)


@pytest.mark.sweep
async def test_parallel_agents_survive_a_kill_after_each_event(provider, helper, paid):
    provider.turns = [[("b", ASK), ("c", ASK)], "{results}"]
    provider.turns += [[("pay", {"amount": 1})], "b {results}", [("pay", {"amount": 2})], "c"]
    agent = manager(provider, helper("b", 2, needs_approval=True), helper("c", 4))

    def reset():
        paid.clear()
        provider.requests.clear()

    async for before, run in resumed_after_each_event(agent, "Go.", reset, "paid"):
        begun = sum(event.type == "intent" for event in before)
        recorded = sum(bool(event.type == "thought" and event.usage) for event in before)
        assert (run.output, run.usage.input_tokens) == ("c | b paid", 600), run.error
        assert (begun + len(paid), recorded + len(provider.asked)) == (2, 6)


async def test_its_calls_wait_for_people_and_its_outage_is_retried(engine, provider, helper, paid):
    provider.turns = [[("b", ASK)], "{results}", [("pay", {"amount": 500})], "b {results}"]
    agent = manager(provider, helper("b", 2, needs_approval=True))
    run = await engine.run(agent, "Go.")
    assert (reasons(run), paid) == (["approval"], [])
    await engine.approve(run, "c1-1")
    run = await engine.run(agent, id=run.id)
    assert reasons(run) == ["in_doubt"]
    provider.statuses = [503]
    run = await finish(engine, agent, run, "found")
    assert (run.output, paid, provider.asked) == ("b found", [500], [0, 2, 3, 3, 1])
    assert not (await Debugger(engine).replay(run, agent)).divergences


async def test_with_options_it_is_one_call(engine, provider, helper):
    provider.turns = [[("b", ASK)], "{results}", "Hello."]
    agent = manager(provider, helper("b", 2), tools={"b": {"effect": "read"}})
    run = await engine.run(agent, "Go.")
    assert (results(run), run.usage.input_tokens) == (["Hello."], 300), run.error
    assert (run.cost, agent.by_name["b"].timeout) == (pytest.approx(105e-5), 600)
    with pytest.raises(InvalidInput, match="agent b needs approval"):
        manager(provider, helper("b", 2, needs_approval=True, on_stream=print))
