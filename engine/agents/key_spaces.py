"""Refuses two different tools that would share business keys only because they share a name."""

from collections.abc import Iterable
from contextlib import suppress

from backtrail.engine.agents.agent import Agent
from backtrail.errors import InvalidInput
from backtrail.tools.tool import Tool


class KeySpaces:
    """Tracks an app's keyed tools, to refuse clashes. A new agent version may replace its own."""

    def __init__(self) -> None:
        self._users: dict[str, dict[str, Tool]] = {}

    def add(self, agents: Iterable[Agent]) -> None:
        for agent, tool in ((a.name, tool) for a in agents for tool in a.tools if tool.key):
            space = tool.key_space or tool.name
            users = self._users.setdefault(space, {})
            for other_agent, other in users.items():
                on_purpose = tool.key_space or other.key_space
                if not (on_purpose or other_agent == agent or _origin(tool) == _origin(other)):
                    raise InvalidInput(
                        f"The agents {other_agent} and {agent} have different tools called "
                        f"{tool.name}, and one's business keys would stop the other's writes. Give "
                        f'one a key_space="..." of its own, or key_space="{space}" to share keys.'
                    )
            users[agent] = tool


def _origin(tool: Tool) -> list[object]:
    """The code behind a tool, and the objects that it is bound to."""
    function = getattr(tool, "function", tool.run)
    bound = [getattr(function, "__self__", None), *(getattr(function, "__defaults__", None) or ())]
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # a variable that has no value yet
            bound.append(cell.cell_contents)
    return [getattr(function, "__code__", function), *map(id, bound)]
