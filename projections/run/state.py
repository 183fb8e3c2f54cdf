"""What is known about a run. Only `evolve` makes new states, and none is ever changed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, cast

from typing_extensions import TypeVar

from backtrail.errors import NotCompleted
from backtrail.events import (
    UNDO_STEP,
    Action,
    Approved,
    CancelRequested,
    Compacted,
    Ending,
    Error,
    ExpectedCall,
    Fork,
    Json,
    Kind,
    LateResult,
    Message,
    Notice,
    Observation,
    Parent,
    RecordedWrite,
    Rejected,
    Resolved,
    Stopping,
    Thought,
    Usage,
    Verdict,
    Wait,
)
from backtrail.projections.run.call_lifecycle import OpenCall
from backtrail.projections.run.chain import Chain
from backtrail.projections.run.data_history import DataChange

OutputT = TypeVar("OutputT", covariant=True, default=Any)

Status: TypeAlias = Literal["running", "waiting"] | Ending
Remark: TypeAlias = Message | Notice | Thought
"""What is said between steps: a message, a notice, or a reply without calls."""

_IF_SET = "tenant", "task", "handed_to"


@dataclass(frozen=True)
class Step:
    """One model turn with calls."""

    number: int
    reply: Thought
    before: tuple[Remark, ...] = ()
    actions: tuple[Action, ...] = ()
    observations: tuple[Observation, ...] = ()
    """The final ones so far, in the order of their actions."""

    @property
    def thought(self) -> str:
        """What the model said with its calls."""
        return self.reply.text

    def result(self, call_id: str) -> Observation | None:
        """Return a call's final Observation, or None while it has none."""
        return next((o for o in self.observations if o.call_id == call_id), None)

    def to_json(self) -> Json:
        """Return the step as `--json` prints it."""
        return {
            "number": self.number,
            "thought": self.thought,
            "actions": [action.model_dump(mode="json") for action in self.actions],
            "observations": [seen.model_dump(mode="json") for seen in self.observations],
        }


class Streak(NamedTuple):
    """A run's calls to one tool that met one kind of error, with no success between."""

    times: tuple[float, ...] = ()
    """When each first failed. Only the latest are kept."""
    call_id: str = ""


