from datetime import UTC, datetime, timedelta

import pytest

from backtrail import Agent, Call, Reply, Retry, ToolError, sleep, tool
from backtrail.testing import Clock, ScriptedModel, memory_engine
from support.agents import reasons, results


async def test_one_script_serves_many_runs_and_a_conversation(memory):
    echo = tool(lambda text: text, name="echo", effect="read")
    model = ScriptedModel([Call("echo", {"text": "a"})], "First.", Reply(answer="Second."))
    agent = Agent("test", model, tools=[echo])

    runs = [await memory.run(agent, "go") for _ in range(2)]
    second = await memory.run(agent, "more", continues=runs[0])
    third = await memory.run(agent, "more", continues=second)

    assert [run.output for run in (*runs, second)] == ["First.", "First.", "Second."]
    assert "the script has 3 turns" in third.error.message
    assert results(model.seen[1]) == ["a"]


async def test_a_backoff_moves_the_clock_and_a_timer_waits_for_it():
    failures = [ToolError("busy", "rate_limit", retry_after=50)] * 2

    @tool(effect="read", on={"rate_limit": Retry()})
    def fetch():
        if failures:
            raise failures.pop()

    model = ScriptedModel(Call("fetch"), Call("sleep", {"seconds": 30}), "Done.")
    agent, clock = (
        Agent("test", model, tools=[fetch, sleep]),
        Clock(datetime(2027, 1, 4, tzinfo=UTC)),
    )
    async with memory_engine(clock) as engine:
        run = await engine.run(agent, "go")
        assert (reasons(run), clock() - run.started_at) == (["timer"], 100)

        clock.advance(timedelta(seconds=30))
        assert (await engine.run(agent, id=run.id)).output == "Done."


def test_a_clock_does_not_go_back():
    with pytest.raises(ValueError, match="forward"):
        Clock().advance(-1)
