"""What all events share."""

from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict

Json: TypeAlias = Any
"""A value that has passed `storable`: None, bool, a finite number, text, a list or a dict."""

Effect: TypeAlias = Literal["read", "idempotent", "write"]
Layer: TypeAlias = Literal["thought", "tool", "observation", "flow"]
Kind: TypeAlias = Literal[
    "timeout",
    "network",
    "rate_limit",
    "auth",
    "not_found",
    "invalid_input",
    "bad_output",
    "unavailable",
    "business_rule",
    "internal",
    "loop",
    "limit",
    "check_failed",
    "in_doubt",
    "unknown",
]
TRANSIENT_KINDS: frozenset[Kind] = frozenset({"timeout", "network", "rate_limit", "unavailable"})
STOPPED, GAVE_UP, STOPPED_TO_ASK = "Stopped", "GaveUp", "StoppedToAsk"
"""The types of error that the rules act on. See the properties of `Error`."""


class Record(BaseModel):
    """A frozen model that is part of the log's format."""

    # Schemas are built on first use, which keeps imports quick. So constants use `model_construct`.
    model_config = ConfigDict(frozen=True, defer_build=True)


class Event(Record):
    """A fact. A field that holds its default is left off the wire, so defaults never change."""

    type: str
    at: float
    """Seconds since 1970, UTC."""


class Error(Record):
    """What went wrong, and in which layer."""

    layer: Layer
    kind: Kind
    message: str
    type: str = ""
    """The exception's class, or Backtrail's own name for the cause, such as `StepLimit`."""
    status: int | None = None
    """The HTTP status or exit code."""

    @property
    def lacks_its_class(self) -> bool:
        """Whether the message leaves out the exception's class, as a KeyError's does."""
        return self.type != "ToolError" and self.type not in self.message

    @property
    def is_stop(self) -> bool:
        """Whether the engine closed the call only because its run was stopping."""
        return self.type == STOPPED

    @property
    def is_giving_up(self) -> bool:
        """Whether the model said that it cannot do the task."""
        return self.type == GAVE_UP

    @property
    def is_question(self) -> bool:
        """Whether a framework's call ended to ask a person, and is made again after the answer."""
        return self.type == STOPPED_TO_ASK


class Usage(Record):
    """Counts of tokens."""

    input_tokens: int = 0
    """Includes the cached ones."""
    output_tokens: int = 0
    cached_tokens: int = 0
