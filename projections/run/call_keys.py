"""Keys that tell whether two calls are the same call."""

from collections.abc import Hashable

from backtrail.events import Action, Json, RecordedWrite
from backtrail.projections.run.state import Step


def call_key(call: Action | RecordedWrite) -> Hashable:
    """Return a call's tool and arguments as a key. Argument order, and 5 or 5.0, do not count."""
    return call.tool, _frozen(call.args)


def step_key(step: Step) -> Hashable:
    """Return a key that is equal for steps that make the same calls in the same order."""
    return tuple(map(call_key, step.actions))


def _frozen(value: Json) -> Hashable:
    if isinstance(value, dict):
        return frozenset((name, _frozen(item)) for name, item in value.items())
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
