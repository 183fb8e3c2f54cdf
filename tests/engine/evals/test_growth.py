"""A late call of a long fork costs what an early one does."""

from backtrail import Agent, Call, Limits, Reply, tool
from backtrail.engine.evals.calls import Calls

STEPS = 60


async def test_a_fork_lists_each_of_its_calls_only_a_few_times(memory, debugger, monkeypatch):
    balance = []

    @tool
    async def deposit(amount: int) -> None:
        balance.append(amount)

    @tool(effect="read")
    async def total() -> int:
        return sum(balance)

    async def rules(run):
        if (done := len(run.steps)) == STEPS:
            return Reply(answer=[step.observations[0].output for step in run.steps[1::2]])
        return Reply(calls=[Call("total") if done % 2 else Call("deposit", {"amount": 1})])

    limits = Limits(steps=2 * STEPS, repeats=None)
    agent = Agent("bank", rules, tools=[deposit, total], limits=limits)
    await memory.run(agent, "Save.", id="r")
    listed, key = [], Calls._key
    monkeypatch.setattr(Calls, "_key", lambda *args: listed.append(1) or key(*args))

    result = await debugger.evaluate(agent)

    assert result.still_passing == ["r"]
    [case] = await debugger.evals.cases(result.id)
    assert (await memory.load(case.fork)).output == list(range(1, STEPS // 2 + 1))
    assert len(listed) < 5 * STEPS
