"""What a run did to the outside world, so that a fork or a redrive does not do it again."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from backtrail.engine.agents.agent import Agent
from backtrail.engine.replay.recording import Recording
from backtrail.events import Action, Event, Intent, RecordedWrite
from backtrail.projections.findings.effects import Declared, declared_effect
from backtrail.projections.run.state import RunState


class Writes(NamedTuple):
    """A run's writes, sorted by what became of them."""

    standing: list[tuple[Action, RecordedWrite]]
    undone: list[Action]
    declined: list[Action]
    """They may have changed something first. In a fork, those that it may yet make count too."""
    in_doubt: list[Action]


class Forks:
    """Finds the plain forks of each task: of its first run, of a redrive, or of one another."""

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
    """Return the writes allowed or approved in a fork, without those it took from a record."""
    if fork.start.fork and fork.start.fork.eval:
        return Writes([], [], [], [])
    run, found = fork.state, writes_of(fork.state, agent)
    begun = {event.call_id for event in fork.events if isinstance(event, Intent)}
    # Whoever resumes the fork makes these, without being asked again.
    due = [
        call.action
        for call in run.calls.values()
        if call.action.effect != "read" and (call.phase != "approval" or call.answer)
    ]
    return found._replace(
        standing=[(action, write) for action, write in found.standing if action.call_id in begun],
        declined=[*(action for action in found.declined if action.call_id in begun), *due],
        in_doubt=[action for action in found.in_doubt if action.call_id in begun],
    )


def writes_of(run: RunState, agent: Agent) -> Writes:
    """Sort a run's writes by what became of them."""
    calls = [(action, step.result(action.call_id)) for step in run.steps for action in step.actions]
    undos = [(undo, run.undo.result(undo.call_id)) for undo in run.undo.actions] if run.undo else []
    undone = {undo.undoes for undo, seen in undos if seen and seen.write_outcome == "made"}
    found = Writes([], [], [], [undo for undo, seen in undos if seen is None])
    for action, seen in calls:
        if _is_read(action, agent):
            continue
        results = (seen, *(late for late in run.late if late.call_id == action.call_id))
        made = next((each for each in results if each and each.write_outcome == "made"), None)
        if action.call_id in undone:
            found.undone.append(action)
        elif made:
            output = "It took effect." if made.error else made.output
            data = seen.data if seen and made is seen else None  # a late result holds none
            write = RecordedWrite(tool=action.tool, args=action.args, output=output, data=data)
            found.standing.append((action, write))
        elif seen is None:
            call = run.calls[action.call_id]
            if call.uncertain or call.phase in ("started", "in_doubt"):
                found.in_doubt.append(action)
        elif seen.write_outcome == "in_doubt":
            found.in_doubt.append(action)
        elif seen.write_outcome == "declined" and not action.child:  # its own writes are all held
            found.declined.append(action)
    return found


def with_effects(recording: Recording, declared: Declared) -> Recording:
    """Return an imported run with each call's effect, if the user has said which tools write."""

    def filled(event: Event) -> Event:
        if not isinstance(event, Action) or event.effect:
            return event
        effect = declared_effect(declared, recording.start.agent, event.tool)
        return event.model_copy(update={"effect": effect})

    return replace(recording, events=[*map(filled, recording.events)])


def _is_read(action: Action, agent: Agent) -> bool:
    """Return whether a call is a read. Where that is not known, the current tool decides."""
    tool = agent.by_name.get(action.tool)
    return (action.effect or (tool.effect if tool else "read")) == "read"
