"""What a run did to the outside world, so that a fork or a redrive does not do it again."""

from collections.abc import Iterator
from typing import NamedTuple

from backtrail.engine.agent import Agent
from backtrail.events import Action, LateResult, Observation, RecordedWrite
from backtrail.projections.state import RunState

_SAFE_METHODS = "GET", "HEAD", "OPTIONS"


class Writes(NamedTuple):
    standing: list[tuple[Action, RecordedWrite]]
    undone: list[Action]
    suspect: list[Action]
    """They failed, but only after a request of theirs had been accepted."""
    in_doubt: list[Action]


def writes_of(run: RunState, agent: Agent) -> Writes:
    calls = [(action, step.result(action.call_id)) for step in run.steps for action in step.actions]
    undos = [(undo, run.undo.result(undo.call_id)) for undo in run.undo.actions] if run.undo else []
    undone = {undo.undoes for undo, seen in undos if seen and (seen.happened or not seen.error)}
    found = Writes([], [], [], [undo for undo, seen in undos if seen is None])
    for action, seen in calls:
        if _is_read(action, agent):
            continue
        made = next(_successes(run, action, seen), None)
        if action.call_id in undone:
            found.undone.append(action)
        elif made:
            output = "It took effect." if made.error else made.output
            write = RecordedWrite(tool=action.tool, args=action.args, output=output)
            found.standing.append((action, write))
        elif seen is None:
            call = run.calls[action.call_id]
            if call.uncertain or call.phase in ("started", "in_doubt"):
                found.in_doubt.append(action)
        elif seen.happened is None and seen.error:
            if seen.error.kind == "in_doubt":
                found.in_doubt.append(action)
            elif seen.error.layer == "observation" or _was_accepted(seen):
                found.suspect.append(action)
    return found


def _is_read(action: Action, agent: Agent) -> bool:
    """An imported run does not say, so today's tool of that name does."""
    tool = agent.by_name.get(action.tool)
    return (action.effect or (tool.effect if tool else "read")) == "read"


def _successes(
    run: RunState, action: Action, seen: Observation | None
) -> Iterator[Observation | LateResult]:
    late = (result for result in run.late if result.call_id == action.call_id)
    return (each for each in (seen, *late) if each and (each.happened or not each.error))


def _was_accepted(seen: Observation) -> bool:
    return any(
        sent.method not in _SAFE_METHODS and sent.status is not None and sent.status < 400
        for sent in seen.exchanges
    )
