"""Another framework's tools as the engine's: it decides when they run, and the framework how."""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NoReturn, TypeAlias, get_type_hints

from backtrail.engine.flows.record import CHANGED, Perform
from backtrail.errors import InvalidInput
from backtrail.events import Json, Kind, Observation, Then
from backtrail.tools.classify import ClassifiedError, classify
from backtrail.tools.context import ToolContext
from backtrail.tools.errors import ToolError
from backtrail.tools.function import FunctionTool, tool
from backtrail.tools.policy import FailedAttempt, Policy
from backtrail.tools.tool import Arguments, Tool, ToolOptions
from backtrail.tools.waits import Ask

MODEL_SECONDS = 600
"""The timeout of code that may ask a model."""
_ENVELOPE = re.compile(r"\b(pydantic_ai|langgraph|langchain_core)\.")


class WrappedOptions(ToolOptions, total=False):
    """The options of `@tool`. `name` is the tool's name in the log, and not for the model."""

    name: str
    process: bool


ToolsOptions: TypeAlias = Mapping[str, WrappedOptions]


@dataclass(frozen=True)
class Declared:
    """What a framework says about one of its tools."""

    description: str = ""
    parameters: dict[str, Json] = field(default_factory=dict)
    parse: Callable[[dict[str, Json]], Arguments] = dict
    timeout: float | None = None
    function: Callable[..., object] | None = None
    """The user's own function, if it takes nothing from the framework."""
    returns: Any = Any
    """The type to which a result that a person gives is held."""


class Approval(Ask):
    """Returned by an attempt that stopped to ask for approval. Once approved, it is made again."""

    def then(self, now: float) -> Then:
        """Return the wait as the log records it."""
        return Then(do="approve", detail=self.question)


class _PauseIfChanged:
    """Keeps a call open when the flow no longer leads to it, so that the old code can make it."""

    def choose(self, failure: FailedAttempt) -> Then | None:
        return Then(do="pause") if failure.error.type == CHANGED else None


@dataclass(frozen=True, kw_only=True, eq=False)
class WrappedTool(FunctionTool[..., Awaitable[object]]):
    """A tool that runs where its framework has called it, inside a flow."""

    @cached_property
    def policies(self) -> dict[Kind, Policy]:
        """The policy for each error kind."""
        declared = super().policies
        own = declared["internal"]
        responses: Any = _PauseIfChanged(), *own.responses
        internal = Policy(*responses, cooldown=own.cooldown, severity=own.severity)
        return {**declared, "internal": internal}


def wrapped_tool(name: str, declared: Declared, given: WrappedOptions, perform: Perform) -> Tool:
    """Return the engine's tool for a framework's. `perform` makes an attempt inside the flow."""
    if unknown := given.keys() - WrappedOptions.__optional_keys__:
        raise InvalidInput(
            f"Tool {name} cannot take `{min(unknown)}`. The options of a wrapped tool are: "
            f"{', '.join(sorted(WrappedOptions.__optional_keys__))}."
        )
    options: Any = {"timeout": declared.timeout, **given} if declared.timeout else dict(given)
    options["name"] = logged_name(name, given)
    if options.pop("process", False):
        if not declared.function:
            raise InvalidInput(
                f"Tool {name} cannot run in another process. Only a plain function that takes no "
                "context can, and it must be known when the agent is wrapped."
            )
        return tool(declared.function, process=True, **options)

    async def function(backtrail_context: ToolContext, **args: Any) -> object:
        return await perform(backtrail_context, args)

    return WrappedTool(
        description=declared.description,
        parameters=declared.parameters,
        parse=declared.parse,
        run=perform,
        function=function,
        takes_context=True,
        hints={"return": declared.returns},
        **options,
    )


def logged_name(name: str, options: WrappedOptions) -> str:
    """Return the name of a tool's Actions. A framework allows names that the log does not."""
    return options.get("name") or re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]


def is_a_call(options: WrappedOptions | None, is_harmless: Callable[[], bool]) -> bool:
    """Return whether a node or a hook becomes an Action, given what `tools=` says of it."""
    return not is_harmless() if options is None else options != {"effect": "read"}


def own_code(what: str, returns: Any = Any) -> Declared:
    """Declare a node or a hook as a tool."""
    return Declared(what, timeout=MODEL_SECONDS, returns=returns)


def return_type(function: Callable[..., object] | None) -> Any:
    """Return the type of a function's result, or Any if it is unknown or a framework's envelope."""
    hint = getattr(function, "__annotations__", {}).get("return", Any)
    holder = SimpleNamespace(__annotations__={"return": hint})  # the others may not resolve
    with suppress(NameError, TypeError):
        names = getattr(function and inspect.unwrap(function), "__globals__", {})
        hint = get_type_hints(holder, names, include_extras=True)["return"]
        return Any if _ENVELOPE.search(repr(hint)) else hint
    return Any


def decline(signal: Exception, message: str) -> NoReturn:
    """End an attempt as declined, for a framework's own way of telling the model to try again.

    Like any ToolError, it is in doubt instead if it was raised while a timeout was handled.
    """
    error = ToolError(message, "business_rule")
    error.__cause__ = signal
    failure = classify(error)._replace(type=type(signal).__name__, message=message)
    raise ClassifiedError(failure) from None


def is_approved(ctx: ToolContext) -> bool:
    """Return whether a person has approved the call that this attempt is for."""
    call = ctx.run.calls[ctx.call_id]
    asked = any(seen.then and seen.then.do == "approve" for seen in call.observed)
    return call.action.needs_approval or asked


def is_for_the_model(seen: Observation) -> bool:
    """Return whether the model is told of this error. Any other is the framework's to handle."""
    assert seen.error
    from_tool = seen.source != "engine" and seen.error.layer == "tool"
    meant = seen.error.kind == "business_rule" or seen.error.type in ("ToolError", "Timeout")
    return not from_tool or meant or seen.declined
