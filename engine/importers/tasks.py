"""The task that a run tried, and the calls that a right run of it makes."""

from backtrail.engine.importers.fields import (
    Fields,
    as_object,
    brief,
    fingerprint,
    first,
    label,
    parsed,
)
from backtrail.errors import InvalidInput
from backtrail.events import ExpectedCall, Json
from backtrail.events.values import storable

_OWN_TASK_KEYS = ("task_id", "taskId", "instance_id")
_ARGUMENT_KEYS = ("arguments", "kwargs", "args", "input", "parameters")
_LONGEST_NAME = 200


def task_name(value: Json) -> str:
    """Return a task's name. A long text, or an object with no id, is named by its hash."""
    fields = as_object(value)
    name = label({"": value}, "") or label(fields, *_OWN_TASK_KEYS, "id")
    if name and (suite := label(fields, "task_name")):  # each suite counts from the start
        name = f"{suite}/{name}"
    if value in (None, "") or 0 < len(name) <= _LONGEST_NAME:
        return name
    return fingerprint(value)


def own_task(record: Fields) -> str:
    """Return the task that a record names: by its id if it has one, else by `task`."""
    return task_name(label(record, *_OWN_TASK_KEYS) or record.get("task"))


def expected_calls(field: str, value: Json) -> tuple[ExpectedCall, ...] | None:
    """Return the calls that a field lists. An empty list expects none; null says nothing."""
    if (listed := parsed(value)) is None:
        return None
    if not isinstance(listed, list):
        raise InvalidInput(f"{field} is {brief(value)}; expected a list of calls")
    return tuple(_expected_call(field, item) for item in listed)


def lists_calls(value: Json) -> bool:
    """Tell whether the value lists calls, and not, say, the answers that a grader accepts."""
    return isinstance(value, list) and all(_tool(as_object(item)) for item in value)


def _expected_call(field: str, item: Json) -> ExpectedCall:
    call = {"name": item} if isinstance(item, str) else as_object(item)
    arguments = parsed(first(as_object(call.get("function")) or call, *_ARGUMENT_KEYS))
    if not _tool(call) or not isinstance(arguments, dict | None):
        raise InvalidInput(
            f"{field} holds {brief(item)}; expected a call such as "
            '{"name": "refund", "arguments": {"amount": 40}}'
        )
    return ExpectedCall(name=storable(_tool(call)), arguments=storable(arguments))


def _tool(call: Fields) -> str:
    return label(as_object(call.get("function")) or call, "name", "tool", "tool_name", "function")
