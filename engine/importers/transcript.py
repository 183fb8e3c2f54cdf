"""A recorded run in no particular format. Every reader makes one, and `events_of` stores it."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

from backtrail.engine.importers.fields import Fields
from backtrail.engine.importers.scores import Score
from backtrail.errors import InvalidInput
from backtrail.events import Error, ExpectedCall, Json, Usage

MAX_CALLS_IN_A_REPLY = 1000
ANSWERS_NO_CALL = "tool results that answer no call were left out"


@dataclass(slots=True)
class Result:
    """What a tool call returned."""

    output: Json
    failed: bool | None = None
    """The format's error flag. None where it has none, and the text must tell."""
    error_type: str = ""
    at: float | None = None
    seconds: float | None = None
    is_printed: bool = False
    """It is all that some code printed, so an error may follow other output."""


@dataclass(slots=True)
class Call:
    """A tool call, with its result once that is known."""

    id: str
    tool: str
    args: Json
    at: float | None = None
    result: Result | None = None


@dataclass(slots=True)
class Reply:
    """One reply of the model."""

    text: str = ""
    thinking: str = ""
    calls: list[Call] = field(default_factory=list)
    model: str = ""
    usage: Usage | None = None
    cost: float | None = None
    error: Error | None = None
    at: float | None = None
    seconds: float | None = None

    def add_usage(self, more: Usage | None) -> None:
        if more and self.usage:
            sums = {name: count + getattr(more, name) for name, count in self.usage}
            more = Usage(**sums)
        self.usage = more or self.usage


@dataclass(slots=True)
class Said:
    """A message from the user or the system."""

    role: Literal["user", "system"]
    text: str
    at: float | None = None


@dataclass(slots=True)
class Transcript:
    """A recorded run: its turns, its outcome, and what could not be understood."""

    id: str = ""
    digest: str = ""
    """A hash of the source, to tell a run that is imported again from another with the same id."""
    id_may_repeat: bool = False
    """The source's ids are not unique, so another run with this one is no cause to refuse it."""
    format: str = ""
    agent: str = ""
    version: str = ""
    tenant: str = ""
    task: str = ""
    expected: tuple[ExpectedCall, ...] | None = None
    turns: list[Said | Reply] = field(default_factory=list)
    input: str | None = None
    """The task, where that is not simply the first user message."""
    output: Json = None
    """The run's output, if the source states one. Else its last reply, if that is an answer."""
    error: Error | None = None
    passed: bool | None = None
    scores: list[Score] = field(default_factory=list)
    verdict: str = ""
    """What the scores say, where they decide `passed`."""
    is_only_scores: bool = False
    """The run itself is in another record, or already in the log."""
    is_exchange: bool = False
    """It is one logged request, which a later one may repeat and continue."""
    started_at: float | None = None
    ended_at: float | None = None
    fields: Fields = field(default_factory=dict)
    """Where the fields that the user names, such as the outcome's, are looked up."""
    metadata: Fields = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """What was not understood."""
    _calls_by_id: dict[str, list[Call]] = field(default_factory=lambda: defaultdict(list))
    _latest_calls: list[Call] = field(default_factory=list)

    def replies(self) -> list[Reply]:
        return [turn for turn in self.turns if isinstance(turn, Reply)]

    def calls(self) -> list[Call]:
        return [call for reply in self.replies() for call in reply.calls]

    def tool_failures(self) -> list[Json]:
        """Return the outputs of the calls that the source flags as failed."""
        return [call.result.output for call in self.calls() if call.result and call.result.failed]

    def is_empty(self) -> bool:
        return not (self.has_input() or self.replies() or self.error or self.output)

    def is_dated(self) -> bool:
        return bool(self.started_at or self.first_turn_at())

    def first_turn_at(self) -> float | None:
        return next((turn.at for turn in self.turns if turn.at), None)

    def has_asked(self, call_id: str) -> bool:
        return call_id in self._calls_by_id

    def has_input(self) -> bool:
        said = (turn.role for turn in self.turns if isinstance(turn, Said))
        return self.input is not None or "user" in said

    def ask(self, reply: Reply, call: Call) -> None:
        if len(reply.calls) >= MAX_CALLS_IN_A_REPLY:
            raise InvalidInput(f"a reply is over the limit of {MAX_CALLS_IN_A_REPLY} tool calls")
        reply.calls.append(call)
        self._latest_calls = reply.calls
        if call.id:
            self._calls_by_id[call.id].append(call)

    def answer(self, call_id: str, tool: str, result: Result) -> None:
        """A result answers the latest unanswered call with its id."""
        same_id = self._calls_by_id.get(call_id, [])
        while same_id and same_id[-1].result:
            same_id.pop()
        if call := same_id[-1] if same_id else self._next_in_line(call_id, tool):
            call.result = result
        else:
            self.notes.append(ANSWERS_NO_CALL)

    def set_cost(self, total: float | None) -> None:
        """Where only the whole run's cost is known, its last reply bears it."""
        if total is not None and (replies := self.replies()):
            for reply in replies:
                reply.cost = 0.0
            replies[-1].cost = total

    def set_totals(self, usage: Usage | None, cost: float | None) -> None:
        """Use the whole run's usage and cost where its replies lack their own."""
        replies = self.replies()
        if replies and not any(reply.usage for reply in replies):
            replies[-1].usage = usage
        if any(reply.cost is None for reply in replies):
            self.set_cost(cost)

    def _next_in_line(self, call_id: str, tool: str) -> Call | None:
        """Where either side has no id, results follow the last reply's calls in order."""
        for call in self._latest_calls:
            if call.result is None and not (call.id and call_id) and tool in ("", call.tool):
                return call
        return None
