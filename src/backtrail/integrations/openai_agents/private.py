"""All that is used of the OpenAI Agents SDK beyond its documented interface.

A handoff and an agent's tool hide the agent behind them. The extra `openai-agents` caps the SDK's
version, and tests cover each function. Where nothing is found, the callers take the safe way.
"""

from collections.abc import Callable
from copy import copy
from functools import partial
from types import CellType, FunctionType
from typing import Any, cast

from agents import Agent, FunctionTool, Handoff

from backtrail.integrations.harmless import closure

_ACTING_OPTIONS = (
    "on_stream",
    "run_config",
    "hooks",
    "session",
    "conversation_id",
    "previous_response_id",
)


def made_with(handoff: Handoff[Any, Any]) -> tuple[Agent[Any] | None, object]:
    """Return the `agent` and `on_handoff` that `handoff()` got, or else None and what it runs."""
    invoke = handoff.on_invoke_handoff
    for function in invoke.args if isinstance(invoke, partial) else ():
        held: dict[str, Any] = closure(function) if isinstance(function, FunctionType) else {}
        if isinstance(held.get("agent"), Agent) and "on_handoff" in held:
            return held["agent"], held["on_handoff"]
    return None, invoke


def agent_of(tool: FunctionTool) -> Agent[Any] | None:
    """Return the agent that `as_tool` made the tool from."""
    return next((each for each in vars(tool).values() if isinstance(each, Agent)), None)


def with_agent(tool: FunctionTool, replaced: Callable[[Any], Agent[Any]]) -> FunctionTool | None:
    """Return a copy of an agent's tool that runs `replaced(agent)` in its place.

    Return None if `as_tool` was given an option that acts outside that agent.
    """
    twin: Any = copy(tool)
    run: Any = getattr(twin.on_invoke_tool, "_invoke_tool_impl", None)
    held = closure(run) if isinstance(run, FunctionType) else {}
    if "self" not in held or any(held[option] is not None for option in _ACTING_OPTIONS):
        return None
    twin._agent_instance = held["self"] = replaced(held["self"])
    cells = tuple(CellType(held[name]) for name in run.__code__.co_freevars)
    twin.on_invoke_tool._invoke_tool_impl = FunctionType(
        run.__code__, run.__globals__, closure=cells
    )
    return cast(FunctionTool, twin)
