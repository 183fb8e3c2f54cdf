"""Events of the failure review: what people know about modes, and how the report is set up."""

from typing import Literal, TypeAlias

from backtrail.events.base import Event, Record


class Anchor(Record):
    """A signature, and one failure that has it. If new rules move the id, the failure finds it."""

    signature: str
    run_id: str = ""
    position: int = 0


class ModeEvent(Event):
    """An event about whichever mode holds the anchor, now or after later joins."""

    mode: Anchor
    by: str = ""


class ModeNoted(ModeEvent):
    """Notes on a mode. A field that is None keeps its earlier value."""

    type: Literal["mode.noted"] = "mode.noted"
    title: str | None = None
    cause: str | None = None
    fix: str | None = None
    owner: str | None = None
    test: str | None = None
    archive_id: str | None = None


class ModeMarked(ModeEvent):
    """A mode is resolved, ignored or opened again."""

    type: Literal["mode.marked"] = "mode.marked"
    status: Literal["resolved", "ignored", "open"]
    version: str = ""
    """The first version of the agent that has the fix."""
    reason: str = ""


class ModesMerged(ModeEvent):
    """Other modes join this one."""

    type: Literal["mode.merged"] = "mode.merged"
    others: tuple[Anchor, ...]


class ModeSplit(ModeEvent):
    """The parts leave, and form one mode of their own."""

    type: Literal["mode.split"] = "mode.split"
    parts: tuple[Anchor, ...]
    unmerge: bool = False
    """Each part takes along all that the rules group with it."""


class ReviewConfigured(Event):
    """Settings of the report. A field that is None keeps its earlier value."""

    type: Literal["review.configured"] = "review.configured"
    agent: str | None = None
    """None sets the default for all agents."""
    target: float | None = None
    human_cost: float | None = None
    timezone: str | None = None
    writes: tuple[str, ...] | None = None
    """The tools that write, for runs whose record does not say."""


ReviewEvent: TypeAlias = ModeNoted | ModeMarked | ModesMerged | ModeSplit | ReviewConfigured
