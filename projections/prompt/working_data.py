"""How the model is told of the working data.

Each change is told where it happened, and stays there. So a prompt only grows at its end, which
keeps a provider's cache warm and its thinking valid.
"""

from bisect import bisect_left
from collections.abc import Mapping
from functools import reduce
from operator import attrgetter

from backtrail.events import ADDED, Json
from backtrail.events.values import as_text
from backtrail.projections.run.evolve import changed_data
from backtrail.projections.run.state import RunState

_STEPS = attrgetter("steps")


def data_notice(run: RunState, steps: int, whole: bool = False) -> str:
    """Word what became of the data after this many steps, or return "" if nothing did.

    Large data is told by its changes, unless `whole` says that the earlier notices are gone.
    """
    if not (history := run.data_history):
        return ""
    start = 0 if whole else bisect_left(history, steps, key=_STEPS)
    changes = [history[n] for n in range(start, bisect_left(history, steps + 1, key=_STEPS))]
    if not changes:
        return ""
    if changes[-1].result is not None:
        return whole_data(changes[-1].result)
    if start == 0:
        nothing: dict[str, Json] = {}
        return whole_data(reduce(changed_data, (dict(each.fields) for each in changes), nothing))
    lines = (
        f"{name.removesuffix(ADDED)} {'gained' if name.endswith(ADDED) else 'is now'} "
        f"{as_text(value)}"
        for change in changes
        for name, value in change.fields.items()
    )
    return "\n".join(("[System notice] The task's working data has changed:", *lines))


def whole_data(data: Mapping[str, Json] | None) -> str:
    """Word all of the data, or return "" if there is none."""
    return f"[System notice] The task's working data: {as_text(data)}" if data else ""
