"""Faults that the simulator found, each cut down to its cause. A seed would drift with the code."""

import asyncio

import pytest

from backtrail import Agent, AskPerson, Call, Engine, Limits, Reply, ToolError, tool
from backtrail.engine.log.memory import MemoryLog
from backtrail.engine.runtime.backend import Backend
from backtrail.errors import InvalidInput
from backtrail.events import Action, Claimed, Intent, Journal, LateResult, Message, Thought
from backtrail.events.commit import encode_event
from simulation.scheduler import Scheduler


class SlowLog(MemoryLog):
    async def append(self, *commit):
        await asyncio.sleep(1)
        return await super().append(*commit)

    async def slip_in(self, *events):
        """Append to the run at once, and tell nobody."""
        end = (await self.read(Journal("r"))).end
        await super().append(Journal("r"), end, [encode_event(event) for event in events])


@pytest.fixture
def play():
    """Run `scenario(engine)` in virtual time, on a log that takes a second for each commit."""
    scheduler = Scheduler()
    process = scheduler.process("only")

    def play(scenario):
        engine = Engine(backend=Backend(SlowLog(), clock=process.time))

        async def main():
            async with engine:
                return await scenario(engine)

        task = process.create_task(main())
        scheduler.run(3600)
        return task.result()

    yield play
    scheduler.close()


def calling(*tools, **options):
    async def model(run):
        calls = [Call(each.name) for each in tools]
        return Reply(answer="Done.") if run.steps else Reply(calls=calls)

    return Agent("agent", model, tools=tools, **options)


def test_a_deadline_does_not_cut_short_the_commit_before_a_reservation(play):
    @tool(key=lambda args: "order 17")
    async def pay():
        raise AssertionError("too late")

    run = play(lambda engine: engine.run(calling(pay), "Go.", deadline=2.5))
    assert run.error.type == "Deadline"
    assert run.steps[0].observations[0].happened is False


def test_the_model_is_not_shown_a_result_that_a_conflict_can_drop(play):
    @tool(effect="read")
    async def forbidden():
        raise AssertionError("not permitted")

    async def scenario(engine):
        @tool(effect="read")
        async def look():
            await asyncio.sleep(0.5)
            await engine.log.slip_in(Message(at=0, text="Hello?"))

        async def permit(run, action):
            return action.tool == "look"

        agent = calling(forbidden, look, permit=permit)
        await engine.run(agent, "Go.", id="r")
        return [event.type for event in await engine.events("r")]

    types = play(scenario)
    assert types[-4:] == ["observation", "observation", "thought", "run.ended"]


def test_an_unanswered_question_still_says_that_the_write_was_made(play):
    @tool(on={"bad_output": AskPerson()})
    async def pay() -> int:
        return "paid"

    async def scenario(engine):
        agent = calling(pay, limits=Limits(wait=10))
        await engine.run(agent, "Go.", id="r")
        await asyncio.sleep(11)
        return await engine.run(agent, id="r")

    [seen] = play(scenario).steps[0].observations
    assert (seen.error.type, seen.happened) == ("NoAnswer", True)


@tool
async def shaky():
    raise ToolError("no reply", kind="network")


def test_a_late_result_does_not_restart_a_run_that_kills_workers(play):
    @tool
    async def notify():
        raise AssertionError("stopped")

    async def scenario(engine):
        agent = calling(shaky, notify, limits=Limits(crashes=2))
        await engine.run(agent, "Go.", id="r")
        lost = Claimed(at=0, worker="gone.1")
        await engine.log.slip_in(lost, lost, LateResult(at=0, call_id="c1-1", tool="shaky"))
        return await engine.run(agent, id="r")

    run = play(scenario)
    assert (run.status, run.error and run.error.type) == ("failed", "KillsWorkers")


def test_a_slow_resolution_does_not_settle_the_next_attempt(play):
    async def scenario(engine):
        agent, append = calling(shaky), engine.log.append
        await engine.run(agent, "Go.", id="r")

        async def held_up(*commit):
            engine.log.append = append
            await asyncio.sleep(60)
            return await append(*commit)

        engine.log.append = held_up
        slow = asyncio.create_task(engine.resolve("r", "c1-1", happened=False, by="first"))
        await asyncio.sleep(1)
        await engine.resolve("r", "c1-1", happened=False, by="second")
        await engine.run(agent, id="r")
        with pytest.raises(InvalidInput, match="tried again meanwhile"):
            await slow
        return await engine.run(agent, id="r")

    call = play(scenario).calls["c1-1"]
    assert (call.phase, call.attempt) == ("in_doubt", 2)


def test_a_stale_workers_unstored_read_does_not_settle_its_successors_write(play):
    async def scenario(engine):
        @tool(effect="read")
        async def look():
            await engine.log.slip_in(
                Claimed(at=0, worker="successor.1"),
                Thought(at=0, step=1),
                Action(at=0, call_id="c1-1", step=1, tool="pay", args={}, effect="write"),
                Intent(at=0, call_id="c1-1", tool="pay"),
            )
            return "in stock"

        await engine.run(calling(look), "Go.", id="r")
        return await engine.load("r")

    assert [wait.reason for wait in play(scenario).waiting] == ["in_doubt"]
