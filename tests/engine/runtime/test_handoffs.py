from dataclasses import replace

import pytest

from backtrail import Agent, Call, Debugger, InvalidInput, Reply, Worker, handoff, tool
from backtrail.testing import ScriptedModel, memory_engine
from support.agents import reasons, results
from support.waiting import ended, waiting

TO_BILLING, TO_TRIAGE = Call("transfer_to_billing"), Call("transfer_to_triage")


@pytest.fixture
async def memory():
    async with memory_engine() as engine:
        yield engine


class Desk:
    """Two agents that follow one script, and note who took each turn."""

    def __init__(self, *turns):
        self.ledger, self.prompts, script = [], [], ScriptedModel(*turns)
        note = self.ledger.append

        def agent(name, *tools):
            async def model(run):
                self.prompts.append(made.prompt(run))
                return await script(run)

            made = Agent(name, model, instructions=name, tools=tools, deps=lambda run: name)
            return made

        refund = tool(lambda ctx: note(f"refund by {ctx.deps}"), name="refund", approve=True)
        hold = tool(lambda: note("hold"), name="hold", undo=lambda: note("release"))
        self.triage = agent("triage", hold, handoff(agent("billing", refund, handoff("triage"))))

    @property
    def speakers(self):
        return [prompt.instructions for prompt in self.prompts]


async def test_the_next_agent_sees_the_history_and_no_invented_message(memory):
    desk = Desk(TO_BILLING, TO_TRIAGE, TO_BILLING, "Done.", "You are welcome.")
    run = await memory.run(desk.triage, "Help.")
    later = await memory.run(desk.triage, "Thanks.", continues=run)

    assert desk.speakers == ["triage", "billing", "triage", "billing", "billing"]
    assert [m.role for m in desk.prompts[1].messages] == ["user", "assistant", "tool"]
    assert (run.agent, run.handed_to, later.result) == ("triage", "billing", "You are welcome.")
    for each in (run, later):
        result = await Debugger(memory).replay(each, desk.triage)
        assert (result.status, len(result.notes)) == ("same", 1)
    assert (await Debugger(memory).at(run, 2)).prompt.instructions == "billing"


async def test_workers_go_on_with_the_agent_that_has_the_run(engine):
    desk = Desk(TO_BILLING, Call("refund"), "Done.")
    async with Worker(engine, desk.triage):
        run = await waiting(engine, await engine.submit(desk.triage, "Help."))
    await engine.approve(run, "c2-1")
    async with Worker(engine, desk.triage):
        assert (await ended(engine, run)).status == "completed"
    assert desk.ledger == ["refund by billing"]


async def test_the_step_s_other_calls_end_first_and_are_undone_by_whoever_fails(memory):
    desk = Desk([TO_BILLING, Call("hold")], Call("hold"), Reply(gave_up=True))
    run = await memory.run(desk.triage, "Help.")
    assert (results(run)[-1], desk.ledger) == ("UnknownTool", ["hold", "release"])


async def test_a_rejected_handoff_hands_nothing_over(memory):
    billing = Agent("billing", lambda run: Reply(answer="billing"))
    triage = Agent(
        "triage", ScriptedModel(TO_BILLING, "triage"), tools=[handoff(billing, approve=True)]
    )
    run = await memory.run(triage, "Help.")
    assert reasons(run) == ["approval"]
    await memory.reject(run, "c1-1")
    assert (await memory.run(triage, id=run.id)).result == "triage"


async def test_a_fork_is_with_whoever_had_the_run_at_its_step(memory):
    desk = Desk(TO_BILLING, "Done.")
    run = await memory.run(desk.triage, "Help.")
    await Debugger(memory).fork(run, desk.triage, at=2)
    assert desk.speakers == ["triage", "billing", "billing"]


async def test_an_agent_that_a_deploy_removed_fails_the_run_by_name(memory):
    desk = Desk(TO_BILLING, Call("refund"))
    run = await memory.run(desk.triage, "Help.")
    run = await memory.run(replace(desk.triage, tools=[]), id=run.id)
    assert (run.error.type, desk.ledger) == ("AgentGone", [])


async def test_a_handoff_to_nobody_is_refused_before_a_run_starts(memory):
    with pytest.raises(InvalidInput, match="name biling, which must be different agents among a"):
        await memory.run(Agent("a", print, tools=[handoff("biling")]), "Help.")
