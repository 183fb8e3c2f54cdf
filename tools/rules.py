"""Calls a tool's `approve` and `key` rules with whatever their parameters name."""

import inspect
from collections.abc import Callable, Container
from types import SimpleNamespace
from typing import Any, TypeAlias

from backtrail.tools.context import ToolContext

BoundRule: TypeAlias = Callable[[dict[str, Any], Callable[[], ToolContext]], object]
"""Takes the arguments, and what makes the context if the rule asks for one."""


def bind_rule(rule: Callable[..., object], names: Container[str]) -> BoundRule:
    """Return the rule as a function of the call, or raise `TypeError`.

    A rule may name `ctx` and any of the tool's arguments. One other parameter gets them all.
    """
    try:
        parameters = list(inspect.signature(rule).parameters.values())
    except ValueError:  # such as operator.attrgetter
        return lambda args, _: rule(SimpleNamespace(**args))
    by_name = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    wanted = [p.name for p in by_name if p.name in names and p.name != "args"]
    contexts = [p.name for p in by_name if p.name not in wanted and _is_context(p)]
    rest = [p for p in parameters if p.name not in (*wanted, *contexts) and p.kind != p.VAR_KEYWORD]
    required = [p for p in rest if p.default is p.empty and p.kind != p.VAR_POSITIONAL]
    if len(required) > 1 or (wanted and required and required[0].name != "args"):
        raise TypeError(f"it takes `{required[-1].name}`")
    whole = next(iter(required or ([] if wanted or contexts else rest)), None)

    def call(args: dict[str, Any], context: Callable[[], ToolContext]) -> object:
        given = {name: args[name] for name in wanted if name in args}
        given |= {name: context() for name in contexts}
        if whole is None:
            return rule(**given)
        if whole in by_name:
            return rule(**given, **{whole.name: SimpleNamespace(**args)})
        return rule(SimpleNamespace(**args), **given)

    return call


def _is_context(parameter: inspect.Parameter) -> bool:
    return parameter.name == "ctx" or ToolContext.__name__ in str(parameter.annotation)
