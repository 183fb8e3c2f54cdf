"""The core by itself: given these events, when it decides, then it asks for these commands."""

import pytest

from backtrail import Agent, Limits, NotFound, Retry, ToolError, tool
from backtrail.engine.core.admission import admit
from backtrail.engine.core.commands import Attempt, CallModel, Idle, Reconcile, Record
from backtrail.engine.core.decide import decide
from backtrail.engine.core.outcome_events import observe
from backtrail.errors import InvalidInput
from backtrail.events import (
    Action,
    Approved,
    CancelRequested,
    Claimed,
    Error,
    Intent,
    LateResult,
    Notice,
    Observation,
    Paused,
    Rejected,
    Resolved,
    RunStarted,
    Then,
    Thought,
)
from backtrail.projections.run.evolve import fold
from backtrail.projections.run.state import RunState
from backtrail.tools.context import ToolContext
from backtrail.tools.invoke import raised

NOW = 100
TOOLS = [
    tool(lambda: 1, name="look", effect="read"),
    tool(lambda: 1, name="pay", undo=lambda: None),
    tool(lambda: 1, name="mail", atomic=True, on={"transient": Retry(2)}),
    tool(lambda: 1, name="put", effect="idempotent"),
    tool(lambda: 1, name="wire", reconcile=lambda: NotFound()),
    tool(lambda: 1, name="ship", approve=True),
]
AGENT = Agent("shop", print, tools=TOOLS, limits=Limits(seconds=1000))
FAILURE = Error(layer="tool", kind="timeout", message="no reply")


def given(*events):
    return fold(RunState("r"), [RunStarted(at=0, agent="shop"), Claimed(at=0, worker="w"), *events])


def asked(*names):
    """One step. Each call's id is its tool's name."""
    yield Thought(at=1, step=1)
    for each in (AGENT.by_name[name] for name in names):
        declared = {
            "effect": each.effect,
            "needs_approval": each.approve,
            "undoable": each.undoable,
        }
        yield Action(at=1, call_id=each.name, step=1, tool=each.name, args={}, **declared)


def began(name):
    return Intent(at=2, call_id=name, tool=name)


def ended(name, then=None, **fields):
    return Observation(at=3, call_id=name, tool=name, final=then is None, then=then, **fields)


def doubted(name):
    return [*asked(name), began(name), ended(name, Then(do="settle"), error=FAILURE)]


def in_words(command):
    match command:
        case CallModel():
            return "call the model"
        case Attempt() | Reconcile():
            return f"{type(command).__name__.lower()} {command.call.tool}"
        case Idle():
            return f"wait for {[wait.reason for wait in command.waits]}"
        case Record():
            return f"record {', '.join(map(event_in_words, command.events))}"


def event_in_words(event):
    if isinstance(event, Observation):
        why = f" ({event.error.type})" if event.error else ""
        return f"{event.call_id} {event.then.do if event.then else 'closed'}{why}"
    return f"{event.type} {getattr(event, 'status', None) or event.tool}"


CASES = {
    "a new run asks its model": ([], ["call the model"]),
    "an answer ends the run": ([Thought(at=1, answer="Hi.")], ["record run.ended completed"]),
    "reads start together, and writes one by one": (
        [*asked("pay", "look", "mail")],
        ["attempt pay", "attempt look"],
    ),
    "the model is asked once every call has its result": (
        [*asked("look"), ended("look")],
        ["call the model"],
    ),
    "no write starts behind one that failed": (
        [*asked("pay", "mail"), began("pay"), ended("pay", error=FAILURE, happened=False)],
        ["record mail closed (Skipped)"],
    ),
    "a gated call holds the writes behind it": (
        [*asked("ship", "mail")],
        ["wait for ['approval']"],
    ),
    "an approved call starts": ([*asked("ship"), Approved(at=2, call_id="ship")], ["attempt ship"]),
    "a rejected call is closed": (
        [*asked("ship"), Rejected(at=2, call_id="ship")],
        ["record ship closed (Rejected)"],
    ),
    "a write whose worker was lost is in doubt": (
        [*asked("pay"), began("pay")],
        ["record pay settle (WorkerLost)"],
    ),
    "unless it is idempotent": ([*asked("put"), began("put")], ["record put retry (WorkerLost)"]),
    "a doubt waits for a person": (doubted("pay"), ["wait for ['in_doubt']"]),
    "or for reconcile": (doubted("wire"), ["reconcile wire"]),
    "a cancelled run cannot end in doubt": (
        [*doubted("pay"), CancelRequested(at=4)],
        ["wait for ['in_doubt']"],
    ),
    "a write that did not happen is tried again": (
        [*doubted("pay"), Resolved(at=4, call_id="pay", happened=False)],
        ["record pay retry (DidNotHappen)"],
    ),
    "a late result settles a doubt": (
        [*doubted("pay"), LateResult(at=4, call_id="pay", tool="pay")],
        ["record pay closed"],
    ),
    "a backoff is waited for": (
        [*asked("look"), ended("look", Then(do="retry", at=NOW + 1), error=FAILURE)],
        ["wait for ['timer']"],
    ),
    "a pause starts nothing": ([*asked("look"), Paused(at=2)], ["wait for ['paused']"]),
    "a cancelled run undoes what it made": (
        [*asked("pay"), began("pay"), ended("pay"), CancelRequested(at=4)],
        ["record run.stopping cancelled, action undo_pay"],
    ),
    "a held run does not even reconcile": (
        [*doubted("wire"), Notice(at=4, topic="restored", text="")],
        ["wait for ['in_doubt']"],
    ),
}


@pytest.mark.parametrize(("events", "then"), CASES.values(), ids=CASES)
def test_what_comes_next(events, then):
    assert list(map(in_words, decide(AGENT, given(*events), NOW))) == then


def test_a_call_that_this_process_is_making_is_left_alone():
    commands = decide(AGENT, given(*asked("pay"), began("pay")), NOW, busy={"pay"})
    assert list(map(in_words, commands)) == ["wait for []"]


def test_the_deadline_closes_open_calls():
    commands = decide(AGENT, given(*asked("ship")), now=1000)
    assert list(map(in_words, commands)) == ["record ship closed (Stopped)"]


@pytest.mark.parametrize(
    ("name", "error", "then"),
    [
        ("look", TimeoutError(), "retry"),
        ("look", KeyError(), None),
        ("pay", ConnectionRefusedError(), "settle"),
        ("pay", ToolError("no"), None),
        ("mail", ConnectionRefusedError(), "retry"),
        ("mail", TimeoutError(), "settle"),
        ("put", TimeoutError(), "retry"),
        ("put", KeyError(), "settle"),
    ],
)
def test_what_follows_a_failed_attempt(name, error, then):
    state, outcome = given(*asked(name)), raised(AGENT.by_name[name], ToolContext(), error)
    [seen] = observe(AGENT, state, state.calls[name], outcome, NOW, "tool")
    assert (seen.then and seen.then.do, seen.final) == (then, then is None)


def test_a_decision_is_taken_once_and_stands():
    approval = Approved(at=2, call_id="ship")
    assert admit(given(*asked("ship")), approval) == [approval]
    assert admit(given(*asked("ship"), approval), approval) == []
    with pytest.raises(InvalidInput, match="was approved"):
        admit(given(*asked("ship"), approval), Rejected(at=3, call_id="ship"))
