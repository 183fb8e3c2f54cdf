"""A tool that passes the conversation to another agent, within the same run."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from backtrail.errors import InvalidInput
from backtrail.tools.function import tool
from backtrail.tools.tool import Tool


class _Named(Protocol):
    @property
    def name(self) -> str: ...


@dataclass(frozen=True, kw_only=True, eq=False)
class Handoff(Tool):
    """The tool that `handoff` makes."""

    to: _Named | str

    @property
    def target(self) -> str:
        """The name of the agent that takes over."""
        return self.to if isinstance(self.to, str) else self.to.name


def handoff(
    to: _Named | str,
    description: str = "",
    *,
    name: str = "",
    approve: bool | Callable[..., bool] = False,
) -> Handoff:
    """Return a tool that lets another agent take over the run, with all of its history.

    To hand back to an agent that is defined later, give its name.
    """
    if not (isinstance(to, str) or hasattr(to, "as_tool")):
        raise InvalidInput(f"handoff takes an Agent or an agent's name, not {to!r:.80}.")
    target = to if isinstance(to, str) else to.name

    async def hand_over() -> str:
        return f"The agent {target} has taken over the conversation."

    shape = tool(hand_over)
    return Handoff(
        name=name or re.sub(r"[^A-Za-z0-9_-]", "_", f"transfer_to_{target}")[:64],
        description=description or f"Pass the conversation to the agent {target}.",
        parameters=shape.parameters,
        parse=shape.parse,
        run=shape.run,
        effect="read",
        breaker=None,
        approve=approve,
        to=to,
    )
