"""Events that the runner records for a run."""

from operator import not_
from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from backtrail.events.base import Effect, Error, Event, Json, Record, Usage
from backtrail.events.lineage import Fork, Parent
from backtrail.events.writes import WriteOutcome

WaitReason: TypeAlias = Literal["approval", "in_doubt", "input", "timer", "paused"]
Ending: TypeAlias = Literal["completed", "failed", "cancelled", "unknown"]
"""Only an imported run with no stated outcome ends as `unknown`."""
Source: TypeAlias = Literal[
    "tool",
    "engine",
    "cache",
    "fallback",
    "last_good",
    "key",
    "record",
    "reconcile",
    "late",
    "person",
    "stand_in",
    "acknowledgement",
]
"""Who gave an Observation its result. `engine`: the tool was not called, or never answered."""
DEGRADED_SOURCES: frozenset[Source] = frozenset({"fallback", "last_good"})
ADDED = "+"
"""After a field's name in a change of working data: the value is only what joins the field's list,
text or object."""
UNDO_STEP = 0
"""The `step` of an Action that takes a write back, which no model asked for."""
NeededOutput: TypeAlias = Literal["value", "object"]
"""What code needs as a call's result to go on: any JSON value, or an object."""
_IF_SET = Field(exclude_if=not_)


class Wait(Record):
    """One thing that a run waits for."""

    reason: WaitReason
    call_id: str | None = None
    until: float | None = None
    detail: str = ""
    attempt: int | None = None
    """The attempt that is in doubt."""
    needs_output: Annotated[NeededOutput | None, _IF_SET] = None
    """To say that this write happened, a person must give its result too."""


class Then(Record):
    """What the rules chose to do after an attempt."""

    do: Literal[
        "retry",
        "wait",
        "refresh",
        "fallback",
        "tell",
        "pause",
        "fail",
        "settle",
        "ask",
        "sleep",
        "queue",
        "approve",
        "continue",
    ]
    """`wait` is a retry after a durable timer. `settle`: the write is in doubt. `queue`: another
    call holds the business key, or a sub-agent's run waits. `approve`: a person must approve the
    next attempt. `continue`: a reply without calls is no answer, and another turn follows."""
    at: float | None = None
    """When to retry or wake, or when a question expires, or `reconcile` is asked again."""
    tool: str = ""
    """The tool to fall back to."""
    detail: str = ""
    """The question, or what the call waits for."""
    waits: tuple[Wait, ...] = ()
    """What a sub-agent's run waits for."""


class ExpectedCall(Record):
    """A call that a right run of a task makes."""

    name: str
    arguments: dict[str, Json] | None = None
    """None accepts any."""


class RunStarted(Event):
    """The first event of a run."""

    type: Literal["run.started"] = "run.started"
    agent: str
    input: Json = None
    version: str = ""
    definition: str = ""
    """The hash of the agent's instructions and tool schemas; see `AgentDefined`."""
    continues: str | None = None
    """The run whose history comes before this one's."""
    deadline: float | None = None
    data: dict[str, Json] | None = None
    fork: Fork | None = None
    parent: Parent | None = None
    traceparent: str = ""
    imported: bool = False
    metadata: dict[str, Json] | None = None
    tenant: Annotated[str | None, _IF_SET] = None
    task: Annotated[str | None, _IF_SET] = None
    """Runs with the same one tried to do the same thing."""
    expected: tuple[ExpectedCall, ...] | None = Field(default=None, exclude_if=lambda v: v is None)
    handed_to: Annotated[str | None, _IF_SET] = None
    """The agent that the conversation had been handed to before this run."""
    not_before: Annotated[float | None, _IF_SET] = None


class Claimed(Event):
    """From here on only this worker acts for the run, with this version of the agent."""

    type: Literal["run.claimed"] = "run.claimed"
    worker: str
    version: str = ""
    definition: str = ""


class Thought(Event):
    """One reply of the model. Its Actions follow in the same commit."""

    type: Literal["thought"] = "thought"
    step: int | None = None
    """None for a reply without calls, which is an answer and no step."""
    text: str = ""
    answer: Json = None
    error: Error | None = None
    """Set when the model failed, or its reply was refused. It is then no answer."""
    then: Then | None = None
    """What follows an error, or a reply that is no answer. After an error, none fails the run."""
    goal: str = ""
    facts: tuple[str, ...] = ()
    next_intent: str = ""
    heard: int | None = None
    """How many of the unread messages its prompt held. None means all."""
    model: str = ""
    usage: Usage | None = None
    cost: float | None = None
    """US dollars. None is unknown, which differs from free."""
    seconds: float | None = None
    provider: Json = None
    """Opaque fields that go back to the same provider only."""
    wording: Annotated[str, _IF_SET] = ""
    """How the provider put the prompt to the model: `native`, `fixed_tools` or `json`."""


