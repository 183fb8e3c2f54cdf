"""What a model gives back. A model is anything that maps a `RunState` to a `Reply`."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TypeAlias

from backtrail.events import Error, Then, Usage
from backtrail.events.run import NeededOutput
from backtrail.projections.run.state import RunState


@dataclass(slots=True)
class Call:
    """A model's request to call a tool."""

    tool: str
    args: Mapping[str, object] | str = field(default_factory=dict)
    """An object, or the JSON text of one."""
    id: str = ""
    """The provider's own id for the call."""
    approve: bool = False
    """A person must approve it, whatever the tool's own rule says."""
    needs_output: NeededOutput | None = None
    """Code reads its result, so whoever settles it as having happened must give one."""


@dataclass(slots=True)
class Reply:
    """A model's output for one step: tool calls, or else the `answer` that ends the run."""

    thought: str = ""
    calls: Sequence[Call] = ()
    answer: object = None
    _: KW_ONLY
    gave_up: bool = False
    """The answer is an apology: the run counts as failed."""
    error: Error | None = None
    """The run fails with this error."""
    then: Then | None = None
    """What follows a reply without calls, in place of the run's end: `continue` or `pause`."""
    goal: str = ""
    facts: Sequence[str] = ()
    next_intent: str = ""
    model: str = ""
    usage: Usage | None = None
    cost: float | None = None
    provider: object = None


Model: TypeAlias = Callable[[RunState], Reply | Awaitable[Reply]]
