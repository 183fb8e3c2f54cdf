"""Events that anyone may append to a run: messages, decisions and verdicts."""

from typing import Literal

from backtrail.events.base import Event, Json


class Decision(Event):
    by: str = ""
    reason: str = ""


class Message(Decision):
    type: Literal["message"] = "message"
    text: str
    role: Literal["user", "system"] = "user"
    call_id: str | None = None
    """The question that it answers. Without one it joins the next prompt."""
    key: str = ""
    """The sender's name for it. A run takes one message with each key."""


class Approved(Decision):
    type: Literal["approved"] = "approved"
    call_id: str


class Rejected(Decision):
    type: Literal["rejected"] = "rejected"
    call_id: str


class Resolved(Decision):
    """A person's word on a write in doubt. One that did not happen is tried again."""

    type: Literal["resolved"] = "resolved"
    call_id: str
    happened: bool
    output: Json = None
    attempt: int | None = None
    """The attempt that was looked into. No other is settled by it."""


class Corrected(Decision):
    """Replaces a call's result in the state and the prompt. The log keeps both."""

    type: Literal["corrected"] = "corrected"
    call_id: str
    output: Json = None


class DataEdited(Decision):
    type: Literal["data_edited"] = "data_edited"
    data: dict[str, Json]
    """The fields that change."""


class Paused(Decision):
    type: Literal["paused"] = "paused"


class Resumed(Decision):
    type: Literal["resumed"] = "resumed"


class CancelRequested(Decision):
    type: Literal["cancel_requested"] = "cancel_requested"


class Verdict(Decision):
    """Whether the run did its job, from a user, a grader or a check. The latest by name stands."""

    type: Literal["verdict"] = "verdict"
    passed: bool
    name: str = ""
    """The check's name. Empty for a verdict on the whole run."""
