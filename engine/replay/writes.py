"""What a run did to the outside world, so that a fork or a redrive does not do it again."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from backtrail.engine.agent import Agent
from backtrail.engine.replay.recording import Recording
from backtrail.engine.undo import took_effect
from backtrail.events import Action, Intent, LateResult, Observation, RecordedWrite
from backtrail.projections.state import RunState
from backtrail.tools.errors import ToolError
from backtrail.tools.http_watch import REFUSALS, SAFE_METHODS


class Writes(NamedTuple):
    standing: list[tuple[Action, RecordedWrite]]
    undone: list[Action]
    suspect: list[Action]
    """They failed, but only after a request of theirs had been accepted."""
    unproven: list[Action]
    """They failed, and nothing shows whether that was before or after they took effect."""
    in_doubt: list[Action]


class Forks:
    """The plain forks of each task: of its first run, of a redrive, or of one another."""

    # A fork's sub-agent is left out: its writes count as the call that started it.
    QUERY = "SELECT run_id, forked_from, redrive FROM stored.runs WHERE fork AND parent_id IS NULL"

    def __init__(self, rows: Sequence[tuple[str, str, bool]]) -> None:
        self._parents = {run_id: parent for run_id, parent, _ in rows}
        self._of_task: dict[str, list[str]] = defaultdict(list)
        for run_id, _, is_redrive in sorted(rows):
            if not is_redrive:
                self._of_task[self._first_run(run_id)].append(run_id)

    def beside(self, run_id: str) -> list[str]:
        return self._of_task[self._first_run(run_id)]

    def _first_run(self, run_id: str) -> str:
        while run_id in self._parents:
            run_id = self._parents[run_id]
        return run_id


def own_writes(fork: Recording, agent: Agent) -> Writes:
    """What someone allowed or approved in a fork, without what it took from a record."""
    run, found = fork.state, writes_of(fork.state, agent)
    begun = {event.call_id for event in fork.events if isinstance(event, Intent)}
    # Whoever resumes the fork makes these, without being asked again.
    due = [
        call.action
        for call in run.calls.values()
        if call.action.effect != "read" and (call.phase != "approval" or call.answer)
    ]
    failed = [action for action in (*found.suspect, *found.unproven) if action.call_id in begun]
    return found._replace(
        standing=[(action, write) for action, write in found.standing if action.call_id in begun],
        suspect=[*failed, *due],
        unproven=[],
        in_doubt=[action for action in found.in_doubt if action.call_id in begun],
    )


def writes_of(run: RunState, agent: Agent) -> Writes:
    calls = [(action, step.result(action.call_id)) for step in run.steps for action in step.actions]
    undos = [(undo, run.undo.result(undo.call_id)) for undo in run.undo.actions] if run.undo else []
    undone = {undo.undoes for undo, seen in undos if seen and took_effect(seen)}
    found = Writes([], [], [], [], [undo for undo, seen in undos if seen is None])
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
        elif not seen.error:  # a person answered for a failed write, which proves nothing
            found.unproven.append(action)
        elif seen.happened is None:
            if seen.error.kind == "in_doubt":
                found.in_doubt.append(action)
            elif seen.error.layer == "observation" or _was_accepted(seen):
                found.suspect.append(action)
            elif not (action.child or _was_declined(seen)):  # a sub-agent's writes are all held
                found.unproven.append(action)
    return found


def _is_read(action: Action, agent: Agent) -> bool:
    """An imported run does not say, so today's tool of that name does."""
    tool = agent.by_name.get(action.tool)
    return (action.effect or (tool.effect if tool else "read")) == "read"


def _successes(
    run: RunState, action: Action, seen: Observation | None
) -> Iterator[Observation | LateResult]:
    late = (result for result in run.late if result.call_id == action.call_id)
    return (each for each in (seen, *late) if each and took_effect(each))


def _statuses(seen: Observation) -> list[int | None]:
    """Of the attempt's requests that could change something."""
    return [sent.status for sent in seen.exchanges if sent.method not in SAFE_METHODS]


def _was_accepted(seen: Observation) -> bool:
    return any(status is not None and status < 400 for status in _statuses(seen))


def _was_declined(seen: Observation) -> bool:
    """By the server or, with no request on record, by the tool's own choice."""
    if statuses := _statuses(seen):
        return REFUSALS.issuperset(statuses)
    return seen.error is not None and seen.error.type == ToolError.__name__
