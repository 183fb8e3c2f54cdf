"""Request bodies other than decisions. Their fields are the arguments of the methods called."""

from typing import Any

from pydantic import BaseModel, Field

from backtrail.engine.runtime.commands import Command, Submit


class Submission(Submit):
    """A new run for workers to drive."""

    agent: str | None = Field(default=None, description="Needed where APP holds several.")
    id: str | None = Field(default=None, description="An id that exists starts nothing.")


class Premise(BaseModel):
    """What a decision takes for granted. It is refused if the run has moved on from that."""

    seen: int | None = Field(
        default=None,
        ge=0,
        description="How many events you saw. Any decision since is a conflict.",
    )
    answers: bool = Field(default=True, description="Whether a message may answer a question.")


class Signed(Command):
    """Says who makes a change."""

    by: str = Field(default="", description="Used only with the owner's token.")


class Marking(Signed):
    """Changes a mode's status."""

    marks: int | None = Field(
        default=None, description="How many changes of status you saw. A later one is a conflict."
    )


class Ignoring(Marking):
    """Says why a mode does not matter."""

    reason: str = ""


class Replaying(Command):
    """Says which code a replay runs instead of using the recording."""

    tools: list[str] = Field(default=[], description="Reads to run on their recorded HTTP.")
    model: bool = Field(default=False, description="Also run a model that is a function.")


class Pinning(Replaying, Signed):
    """The options of a pinned test."""

    overwrite: bool = False


class Forking(Command):
    """The step at which a fork begins, and what it changes."""

    at: int
    id: str | None = None
    thought: str | None = None
    args: dict[str, dict[str, Any]] = Field(default={}, description="By call id or tool name.")
    whole_args: bool = Field(default=False, description="An argument left out is removed.")
    results: dict[str, Any] = Field(default={}, description="By call id or tool name.")
    instructions: str | None = None
    model: str | None = None
    allow: list[str] = Field(default=[], description="The tools that may write for real.")


class Note(Signed):
    """The notes to set on a failure mode."""

    cause: str | None = None
    fix: str | None = None
    owner: str | None = None
    test: str | None = None
    title: str | None = None
    was: dict[str, str] = Field(
        default={}, description="By field, the text that you saw. Any other is a conflict."
    )


class Fixed(Marking):
    """Names the first version with the fix."""

    version: str = ""


class Named(Signed):
    """Names the modes to merge, or the signatures to split off."""

    ids: list[str]


class Sql(Command):
    """One SELECT, and its timeout in seconds."""

    query: str
    timeout: float = Field(default=60, gt=0, le=600)
    tenant: str | None = None
    metadata: dict[str, Any] | None = None


DEFAULT_REPLAY, DEFAULT_PIN = Replaying(), Pinning()
"""What a request with no body means."""