class Action(Event):
    """A call that the model asked for."""

    type: Literal["action"] = "action"
    call_id: str
    step: int
    tool: str
    args: Json = None
    """As the model gave them: an object, unless the call is refused as malformed."""
    defaults: Annotated[dict[str, Json] | None, _IF_SET] = None
    """The arguments that the tool's defaults added to, so that a deploy cannot change them."""
    effect: Effect | None = None
    """None where it is unknown: no such tool, or an imported run."""
    provider_id: str = ""
    needs_approval: bool = False
    approve_by: float | None = None
    needs_output: Annotated[NeededOutput | None, _IF_SET] = None
    """Code reads this write's result, so word that it happened does not settle it alone."""
    key: str | None = None
    """The business key, which all runs share."""
    key_space: Annotated[str, _IF_SET] = ""
    """The name that the key belongs to, if it is not the tool's."""
    child: bool = False
    """The work is a sub-agent's run."""
    handoff: Annotated[str, _IF_SET] = ""
    """The agent that takes over the run after this step, if the call succeeds."""
    undoable: bool = False
    undoes: str | None = None
    """The call that this one takes back."""

    @property
    def bound_args(self) -> Json:
        """The arguments that a person approves, and that the tool gets."""
        return self.args | self.defaults if self.defaults else self.args

    def output_lacking(self, output: Json) -> str:
        """Return what the code still needs if the write is settled with `output`, or nothing."""
        if self.needs_output == "object" and not isinstance(output, dict):
            return "its update as a JSON object, or {} if it made none"
        return "its result" if self.needs_output and output is None else ""


class Intent(Event):
    """An attempt is about to start. It is on disk before any tool but a read runs."""

    type: Literal["intent"] = "intent"
    call_id: str
    tool: str
    attempt: int = 1


class Exchange(Record):
    """One request that a tool made through `ctx.http`, and its reply."""

    method: str
    url: str
    request_headers: tuple[tuple[str, str], ...] = ()
    request_body: Json = None
    """Text, or `{"base64": ...}`; likewise the response's."""
    status: int | None = None
    response_headers: tuple[tuple[str, str], ...] = ()
    response_body: Json = None
    truncated: bool = False
    error: str = ""
    """The class of the transport error, when no whole reply came."""


class Spent(Record):
    """The tokens and dollars that a sub-agent's run used."""

    usage: Usage
    cost: float | None = None


class Observation(Event):
    """How an attempt went. Exactly one per call is final, and the model sees that one.

    An attempt that waits or is in doubt gets another, with the same number, once that is settled.
    """

    type: Literal["observation"] = "observation"
    call_id: str
    tool: str
    attempt: int = 1
    output: Json = None
    error: Error | None = None
    final: bool = True
    source: Source = "tool"
    happened: bool | None = None
    """Beside an error: True if the write was made all the same, False if it provably was not.
    Beside a person's answer to a failed write: whether that write was made."""
    declined: Annotated[bool, _IF_SET] = False
    """The tool itself turned the write down, without saying that nothing happened."""
    then: Then | None = None
    seconds: float | None = None
    retry_after: float | None = None
    fee: float | None = None
    """The tool's declared price for this attempt, in US dollars."""
    spent: Spent | None = None
    """By a sub-agent's run, which counts against this run's budget."""
    data: dict[str, Json] | None = None
    """The fields of the run's working data that the tool changed; see `ADDED`."""
    exchanges: tuple[Exchange, ...] = ()

    @property
    def write_outcome(self) -> WriteOutcome:
        """What became of this attempt, if it was a write."""
        if self.error is None:  # a person's answer for a failed write proves nothing about it
            return "declined" if self.happened is False else "made"
        if self.happened is not None:
            return "made" if self.happened else "not_made"
        # A failure that was closed with no verdict, such as a sub-agent's, counts as declined.
        closed = self.final or (self.then is not None and self.then.do in ("ask", "pause"))
        declined = self.declined or (closed and self.error.kind != "in_doubt")
        return "declined" if declined else "in_doubt"


class LateResult(Event):
    """A write's result, from an attempt that had timed out or whose worker lost the run."""

    type: Literal["late_result"] = "late_result"
    call_id: str
    tool: str
    attempt: int = 1
    output: Json = None
    error: Error | None = None
    happened: bool | None = None

    @property
    def write_outcome(self) -> WriteOutcome:
        """What became of the attempt. One that is still in doubt sends no late result."""
        if self.error is None or self.happened:
            return "made"
        return "declined" if self.happened is None else "not_made"


class Notice(Event):
    """Something that the engine tells the model, the user or both."""

    type: Literal["notice"] = "notice"
    topic: Literal["loop", "lean_mode", "alert", "child", "undo", "restored", "instructions"]
    """`restored` holds the run until a person releases it. `instructions` are the model's from here
    on, for an agent whose instructions are a function."""
    text: str
    for_model: bool = True
    severity: Literal["info", "warning", "critical"] = "warning"
    tools: tuple[str, ...] = ()
    """For `lean_mode`, the tools that are withdrawn from here on."""
    call_id: str = ""
    """For `child`, the call whose run has moved."""


class Summary(Record):
    """What a prompt keeps of the steps that it leaves out."""

    task: tuple[str, ...] = ()
    calls: dict[str, int] = Field(default={})
    writes: tuple[str, ...] = ()
    done: tuple[str, ...] = ()
    to_do: str = ""
    key_values: dict[str, str] = Field(default={})
    anomalies: tuple[str, ...] = ()


class Compacted(Event):
    """In the prompt, the summary stands for a conversation's first `runs` and `steps` more."""

    type: Literal["compacted"] = "compacted"
    runs: int = 0
    steps: int = 0
    summary: Summary


class Suspended(Event):
    """The worker lets go of the run. With no waits, any worker may go on at once."""

    type: Literal["run.suspended"] = "run.suspended"
    waits: tuple[Wait, ...] = ()
    wake_at: float | None = None


class RunEnded(Event):
    """The outcome of a run."""

    type: Literal["run.ended"] = "run.ended"
    status: Ending
    output: Json = None
    error: Error | None = None


class Stopping(Event):
    """The run will end like this once the undo Actions that follow are done."""

    type: Literal["run.stopping"] = "run.stopping"
    status: Ending
    output: Json = None
    error: Error | None = None
