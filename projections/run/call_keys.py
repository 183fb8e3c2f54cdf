"""When two calls are the same call."""

from collections.abc import Hashable

from backtrail.events import Action, Json, RecordedWrite
from backtrail.projections.run.state import Step


def call_key(call: Action | RecordedWrite) -> Hashable:
    """The same for 5 and 5.0, and for any order of arguments."""
    return call.tool, _frozen(call.args)


def step_key(step: Step) -> Hashable:
    return tuple(map(call_key, step.actions))


def _frozen(value: Json) -> Hashable:
    if isinstance(value, dict):
        return frozenset((name, _frozen(item)) for name, item in value.items())
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
