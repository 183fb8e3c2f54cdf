"""The replies that the engine gives as plain JSON, as models for the OpenAPI document."""

from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BaseModel, Field

from backtrail import events
from backtrail.events.attachments import Document
from backtrail.events.run import WaitReason
from backtrail.events.values import Image
from backtrail.projections.run.state import RunState, Status

Time: TypeAlias = Annotated[str, Field(json_schema_extra={"format": "date-time"})]


class Step(BaseModel):
    """One turn of the model, with its calls and their results."""

    number: int
    thought: str
    actions: list[events.Action]
    observations: list[events.Observation]


class Waiting(BaseModel):
    """One thing that a run waits for."""

    reason: WaitReason
    call_id: str | None
    until: Time | None
    detail: str
    attempt: int | None


class ForkedFrom(events.Fork):
    """The run and step that a fork began from."""

    writes: Any = Field(default=(), exclude=True)


class State(BaseModel):
    """A run's state."""

    id: str
    agent: str
    version: str
    input: Any
    status: Status
    output: Any
    error: events.Error | None
    steps: list[Step]
    undo: Step | None
    data: Any
    parent: events.Parent | None
    fork: ForkedFrom | None
    waiting: list[Waiting]
    continues: str | None
    degraded: bool
    late: list[events.LateResult]
    decisions: list[
        Annotated[events.Approved | events.Rejected | events.Resolved, Field(discriminator="type")]
    ]
    verdicts: list[events.Verdict]
    usage: events.Usage
    cost: float | None
    metadata: Any
    tenant: str | None = Field(default=None, exclude_if=lambda value: value is None)
    task: str | None = Field(default=None, exclude_if=lambda value: value is None)
    handed_to: str | None = Field(default=None, exclude_if=lambda value: value is None)
    started_at: Time | None
    ended_at: Time | None


class Run(State):
    """A run's current state and outcome."""

    outcome: str = Field(description="The status, unless a check or a verdict overrules it.")

    @classmethod
    def of(cls, run: RunState) -> Self:
        return cls(**run.to_json(), outcome=run.outcome)


class Decided(Run):
    """A run after a decision."""

    already: str | None = Field(
        default=None, description="Set if the same decision stood, so this one was not recorded."
    )


class PromptMessage(BaseModel):
    """One message of a prompt."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str
    calls: list[events.Action]
    is_error: bool
    provider: Any
    images: list[Image]
    shortened: bool
    documents: list[Document]


class Prompt(BaseModel):
    """What the model is shown."""

    instructions: str
    tools: list[events.ToolSchema]
    messages: list[PromptMessage]


class Moment(State):
    """A run's state before a step, and the prompt for that step."""

    at: int
    prompt: Prompt


class OpenDecision(Waiting):
    """An approval, question or write in doubt that waits for a person."""

    run_id: str
    agent: str
    input: Any
    fork: bool
    since: Time
    step: int
    thought: str
    tool: str
    args: Any
    key: str | None
    errors: list[events.Error]
    tenant: str | None
    sent_at: Time | None = Field(description="When the attempt that is in doubt began.")
    idempotency_key: str
    obstacles: list[str] = Field(description="Why a decision would not take effect at once.")
