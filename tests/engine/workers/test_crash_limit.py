"""What a run does once it has lost too many workers."""

from backtrail import Agent, Limits, Reply, RunState, tool
from backtrail.engine.core.commands import Idle, Record
from backtrail.engine.core.decide import decide
from backtrail.events import Action, Claimed, Intent, RunStarted, Thought
from backtrail.projections.run.evolve import fold


@tool(reconcile=lambda: None)
def deadly() -> None:
    """Stands for a tool that kills its worker."""


AGENT = Agent("a", lambda run: Reply(), tools=[deadly], limits=Limits(crashes=2))


def after_two_deaths(*events):
    start = RunStarted(at=0, agent="a"), Claimed(at=0, worker="1"), Thought(at=0, step=1)
    deaths = Claimed(at=0, worker="2"), Claimed(at=0, worker="3")
    state = fold(RunState("run"), [*start, *events, *deaths])
    while (commands := decide(AGENT, state, 1)) and isinstance(commands[0], Record):
        state = fold(state, commands[0].events)
    return state, commands


def test_stopping_its_call_does_not_revive_it():
    state, _ = after_two_deaths(Action(at=0, call_id="c", step=1, tool="deadly", effect="read"))
    assert state.error.type == "KillsWorkers"


def test_a_write_in_doubt_goes_to_a_person_since_reconcile_may_be_the_killer():
    _, [command] = after_two_deaths(
        Action(at=0, call_id="c", step=1, tool="deadly", effect="write"),
        Intent(at=0, call_id="c", tool="deadly"),
    )
    assert isinstance(command, Idle)
    assert [wait.reason for wait in command.waits] == ["in_doubt"]