@dataclass(frozen=True)
class RunState(Generic[OutputT]):
    """A run as its events so far have left it. `RunState[Output]` names its answer's type."""

    id: str
    agent: str = ""
    version: str = ""
    """Of the agent that last worked on the run."""
    definition: str = ""
    handed_to: str | None = None
    """The agent that has taken over from `agent`."""
    instructions: str = ""
    """What the agent's instructions last gave, if they are a function."""
    input: Json = None
    status: Status = "running"
    output: Json = None
    error: Error | None = None
    steps: Chain[Step] = field(default_factory=Chain)
    waiting: tuple[Wait, ...] = ()

    said: tuple[Remark, ...] = ()
    """Remarks since the last step that the model has heard or made."""
    unread: tuple[Message | Notice, ...] = ()
    calls: Mapping[str, OpenCall] = field(default_factory=dict)
    """By call id, in the order asked."""
    data: Mapping[str, Json] | None = None
    """The task's working data."""
    data_history: Chain[DataChange] = field(default_factory=Chain, repr=False)
    compacted: Compacted | None = None
    parent: Parent | None = None
    fork: Fork | None = None
    recorded: tuple[RecordedWrite, ...] = ()
    """Those of a fork's recorded writes that have not answered a call yet."""
    continues: str | None = None
    earlier: tuple["RunState", ...] = field(default=(), repr=False)
    """The runs of the conversation before this one, oldest first."""

    worker: str | None = None
    crashes: int = 0
    """Workers in a row that lost the run without getting any further."""
    paused: bool = False
    held: bool = False
    """Restored from a backup, since when it may have gone further. No person has released it."""
    cancel: CancelRequested | None = None
    fatal: Error | None = None
    """The error that a policy has chosen to end the run with."""
    stopping: Stopping | None = None
    undo: Step | None = None
    """The calls that take back the writes of a run that is stopping."""
    streaks: Mapping[tuple[str, Kind], Streak] = field(default_factory=dict)
    withdrawn: tuple[str, ...] = ()
    """Optional tools that lean mode has taken away."""
    deadline: float | None = None
    wake_at: float | None = None

    tokens: tuple[int, int, int] = (0, 0, 0)
    cost: float | None = 0.0
    """Model prices and tool fees in US dollars; None once tokens were used at an unknown price."""
    degraded: bool = False
    late: tuple[LateResult, ...] = ()
    """Results that came after their attempt had been settled another way."""
    decisions: tuple[Approved | Rejected | Resolved, ...] = ()
    uncorrected: Mapping[str, Observation] = field(default_factory=dict)
    """By call id, the results that a person has replaced."""
    verdicts: tuple[Verdict, ...] = ()
    message_keys: frozenset[str] = frozenset()
    traceparent: str = ""
    imported: bool = False
    metadata: Mapping[str, Json] | None = None
    tenant: str | None = None
    task: str | None = None
    expected: tuple[ExpectedCall, ...] | None = None
    not_before: float | None = None
    started_at: float = 0.0
    ended_at: float | None = None
    events: int = 0
    read_output: Callable[[Json], object] | None = field(default=None, repr=False, compare=False)
    """Turns `output` into the agent's type. The log does not hold that, so the engine adds it."""

    @property
    def result(self) -> OutputT:
        """The answer, as the agent's `output` type. Raises `NotCompleted` if there is none."""
        if self.status != "completed":
            waits = ", ".join(dict.fromkeys(wait.reason for wait in self.waiting))
            raise NotCompleted(self.id, self.status, self.error.message if self.error else waits)
        return cast(OutputT, self.read_output(self.output) if self.read_output else self.output)

    @property
    def ended(self) -> bool:
        """Whether the run has completed, failed or been cancelled."""
        return self.ended_at is not None

    @property
    def outcome(self) -> str:
        """The status, unless a check or a verdict overrules it, as in the report."""
        if any(not verdict.passed for verdict in self.verdicts):
            return "failed"
        return "completed" if any(not verdict.name for verdict in self.verdicts) else self.status

    @property
    def usage(self) -> Usage:
        """The tokens used so far, sub-agents' included."""
        read, written, cached = self.tokens
        return Usage(input_tokens=read, output_tokens=written, cached_tokens=cached)

    @property
    def questions(self) -> list[str]:
        """The ids of the calls that wait for a message, those of sub-agents included."""
        own = [key for key, call in self.calls.items() if call.phase == "input" and not call.answer]
        shown = [wait.call_id for wait in self.waiting if wait.reason == "input" and wait.call_id]
        return list(dict.fromkeys((*own, *shown)))

    def step(self, number: int) -> Step:
        """Return a step by its number, counted from 1."""
        return self.undo if self.undo and number == UNDO_STEP else self.steps[number - 1]

    def find(self, call_id: str) -> tuple[Step, Action] | None:
        """Return a call's step and action, or None."""
        for step in chain([self.undo] if self.undo else [], reversed(self.steps)):
            for action in step.actions:
                if action.call_id == call_id:
                    return step, action
        return None

    def true_result(self, step: Step, call_id: str) -> Observation | None:
        """What became of a call. A correction changes what the model sees, not what was done."""
        return self.uncorrected.get(call_id) or step.result(call_id)

    def to_json(self) -> Json:
        """The public view, as `--json` prints it."""
        return {
            "id": self.id,
            "agent": self.agent,
            "version": self.version,
            "input": self.input,
            "status": self.status,
            "output": self.output,
            "error": self.error and self.error.model_dump(),
            "steps": [step.to_json() for step in self.steps],
            "undo": self.undo and self.undo.to_json(),
            "data": self.data,
            "parent": self.parent and self.parent.model_dump(),
            "fork": self.fork and self.fork.model_dump(mode="json", exclude={"writes"}),
            "waiting": [wait.model_dump() | {"until": iso(wait.until)} for wait in self.waiting],
            "continues": self.continues,
            "degraded": self.degraded,
            "late": [late.model_dump() for late in self.late],
            "decisions": [decision.model_dump() for decision in self.decisions],
            "verdicts": [verdict.model_dump() for verdict in self.verdicts],
            "usage": self.usage.model_dump(),
            "cost": self.cost,
            "metadata": self.metadata,
            **{name: value for name in _IF_SET if (value := getattr(self, name))},
            "started_at": iso(self.started_at),
            "ended_at": iso(self.ended_at),
        }


def child_id(parent: str, call_id: str) -> str:
    """Return the id of the sub-agent's run for a call."""
    return f"{parent}/{call_id}"


def iso(moment: float | None) -> str | None:
    """Format seconds since 1970 as ISO 8601, in UTC."""
    return None if moment is None else datetime.fromtimestamp(moment, UTC).isoformat()
