"""All that is used of the OpenAI Agents SDK beyond its documented interface.

A handoff and an agent's tool hide the agent behind them. The extra `openai-agents` caps the SDK's
version, and tests cover each function. Where nothing is found, the callers take the safe way.
"""

from functools import partial
from types import FunctionType
from typing import Any

from agents import Agent, FunctionTool, Handoff

from backtrail.integrations.harmless import closure


def made_with(handoff: Handoff[Any, Any]) -> tuple[Agent[Any] | None, object]:
    """Return the `agent` and `on_handoff` that `handoff()` got, or else None and what it runs."""
    invoke = handoff.on_invoke_handoff
    for function in invoke.args if isinstance(invoke, partial) else ():
        held: dict[str, Any] = closure(function) if isinstance(function, FunctionType) else {}
        if isinstance(held.get("agent"), Agent) and "on_handoff" in held:
            return held["agent"], held["on_handoff"]
    return None, invoke


def agent_of(tool: FunctionTool) -> Agent[Any] | None:
    """Return the agent that `as_tool` made the tool from. Its model gives the tokens a price."""
    return next((each for each in vars(tool).values() if isinstance(each, Agent)), None)
