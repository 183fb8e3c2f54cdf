"""A tool as the engine sees it, whatever stands behind it."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeAlias, TypedDict, get_args

from backtrail.errors import InvalidInput
from backtrail.events import Effect, Json, ToolSchema
from backtrail.tools.context import ToolContext

Seconds: TypeAlias = float | timedelta
Arguments: TypeAlias = dict[str, Any]

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # what model providers accept


class ToolOptions(TypedDict, total=False):
    """What can be declared on a tool of any sort. See `Tool` for their meaning."""

    effect: Effect
    timeout: Seconds
    approve: bool | Callable[[Any], bool]
    key: Callable[[Any], str | None]
    reconcile: Callable[..., object]
    check: Callable[[Any], object]
    secrets: Sequence[str]
    fee: float


@dataclass(frozen=True, kw_only=True, eq=False)
class Tool:
    name: str
    description: str
    parameters: dict[str, Json]
    """A JSON Schema."""
    parse: Callable[[dict[str, Json]], Arguments] = field(repr=False)
    """Validates the model's arguments. Its ValueError is shown to the model."""
    run: Callable[[ToolContext, Arguments], Awaitable[object]] = field(repr=False)
    validate_result: Callable[[object], object] | None = field(default=None, repr=False)

    effect: Effect = "write"
    timeout: Seconds = 30.0
    approve: bool | Callable[[Any], bool] = False
    """Whether a person must approve the call. A function gets the arguments as attributes."""
    key: Callable[[Any], str | None] | None = None
    """Gives the call's business key: a second call with it returns the first one's result."""
    reconcile: Callable[..., object] | None = None
    """Asks the outside system about a write in doubt."""
    check: Callable[[Any], object] | None = None
    """Looks at a valid result, and raises ToolError, or returns False or a message, to fail it."""
    secrets: Sequence[str] = ()
    """Names of the registered secrets whose references are resolved in its arguments."""
    fee: float | None = None
    """US dollars an attempt."""

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise InvalidInput(
                f"The tool name {self.name!r} must be 1 to 64 ASCII letters, digits, _ or -."
            )
        if self.effect not in get_args(Effect):
            raise InvalidInput(
                f"Tool {self.name}: effect is {self.effect!r}, not read, idempotent or write."
            )
        if not seconds(self.timeout) > 0:
            raise InvalidInput(f"Tool {self.name}: the timeout must be above zero.")

    @property
    def schema(self) -> ToolSchema:
        return ToolSchema(
            name=self.name,
            description=self.description,
            parameters=self.parameters,
            effect=self.effect,
        )


def seconds(duration: Seconds) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration
