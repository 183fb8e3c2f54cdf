"""A case: a recorded run, the world that it shows, and what is known of its outcome. Pure."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from backtrail.engine.agents.agent import Agent, as_checks
from backtrail.engine.agents.checks import judge
from backtrail.engine.evals.answers import Answers
from backtrail.engine.evals.calls import Calls, Entry
from backtrail.engine.evals.user_turns import UserTurn, user_turns
from backtrail.engine.replay.recording import Recording
from backtrail.events import Action, Event, RunEnded, Stopping, Thought, Verdict
from backtrail.events.findings import standing
from backtrail.events.values import as_text
from backtrail.projections.findings.explaining import Explanation, explain
from backtrail.projections.findings.writes import Write, frozen
from backtrail.projections.run.state import RunState, child_id


class RecordedRun:
    """A recording with its calls, writes and user's turns. Cases of one task share it."""

    def __init__(self, run_id: str, recordings: Mapping[str, Recording], calls: Calls) -> None:
        self.recording, self._recordings = recordings[run_id], recordings
        self.state = self.recording.state
        self.entries: list[Entry] = calls.of(self.state, self.child_of)
        self.answers = Answers(self.entries)
        self.writes = calls.writes(self.entries)
        self.user_turns = user_turns(self.recording, self.entries)

    def child_of(self, run: RunState, action: Action) -> RunState | None:
        """Return the recorded run of the sub-agent that a call started."""
        child = self._recordings.get(child_id(run.id, action.call_id))
        return child.state if child else None

    def replies(self, start: int) -> list[Thought]:
        """Return the model's replies from this place among the events on, with sub-agents'."""
        return _replies(self.recording, start, self._recordings)


@dataclass(eq=False)
class Case:
    """One recorded run to try an agent on."""

    original: RecordedRun
    twins: Sequence[RecordedRun]
    """Other runs of its task."""
    agent: Agent
    calls: Calls
    mode: str | None
    from_start: bool = False

    @property
    def id(self) -> str:
        return self.original.state.id

    @cached_property
    def verdicts(self) -> list[Verdict]:
        """What today's checks say of the original. Raises `BrokenCheck`."""
        return check_run(self.agent, self.original.state)

    @cached_property
    def passed(self) -> bool | None:
        """Whether the original did its job by today's checks, or None if nothing says."""
        run = self.original.state
        verdicts = {each.name: each.passed for each in (*run.verdicts, *self.verdicts)}
        if not all(verdicts.values()) or "" in verdicts:
            return all(verdicts.values())
        if run.status == "failed" or (run.imported and run.status == "completed"):
            return run.status == "completed"
        if run.expected is not None:
            return self.wrong_write(self.original.writes) is None
        if run.status == "completed" or self.verdicts:
            return True
        opinion = standing(self.original.recording.events).get("judge")
        return opinion.passed if opinion else None

    @cached_property
    def shows_its_failure(self) -> bool:
        """Whether the original ended in an error or fails a check, as a repeat of it would."""
        run = self.original.state
        crashed = run.status == "failed" and (run.error is not None or not run.imported)
        return crashed or not all(verdict.passed for verdict in self.verdicts)

    def wrong_write(self, writes: Sequence[Write]) -> Explanation | None:
        """Compare writes with the expected calls, or else with those of a successful twin."""
        run = self.original.state
        # Without a task's id a twin is a guess, which must not overrule a check.
        trusted = self.twins if run.task or not self.shows_its_failure else ()
        twins = {t.state.id: t.writes for t in trusted if t.state.outcome == "completed"}
        expected = None
        if run.expected is not None:
            wanted = (each for each in run.expected if self.calls.is_write(each.name))
            expected = [Write(each.name, each.arguments) for each in wanted]
        found = explain(writes, expected, twins)
        return None if found and found.twin and found.difference.slight else found

    @cached_property
    def same_world(self) -> list[RecordedRun]:
        """The twins whose results and user's turns hold for this case too."""
        run = self.original.state
        return [twin for twin in self.twins if run.task or twin.state.metadata == run.metadata]

    @cached_property
    def start(self) -> int:
        """The place among the original's events from which the model takes over."""
        events = self.original.recording.events
        replies = [(at, each) for at, each in enumerate(events) if isinstance(each, Thought)]
        if not replies:
            return next(at for at, e in enumerate(events) if isinstance(e, RunEnded | Stopping))
        if self.from_start or not self.original.state.imported:
            return replies[0][0]
        places = [at for at, reply in replies if reply.step]
        step = self._step_at_fault()
        if step is None or not places:
            return replies[0][0]
        if step <= len(places):
            return places[step - 1]
        return next((at for at, _ in replies if at > places[-1]), places[-1])

    @cached_property
    def history(self) -> Sequence[Event]:
        """The events that each fork keeps."""
        return self.original.recording.events[: self.start]

    @cached_property
    def first_step(self) -> int:
        """The first step that is a fork's own."""
        return 1 + sum(isinstance(e, Thought) and e.step is not None for e in self.history)

    def turns_left(self, run: RunState) -> list[UserTurn]:
        """Return the user's turns of the original that a fork has not had yet."""
        return [
            turn
            for turn in self.original.user_turns
            if turn.position >= self.start and not (turn.is_last or turn.key in run.message_keys)
        ]

    def _step_at_fault(self) -> int | None:
        """Of a run that passed, it is the first write: where a change could do harm."""
        original, run = self.original, self.original.state
        is_conversation = len(original.user_turns) > 1
        after_last = len(run.steps) + 1
        if self.passed:
            writes = (int(write.call_id) for write in original.writes)
            return min(writes, default=after_last) if is_conversation else None
        steps = [each.step for each in standing(original.recording.events).values() if each.step]
        if wrong := self.wrong_write(original.writes):
            made = wrong.difference.made
            steps.append(int(made.call_id) if made else after_last)
        fault = original.recording.fault
        if fault and (fault.origin != "verdict" or is_conversation):
            steps.append(fault.step)
        return min(filter(None, steps), default=after_last if is_conversation else None)


def check_run(agent: Agent, run: RunState) -> list[Verdict]:
    """Run the agent's checks on an ended run. Raises `BrokenCheck`."""
    checks = as_checks(agent.team.get(run.handed_to or agent.name, agent).checks)
    typed = agent.typed(run) if checks else run
    return [judge(check, typed, 0) for check in checks]


def moves(run: RunState) -> list[tuple[int, Hashable, str]]:
    """Return what the model did at each turn: its step, a key to compare, and its text."""
    found: list[tuple[int, Hashable, str]] = []
    for step in (*run.steps, None):
        number = step.number if step else len(run.steps) + 1
        for said in step.before if step else run.said:
            if isinstance(said, Thought) and not said.error:
                text = said.text if said.answer is None else as_text(said.answer)
                found.append((number, text, f"say: {text}"))
        if step:
            key = tuple((action.tool, frozen(action.args)) for action in step.actions)
            calls = "\n".join(f"{action.tool} {as_text(action.args)}" for action in step.actions)
            found.append((number, key, calls))
    return found


def _replies(run: Recording, start: int, recordings: Mapping[str, Recording]) -> list[Thought]:
    found = []
    for event in run.events[start:]:
        if isinstance(event, Thought):
            found.append(event)
        elif isinstance(event, Action) and event.child:
            child = recordings.get(child_id(run.id, event.call_id))
            found += _replies(child, 0, recordings) if child else ()
    return found
