"""Shortens long names for a page, and keeps them distinct. Pure."""

from collections import Counter
from collections.abc import Iterable

from rich.cells import cell_len, set_cell_size

from backtrail.engine.workflows.steps import tool_name
from backtrail.events import Action
from backtrail.projections.report.text import one_line

_WHOLE = 200


def within(name: str, columns: int) -> str:
    """Shorten a name in the middle, since long names tend to differ at either end."""
    if cell_len(name := one_line(name, 20_000)) <= columns:
        return name
    half = (columns - 1) // 2
    return f"{set_cell_size(name, half).strip()}…{set_cell_size(name[::-1], half).strip()[::-1]}"


def labels(names: Iterable[str], columns: int) -> dict[str, str]:
    """Return each name shortened, unless it would then read the same as another."""
    short = {name: within(name, columns) for name in set(names)}
    uses = Counter(short.values())
    return {name: within(name, _WHOLE) if uses[text] > 1 else text for name, text in short.items()}


def called(action: Action) -> str:
    """Return a call's tool, or its workflow step if the tool's name is only a spelling of that."""
    return action.provider_id if tool_name(action.provider_id) == action.tool else action.tool
