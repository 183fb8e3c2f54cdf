"""A call's arguments: checked, completed with defaults, and shown to the tool's rules. Pure."""

from collections.abc import Callable
from contextlib import suppress

from pydantic_core import to_json

from backtrail.engine.agents.agent import Agent, with_secrets
from backtrail.events import Action, Error, Json
from backtrail.events.errors import explain, make_error
from backtrail.events.values import map_text, restored_data, storable
from backtrail.projections.run.state import RunState
from backtrail.tools.context import ToolContext, current_deps
from backtrail.tools.secrets.masking import mask, refuse_in_name
from backtrail.tools.tool import Arguments, Tool

NO_DEPS = "NoDeps"
"""A rule failed where the run's dependencies are not open, as in a replay."""


def arguments(tool: Tool, args: Json) -> Arguments:
    """Return the values that the tool is called with."""
    if not isinstance(args, dict):
        raise ValueError("they must be a JSON object")
    return tool.parse(with_secrets(tool, args))


def recorded_args(tool: Tool, action: Action) -> Json:
    """Return a call's arguments, with those of its recorded defaults that this tool takes."""
    if not action.defaults:
        return action.args
    taken = tool.parameters.get("properties", {}).keys() | action.args.keys()
    return {name: value for name, value in action.bound_args.items() if name in taken}


def defaults(tool: Tool, given: dict[str, Json], parsed: Arguments) -> dict[str, Json] | None:
    """Return the arguments that the tool's defaults add to, at any depth, as JSON.

    A default that would not come back whole from the log, such as a client or a secret, is left
    to the tool.
    """
    found = {}
    for name, value in parsed.items():
        if name in given and not isinstance(given[name], dict | list):
            continue
        with suppress(Exception):  # converting and validating run the user's code
            whole = _completed(given[name], storable(value)) if name in given else storable(value)
            is_new = name not in given or to_json(whole) != to_json(given[name])
            if is_new and map_text(whole, mask) == whole:
                found[name] = whole
    if found and not _come_back(tool, given, found, parsed):
        found = {k: v for k, v in found.items() if _come_back(tool, given, {k: v}, parsed)}
    return found or None


def _come_back(tool: Tool, given: dict[str, Json], added: dict[str, Json], was: Arguments) -> bool:
    with suppress(Exception):
        now = arguments(tool, given | added)
        return all(now[name] == was[name] for name in added)
    return False


def _completed(given: Json, whole: Json) -> Json:
    if isinstance(given, dict) and isinstance(whole, dict):
        return whole | {key: _completed(item, whole.get(key)) for key, item in given.items()}
    if isinstance(given, list) and isinstance(whole, list) and len(given) == len(whole):
        return list(map(_completed, given, whole))
    return given


def needs_approval(tool: Tool, args: Arguments, ctx: Callable[[], ToolContext]) -> bool:
    """Ask the tool's `approve` rule."""
    if "approve" not in tool.rules:
        return bool(tool.approve)
    gated = tool.rules["approve"](args, ctx)
    if gated is None:  # a forgotten `return` must not let a write by
        raise TypeError("`approve` returned None, not True or False")
    return bool(gated)


def business_key(tool: Tool, args: Arguments, ctx: Callable[[], ToolContext]) -> str | None:
    """Ask the tool's `key` rule."""
    key = tool.rules["key"](args, ctx) if tool.key else None
    refuse_in_name("business key", str(key), tool.secrets)
    return None if key is None else storable(str(key))


def rule_context(agent: Agent, run: RunState, call_id: str) -> ToolContext:
    """Return the `ctx` of a rule, which sees the run before the call."""
    ctx = ToolContext(run.id, call_id, run_started_at=run.started_at, run=run)
    if agent.data:
        ctx.data = restored_data(agent.data, run.data)
    return ctx


def invalid_arguments(tool: str, cause: Exception) -> Error:
    """Return the error of a call whose arguments the tool does not accept."""
    message = f"Invalid arguments for {tool}: {explain(cause)}"
    return make_error("thought", "invalid_input", "InvalidArguments", message)


def broken_rule(agent: Agent, tool: Tool, cause: Exception) -> Error:
    """Return the error of a call whose `approve` or `key` rule raised."""
    name = NO_DEPS if agent.deps and not current_deps.get() else "BrokenRule"
    message = f"The `approve` or `key` rule of {tool.name} failed: {cause!r}."
    return make_error("flow", "internal", name, message)
