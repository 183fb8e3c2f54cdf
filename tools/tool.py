"""A tool as the engine sees it, whether a function, a program or an MCP server runs it."""

import inspect
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeAlias, TypedDict, get_args

from backtrail.errors import InvalidInput
from backtrail.events import Effect, Json, Kind, ToolSchema
from backtrail.tools.callbacks import unfilled
from backtrail.tools.context import ToolContext
from backtrail.tools.execution.durations import Seconds, is_positive
from backtrail.tools.limits import Breaker, Rate
from backtrail.tools.policy import LAST_GOOD, Fallback, Policy, Rules, policies
from backtrail.tools.rules import BoundRule, bind_rule

Arguments: TypeAlias = dict[str, Any]

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # what model providers accept


class ToolOptions(TypedDict, total=False):
    """What can be declared on a tool of any sort. See `Tool` for their meaning."""

    effect: Effect
    atomic: bool
    timeout: Seconds
    approve: bool | Callable[..., bool]
    key: Callable[..., str | None]
    key_space: str
    reconcile: Callable[..., object]
    undo: Callable[..., object]
    stand_in: Callable[..., object]
    check: Callable[[Any], object]
    secrets: Sequence[str]
    fee: float
    on: Rules
    fallback: Sequence["Tool | Literal['last_good']"]
    breaker: Breaker | None
    cache: Seconds
    concurrency: int
    rate: Rate
    optional: bool
    polling: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class Tool:
    """Something that a model can call, with its schema and the rules for calling it."""

    name: str
    description: str
    parameters: dict[str, Json]
    """A JSON Schema."""
    parse: Callable[[dict[str, Json]], Arguments] = field(repr=False)
    """Validates the model's arguments. Its ValueError is shown to the model."""
    run: Callable[[ToolContext, Arguments], Awaitable[object]] = field(repr=False)
    validate_result: Callable[[object], object] | None = field(default=None, repr=False)
    takes_context: bool = False
    """Whether the user's code sees the run, and so may answer each differently."""

    effect: Effect = "write"
    atomic: bool = False
    """The tool makes at most one change, with its last request. So a refusal means none."""
    timeout: Seconds = 30.0
    approve: bool | Callable[..., bool] = False
    """Whether a person must approve the call. A function gets the arguments as attributes."""
    key: Callable[..., str | None] | None = None
    """Gives the call's business key: a second call with it returns the first one's result."""
    key_space: str = ""
    """Tools with the same key space share their keys. The default is the tool's name."""
    reconcile: Callable[..., object] | None = None
    """Asks the outside system about a write in doubt."""
    undo: Callable[..., object] | None = None
    """Takes a completed call back, if its run fails or is cancelled."""
    stand_in: Callable[..., object] | None = None
    """Gives a result in an eval, where the record has none. It must change nothing."""
    check: Callable[[Any], object] | None = None
    """Looks at a valid result, and raises ToolError, or returns False or a message, to fail it."""
    secrets: Sequence[str] = ()
    """Names of the registered secrets whose references are resolved in its arguments."""
    fee: float | None = None
    """US dollars an attempt."""
    on: Rules = field(default_factory=dict)
    """A policy for each error kind. Transient kinds get `Retry()` unless named here."""
    fallback: Sequence["Tool | Literal['last_good']"] = ()
    """Tried in order after a transient error, once the policy has nothing left."""
    breaker: Breaker | None = field(default_factory=Breaker)
    cache: Seconds = 0.0
    """How long a read's result answers calls with the same arguments."""
    concurrency: int | None = None
    rate: Rate | None = None
    optional: bool = False
    """Withdrawn in lean mode."""
    polling: bool = False
    """Whether repeated calls with the same result are expected, and so do not count as a loop."""

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise InvalidInput(
                f"The tool name {self.name!r} must be 1 to 64 ASCII letters, digits, _ or -."
            )
        if self.key_space and not (self.key and _NAME.fullmatch(self.key_space)):
            raise InvalidInput(
                f"Tool {self.name}: `key_space` needs a `key`, and must be valid as a tool's "
                f"name. It is {self.key_space!r}."
            )
        if not isinstance(self.atomic, bool):
            raise InvalidInput(f"Tool {self.name}: `atomic` is {self.atomic!r}, not True or False.")
        if self.name == LAST_GOOD:
            raise InvalidInput(f"The tool name {LAST_GOOD!r} is reserved for fallbacks.")
        if self.effect not in get_args(Effect):
            raise InvalidInput(
                f"Tool {self.name}: effect is {self.effect!r}, not read, idempotent or write."
            )
        if not is_positive(self.timeout):
            raise InvalidInput(
                f"Tool {self.name}: the timeout must be seconds or a timedelta above zero, "
                f"not {self.timeout!r}."
            )
        if self.concurrency is not None and self.concurrency < 1:
            raise InvalidInput(f"Tool {self.name}: concurrency must be at least 1.")
        if self.effect != "read" and (self.cache or self.keeps_last_good):
            raise InvalidInput(
                f'Tool {self.name}: only a tool with effect="read" can be answered from an old '
                "result. To make a write happen once, give it a key."
            )
        if self.effect == "read" and (self.key or self.undo):
            raise InvalidInput(f"Tool {self.name}: a read has no use for `key` or `undo`.")
        for other in self.fallbacks.values():
            if (other.effect == "read") != (self.effect == "read") or other.approve or other.key:
                raise InvalidInput(
                    f"Tool {self.name} cannot fall back to {other.name}: both must be reads or "
                    f"neither, and `approve` and `key` belong on {self.name}."
                )
        self._check_functions()

    def _check_functions(self) -> None:
        """Check the hooks early: `reconcile` and `undo` first run when something has gone wrong."""
        if not (callable(self.approve) or self.approve in (True, False, None)):
            raise InvalidInput(
                f"Tool {self.name}: `approve` takes True or a function, not {self.approve!r}."
            )
        for option in ("approve", "key", "check"):
            if inspect.iscoroutinefunction(getattr(self, option)):
                raise InvalidInput(f"Tool {self.name}: `{option}` cannot be an async function.")
        arguments = self.parameters.get("properties", ())
        self.rules  # noqa: B018 - raises if one cannot be called
        hooks = {"reconcile": arguments, "stand_in": arguments, "undo": [*arguments, "result"]}
        for option, names in hooks.items():
            function = getattr(self, option)
            if function and (missing := unfilled(function, names)):
                raise InvalidInput(
                    f"Tool {self.name}: its `{option}` function takes `{missing[0]}`, but can be "
                    f"given only {', '.join(dict.fromkeys(('ctx', 'args', *names)))}."
                )

    @cached_property
    def rules(self) -> dict[str, BoundRule]:
        """Those of `approve` and `key` that are functions, ready to be called."""
        names, found = self.parameters.get("properties", ()), {}
        for option, rule in (("approve", self.approve), ("key", self.key)):
            try:
                if rule and rule is not True:
                    found[option] = bind_rule(rule, names)
            except TypeError as error:
                raise InvalidInput(
                    f"Tool {self.name}: its `{option}` rule cannot be called, since {error}. "
                    f"A rule can be given only {', '.join(dict.fromkeys(('ctx', 'args', *names)))}."
                ) from None
        return found

    @cached_property
    def policies(self) -> dict[Kind, Policy]:
        """The policy for each error kind."""
        return policies(self.on, self.fallback)

    @cached_property
    def fallbacks(self) -> dict[str, "Tool"]:
        """The tools that this one may fall back to, by name."""
        return {to.name: to for to in self._fallback_targets if isinstance(to, Tool)}

    @cached_property
    def undoable(self) -> bool:
        """Whether this tool or one of its fallbacks has an `undo`."""
        return any(each.undo for each in (self, *self.fallbacks.values()))

    @cached_property
    def keeps_last_good(self) -> bool:
        """Whether a policy falls back to the last good result, which must then be stored."""
        return LAST_GOOD in self._fallback_targets

    @property
    def _fallback_targets(self) -> list[object]:
        responses = (r for policy in self.policies.values() for r in policy.responses)
        return [response.to for response in responses if isinstance(response, Fallback)]

    @property
    def schema(self) -> ToolSchema:
        """The tool as the model and the log see it."""
        return ToolSchema(
            name=self.name,
            description=self.description,
            parameters=self.parameters,
            effect=self.effect,
        )


def undo_name(tool: str) -> str:
    """Return the name under which a tool's `undo` function is recorded."""
    return f"undo_{tool}"[:64]
