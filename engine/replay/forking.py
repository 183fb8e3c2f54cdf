"""Builds the first commit of a fork: its start, and the steps that it keeps. Pure."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from backtrail.engine.agents.agent import Agent
from backtrail.engine.core.reply_events import not_run, reply_events
from backtrail.engine.models.protocol import Program
from backtrail.engine.models.reply import Call, Reply
from backtrail.engine.replay.recording import Recording
from backtrail.engine.replay.time_travel import before
from backtrail.errors import InvalidInput
from backtrail.events import (
    Action,
    Claimed,
    Corrected,
    DataEdited,
    Decision,
    Event,
    Fork,
    Intent,
    LateResult,
    Message,
    Notice,
    Observation,
    Resumed,
    RunEnded,
    RunStarted,
    Suspended,
    Thought,
)
from backtrail.events.errors import make_error
from backtrail.events.values import storable
from backtrail.projections.run.evolve import fold
from backtrail.projections.run.state import RunState, Step

_NO_RESULT = make_error("flow", "unknown", "NoResult", "No result was recorded.")
_UNBILLED = {"usage": None, "cost": None, "seconds": None}


@dataclass(frozen=True)
class Edits:
    """Changes to the step that a fork starts at. A call is named by its id or by its tool."""

    thought: str | None = None
    args: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    results: Mapping[str, object] = field(default_factory=dict)
    whole_args: bool = False

    def __bool__(self) -> bool:
        return self.thought is not None or bool(self.args or self.results)


def opening(
    parent: Recording,
    agent: Agent,
    run_id: str,
    fork: Fork,
    edits: Edits,
    now: float,
    history: Sequence[Event] = (),
) -> list[Event]:
    """Return the events that a fork begins with. It keeps `history`, or all before its step."""
    history = history or before(parent, fork.step)
    if parent.start.imported and (agent.instructions or fork.instructions is not None):
        history = _without_system_prompt(history)
    start = RunStarted(
        at=now,
        agent=agent.name,
        input=parent.start.input,
        version=agent.version,
        definition=fold(parent.blank, history).definition,  # what the kept steps were shown
        continues=parent.start.continues,
        metadata=parent.start.metadata,
        tenant=parent.start.tenant,
        handed_to=parent.start.handed_to,
        task=parent.start.task,
        expected=parent.start.expected,
        data=parent.start.data,
        fork=fork,
    )
    events = [start, *_kept(history, parent.state, now)]
    while not edits and isinstance(events[-1], Thought):
        events.pop()  # an answer or a model's failure, which would end the fork at once
    if edits:
        seen = fold(RunState(run_id, earlier=parent.earlier), events)
        events += _edited(parent.state, fork.step, agent, seen, edits, now)
    return events


def _without_system_prompt(history: Sequence[Event]) -> list[Event]:
    """An import holds its instructions as the system messages before the first reply."""
    first = next((at for at, e in enumerate(history) if isinstance(e, Thought)), len(history))
    opening = (e for e in history[:first] if not (isinstance(e, Message) and e.role == "system"))
    return [*opening, *history[first:]]


def _kept(history: Iterable[Event], parent: RunState, now: float) -> Iterator[Event]:
    """Yield what the model saw, without the attempts, waits and costs behind it."""
    for event in history:
        match event:
            case Thought():
                yield event.model_copy(update={"at": now, **_UNBILLED})
            case Action():
                yield event.model_copy(update={"at": now})
                if event.call_id in parent.calls:  # it still waits, or an import lacks its result
                    yield not_run(event, _NO_RESULT, now).model_copy(update={"happened": None})
            case Observation(final=True):
                yield _copied(event, now)
            case Observation(data=dict() as data):  # from a tool that went on to wait
                yield DataEdited(at=now, data=data)
            case Message(call_id=None) | Corrected() | DataEdited() | Resumed():
                yield event.model_copy(update={"at": now})
            case RunStarted() | Claimed() | Suspended() | RunEnded() | Notice(topic="restored"):
                pass
            case Intent() | Observation() | LateResult() | Decision():
                pass
            case _:
                yield event.model_copy(update={"at": now})


def _copied(seen: Observation, now: float) -> Observation:
    unbilled = {"then": None, "fee": None, "spent": None, "seconds": None, "exchanges": ()}
    return seen.model_copy(update={"at": now, **unbilled})


def _edited(
    parent: RunState, number: int, agent: Agent, seen: RunState, edits: Edits, now: float
) -> list[Event]:
    """Return the edited step's events. Only a call with new arguments loses its result."""
    if number > len(parent.steps):
        raise InvalidInput(
            f"Step {number} of run {parent.id!r} has no calls, so there is nothing to edit. "
            "Fork at an earlier step, or change the instructions or the model."
        )
    step = parent.steps[number - 1]
    args = {_named(step, name).call_id: storable(value) for name, value in edits.args.items()}
    results = {_named(step, name).call_id: storable(value) for name, value in edits.results.items()}
    own_gates = isinstance(agent.model, Program)  # the tool's rule does not know of them
    calls = [
        Call(
            a.tool,
            _merged(a, args.get(a.call_id), edits.whole_args),
            a.provider_id,
            approve=own_gates and a.needs_approval,
        )
        for a in step.actions
    ]
    text = step.thought if edits.thought is None else edits.thought
    reply = Reply(text, calls, model=step.reply.model, provider=step.reply.provider)
    thought, *rest = reply_events(agent, seen, reply, now, now)
    if isinstance(thought, Thought) and thought.error:
        raise InvalidInput(f"Step {number} cannot be kept: {thought.error.message}")
    refusals = {event.call_id: event for event in rest if isinstance(event, Observation)}
    actions = [event for event in rest if isinstance(event, Action)]
    observations = []
    for action in actions:
        call_id, refusal = action.call_id, refusals.get(action.call_id)
        if call_id in results:
            about = {"call_id": call_id, "tool": action.tool, "output": results[call_id]}
            observations.append(Observation(at=now, source="person", **about))
        elif call_id in args and refusal and refusal.error:
            raise InvalidInput(f"The edit of call {call_id} is refused. {refusal.error.message}")
        elif call_id not in args and (kept := step.result(call_id) or refusal):
            observations.append(_copied(kept, now))
    given = {seen.call_id for seen in observations}  # not made here, so never undone from here
    actions = [
        a.model_copy(update={"undoable": False}) if a.call_id in given else a for a in actions
    ]
    return [thought, *actions, *observations]


def _merged(
    action: Action, changes: Mapping[str, object] | None, whole: bool
) -> Mapping[str, object] | str:
    if changes is not None and not isinstance(changes, Mapping):
        raise InvalidInput(f"The new arguments of {action.tool} must be a JSON object.")
    recorded: Mapping[str, object] | str = action.args
    if changes is None:
        return recorded
    return {**recorded, **changes} if isinstance(recorded, Mapping) and not whole else changes


def _named(step: Step, name: str) -> Action:
    """Return the call with this id or tool. An empty name stands for the step's only call."""
    found = [action for action in step.actions if name in ("", action.call_id, action.tool)]
    if len(found) != 1:
        calls = ", ".join(f"{action.call_id} ({action.tool})" for action in step.actions)
        wanted = f"one call named {name!r}" if name else "the name of a call"
        raise InvalidInput(f"Expected {wanted} in step {step.number}. Its calls are: {calls}.")
    return found[0]
