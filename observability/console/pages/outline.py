"""A run as a list of parts: its input, each step, and its end. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from backtrail.engine.replay.comparing import what_became_of
from backtrail.engine.replay.recording import Recording
from backtrail.events import (
    UNDO_STEP,
    Action,
    Compacted,
    Event,
    Intent,
    Message,
    Notice,
    Observation,
    Rejected,
    RunEnded,
    RunStarted,
    Stopping,
    Thought,
    Verdict,
)
from backtrail.events.findings import Finding
from backtrail.observability.console.names import called
from backtrail.projections.run.blame import failed_attempts, fault_of
from backtrail.projections.run.state import RunState, Step
from backtrail.projections.run.timeline import Entry, timeline

_SHOWN_OTHERWISE = {"made", "failed", "held", "in doubt", "no result"}
"""A row shows these as a plain write, as an error, or as open."""


@dataclass
class Part:
    """The events and timeline entries of a run's input, one step, or its end."""

    number: int
    """0 is the input, and the one after the last step is the end."""
    step: Step | None = None
    """For the end, the calls that took writes back."""
    events: list[Event] = field(default_factory=list)
    before: list[Entry] = field(default_factory=list)
    after: list[Entry] = field(default_factory=list)

    @cached_property
    def attempts(self) -> dict[str, list[Observation]]:
        by_call = defaultdict(list)
        for event in self.events:
            if type(event) is Observation:
                by_call[event.call_id].append(event)
        return by_call

    @property
    def thoughts(self) -> list[Thought]:
        return [event for event in self.events if type(event) is Thought]

    @cached_property
    def seconds(self) -> float | None:
        """The model's time and the tools', with waits between attempts."""
        timed = [e for e in self.events if type(e) is Thought or type(e) is Observation]
        return timed[-1].at - timed[0].at + (timed[0].seconds or 0) if timed else None

    @property
    def errors(self) -> int:
        """Failed attempts, of the model too."""
        of_model = sum(thought.error is not None for thought in self.thoughts)
        return of_model + len([*failed_attempts(self.events)])

    @property
    def is_rejected(self) -> bool:
        return any(type(event) is Rejected for event in self.events)

    @property
    def writes(self) -> list[Action]:
        actions = self.step.actions if self.step else ()
        return [action for action in actions if action.effect in ("write", "idempotent")]

    def unmade(self, run: RunState) -> list[str]:
        """What became of the writes that a row would otherwise pass off as made."""
        begun = {event.call_id for event in self.events if type(event) is Intent}
        found = {what_became_of(action, run, begun) for action in self.writes if not action.child}
        return sorted(found - _SHOWN_OTHERWISE - ({"not run"} if self.is_rejected else set()))


class Outline:
    """A run's events, grouped into the parts that its page lists."""

    def __init__(self, recording: Recording, findings: Sequence[Finding] = ()) -> None:
        self.run = run = recording.state
        self.outcome = run.outcome
        self.fault = fault_of(run, [*recording.events, *findings]) if findings else recording.fault
        self.parts = [Part(0), *(Part(step.number, step) for step in run.steps)]
        self.parts.append(end := Part(len(self.parts), run.undo))
        self.last = end.number
        self._entries = end.after
        # `timeline` is lazy, so each entry comes while its event is the one being placed.
        for entry in timeline(self._place(recording)):
            self._entries.append(entry)

    @cached_property
    def longest(self) -> float:
        return max(abs(part.seconds or 0) for part in self.parts[1 : self.last])

    @cached_property
    def tools(self) -> dict[str, str]:
        """The name to show for each tool that was called."""
        return {action.tool: called(action) for step in self.run.steps for action in step.actions}

    @property
    def causes(self) -> set[str]:
        """What any finding has said, even one that was replaced."""
        found = (event for part in self.parts for event in part.events if type(event) is Finding)
        return {finding.cause for finding in found}

    @property
    def fault_message(self) -> str:
        assert self.fault
        tool = self.fault.tool
        return self.fault.message.replace(tool, self.tools.get(tool, tool), 1)

    @property
    def focus(self) -> int:
        """The part to open first: the one that failed, one with an open call, or the end."""
        if self.fault:
            return max(self.fault.step, 1)
        calls = () if self.run.ended else self.run.calls.values()
        return next((call.action.step or self.last for call in calls), self.last)

    def _place(self, recording: Recording) -> Iterator[Event]:
        """Give each event to its part, and yield those that are shown as a line of text."""
        parts, end, current = self.parts, self.parts[-1], self.parts[0]
        of_call: dict[str, Part] = {}
        for event in recording.events:
            kind, leads = type(event), False
            if type(event) is Thought and event.step:
                part = current = parts[event.step]
            elif type(event) is Action:
                part = of_call[event.call_id] = (
                    end if event.step == UNDO_STEP else parts[event.step]
                )
            elif call_id := vars(event).get("call_id"):
                part = of_call.get(call_id, current)
            elif kind in (RunEnded, Verdict, Finding, Stopping):
                part, leads = end, kind is Stopping
            elif leads := kind in (Thought, Message, Notice, Compacted):
                part = parts[current.number + 1]
            else:
                part = current
            part.events.append(event)
            if leads or kind not in (Thought, Action, Intent, Observation, Finding):
                self._entries = part.before if leads or kind is RunStarted else part.after
                yield event
