"""Calls a tool's `reconcile` and `undo` functions with whatever their parameters name."""

import inspect
from collections.abc import Awaitable, Callable, Container
from types import SimpleNamespace
from typing import Any

from backtrail.tools.context import ToolContext
from backtrail.tools.execution.awaitable import awaitable


def call_like_tool(
    function: Callable[..., object], ctx: ToolContext, args: dict[str, Any], pool: str
) -> Awaitable[object]:
    """Call `function` with what it names: the context, single arguments, or all as `args`."""
    given: dict[str, object] = {}
    signature = inspect.signature(function)
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            given = args | given
        elif name in args:
            given[name] = args[name]
        elif _is_context(parameter):
            given[name] = ctx
        elif name == "args" and _is_required(parameter):
            given[name] = SimpleNamespace(**args)
    placed, named = by_position(signature, given)
    return awaitable(function, pool)(*placed, **named)


def by_position(
    signature: inspect.Signature, args: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Split arguments into those that can only be passed by position, and the rest."""
    parameters = list(signature.parameters.values())
    unnamed = [at for at, p in enumerate(parameters, 1) if is_positional(p) and p.name in args]
    placed: list[Any] = []
    named = dict(args)
    for each in parameters[: max(unnamed, default=0)]:
        value = named.pop(each.name, each.default)
        placed += value if each.kind is each.VAR_POSITIONAL else [value]
    return placed, named


def is_positional(parameter: inspect.Parameter) -> bool:
    """Whether a parameter can only be passed by position."""
    return parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL)


def unfilled(function: Callable[..., object], names: Container[str]) -> list[str]:
    """Return the required parameters that arguments with these names would leave unset."""
    return [
        name
        for name, parameter in inspect.signature(function).parameters.items()
        if _is_required(parameter)
        and not (name in names or name == "args" or _is_context(parameter))
    ]


def _is_required(parameter: inspect.Parameter) -> bool:
    variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not variadic


def _is_context(parameter: inspect.Parameter) -> bool:
    # By its text, since a hint may name what was imported only for type checking.
    return parameter.name == "ctx" or ToolContext.__name__ in str(parameter.annotation)
