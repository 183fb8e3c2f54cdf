"""Where a run comes from, when it is not simply started: a fork, or a sub-agent's call."""

from operator import not_
from typing import Annotated

from pydantic import Field

from backtrail.events.base import Json, Record


class RecordedWrite(Record):
    """A write that a fork's parent made, and its result."""

    tool: str
    args: Json = None
    output: Json = None
    data: Annotated[dict[str, Json] | None, Field(exclude_if=not_)] = None
    """What it changed in the working data."""


class Fork(Record):
    """A fork changes nothing outside unless it is told to, whoever resumes it."""

    parent: str
    step: int
    """The first step that is the fork's own."""
    writes: tuple[RecordedWrite, ...] = ()
    """The parent's completed writes. Each answers one call that matches it."""
    allow: tuple[str, ...] = ()
    """The tools that may write for real."""
    redrive: bool = False
    """Any tool may write, except one that the parent has already written with."""
    instructions: str | None = None
    model: str | None = None
    eval: Annotated[str, Field(exclude_if=not_)] = ""
    """The eval that it belongs to. Only that eval drives it, and none of its writes runs."""

    def holds(self, tool: str) -> bool:
        """Whether a write that matches no record waits for approval."""
        if self.redrive:
            return any(write.tool == tool for write in self.writes)
        return not self.eval and tool not in self.allow

    def for_child(self) -> "Fork":
        """A sub-agent of a fork has no record of its own, so all its writes are held."""
        return Fork(parent=self.parent, step=1, allow=self.allow, eval=self.eval)


class Parent(Record):
    """The call that started a sub-agent's run, and the budget that it was given."""

    run_id: str
    call_id: str
    depth_left: int
    """How many further levels of sub-agents may start below this run."""
    tokens: int | None = None
    """This run's share of the parent's budget; likewise `cost`."""
    cost: float | None = None
