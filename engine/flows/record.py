"""What a flow awaits, and how its log holds the answers. No I/O.

A call is an Action. Anything else that a flow must not do twice, such as a model request or a look
at the clock, is *work*. Its result is a *note* in the `provider` field of the turn's Thought.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from backtrail.engine.models.reply import Call, Reply
from backtrail.errors import BacktrailError
from backtrail.events import Action, Json, Observation, Thought
from backtrail.events.values import as_text, map_text
from backtrail.tools.context import ToolContext
from backtrail.tools.secrets.masking import mask

CHANGED = "FlowChanged"
ASIDE = {"key": "a request inside a call or failed work", "model": True}
"""Ends the notes of a turn whose reply is only counted, since no part of the flow awaits it."""
_SHOWN_CHARS, _SHOWN_ITEMS = 300, 5

Note: TypeAlias = dict[str, Json]
"""`key`, then `value` or `error`, and `model` if the work asked one."""
Perform: TypeAlias = Callable[[ToolContext, dict[str, Any]], Awaitable[object]]


class FlowChanged(BacktrailError):
    """Run again from the top, the flow asks for something other than what its log holds."""

    def __init__(self, run_id: str, step: int, recorded: str, now: Iterable[object]) -> None:
        asked = "; ".join(map(str, list(now)[:_SHOWN_ITEMS]))
        super().__init__(
            f"At step {step} of run {run_id!r} the flow goes another way than its log.\n"
            f"  The log has:  {recorded}\n"
            f"  The code now: {asked}\n"
            "Nothing was repeated. Resume the run with the code that began it, or fork it at "
            f"step {step}. If the code is the same, it depends on something that is not recorded, "
            "such as the time."
        )


def _future() -> "asyncio.Future[Any]":
    return asyncio.get_running_loop().create_future()


@dataclass(eq=False)
class AwaitedCall:
    """A call that the flow waits for."""

    call: Call
    perform: Perform | None = None
    """Makes an attempt, for a tool that only runs inside its framework."""
    context: Context = field(default_factory=copy_context)
    result: "asyncio.Future[Observation]" = field(default_factory=_future)

    def is_named_as(self, action: Action) -> bool:
        """Whether the action has this call's tool and id."""
        return (self.call.tool, self.call.id) == (action.tool, action.provider_id)

    def is_recorded_as(self, action: Action) -> bool:
        """Whether the action is this call, with the same arguments."""
        args = self.call.args
        return self.is_named_as(action) and bool(
            action.args == args or action.args == map_text(args, mask)
        )

    def __str__(self) -> str:
        return call_text(self.call.tool, self.call.args)


@dataclass(eq=False)
class AwaitedWork:
    """Work that the flow waits for. It gives JSON, or a Reply with the JSON as its `answer`."""

    key: str
    work: Callable[[], Awaitable[object]]
    asks_model: bool
    """Known beforehand. Work that gives a Reply has asked one in any case."""
    ends_turn: bool
    """Its result is stored before any more work starts, even if it asks no model."""
    context: Context = field(default_factory=copy_context)
    task: "asyncio.Task[object] | None" = None
    result: "asyncio.Future[Note | Exception]" = field(default_factory=_future)

    def is_recorded_as(self, note: Note) -> bool:
        """Whether the note holds this work's result."""
        return bool(note["key"] == self.key or note["key"] == mask(self.key))

    def __str__(self) -> str:
        return self.key


@dataclass(eq=False)
class AwaitedAnswer:
    """The flow's answer. The flow goes on from it only if the run does."""

    value: object
    result: "asyncio.Future[None]" = field(default_factory=_future)

    def __str__(self) -> str:
        return "an answer"


@dataclass
class Turn:
    """The reply that a flow is building. It holds at most one model request."""

    notes: list[Note] = field(default_factory=list)
    reply: Reply = field(default_factory=Reply)
    asked_model: bool = False
    is_due: bool = False
    """Whether it must be stored before more work starts."""

    def finished(self, **fields: Any) -> Reply:
        """Return the reply, with these fields and the notes."""
        provider = {"flow": self.notes} if self.notes else None
        return Reply(**{**_spent(self.reply), "provider": provider, **fields})


def _spent(reply: Reply) -> dict[str, object]:
    return {name: getattr(reply, name) for name in ("thought", "model", "usage", "cost")}


def notes_of(thought: Thought) -> Sequence[Note]:
    """Return the results of a turn's work, in the order that the flow got them."""
    return [note for note in _all_notes(thought) if note != ASIDE]


def is_aside(thought: Thought) -> bool:
    """Return whether the turn ends with a reply that no part of the flow awaits."""
    return ASIDE in _all_notes(thought)


def asked_model(thought: Thought) -> bool:
    """Return whether a flow's turn holds a model request."""
    return any("model" in note for note in _all_notes(thought))


def _all_notes(thought: Thought) -> Sequence[Note]:
    return thought.provider.get("flow", ()) if isinstance(thought.provider, dict) else ()


def call_text(tool: str, args: Json) -> str:
    """Word a call for an error message. It is masked before it is cut."""
    return f"{tool} {mask(as_text(args)):.{_SHOWN_CHARS}}"
