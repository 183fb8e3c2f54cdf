"""Events that anyone may append to a run: messages, decisions and verdicts."""

from operator import not_
from typing import Literal

from pydantic import Field

from backtrail.events.base import Event, Json


class Decision(Event):
    """An event from outside the run, with who sent it and why."""

    by: str = ""
    reason: str = ""


class Message(Decision):
    """Text for the model, or the answer to a question."""

    type: Literal["message"] = "message"
    text: str
    role: Literal["user", "system"] = "user"
    call_id: str | None = None
    """The question that it answers. Without one it joins the next prompt."""
    key: str = ""
    """The sender's name for it. A run takes one message with each key."""
    attachments: tuple[Json, ...] = Field(default=(), exclude_if=not_)
    """Pictures and documents."""

    @property
    def content(self) -> Json:
        """The text, or with attachments a list of the text and those."""
        return [self.text, *self.attachments] if self.attachments else self.text


class Approved(Decision):
    """A call may run."""

    type: Literal["approved"] = "approved"
    call_id: str


class Rejected(Decision):
    """A call may not run."""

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
    """A person has set fields of the working data."""

    type: Literal["data_edited"] = "data_edited"
    data: dict[str, Json]
    """The fields that change."""


class Paused(Decision):
    """No further call starts until the run is resumed."""

    type: Literal["paused"] = "paused"


class Resumed(Decision):
    """Ends a pause."""

    type: Literal["resumed"] = "resumed"


class CancelRequested(Decision):
    """The run is to stop, and undo what it can."""

    type: Literal["cancel_requested"] = "cancel_requested"


class Verdict(Decision):
    """Whether the run did its job, from a user, a grader or a check. The latest by name stands."""

    type: Literal["verdict"] = "verdict"
    passed: bool
    name: str = ""
    """The check's name. Empty for a verdict on the whole run."""
