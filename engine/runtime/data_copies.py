"""Typed copies of a run's working data: one for a tool to change, and one to compare it with.

Data mostly grows at the end of a list or a dict. The items that a call has left alone are set
aside, so they are neither checked again after it nor read again for the next.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import BaseModel

from backtrail.events import Json
from backtrail.events.reshaping import classes_in, dicts_in
from backtrail.events.values import restored_data

_UNCONSTRAINED = {"type", "items_schema", "keys_schema", "values_schema", "metadata", "strict"}


class Copies(NamedTuple):
    """The working data, or one field of it, in three forms."""

    stored: Any
    given: Any
    pristine: Any


SetAside = dict[str, Copies]
"""By field, the items that the last call left alone. Whoever uses them takes them out."""


def read(model: type[BaseModel], stored: Mapping[str, Json], aside: SetAside) -> Copies:
    """Return copies of the stored data, reading only what has not been set aside."""
    known = {name: old for name, old in aside.items() if _begins(stored.get(name), old.stored)}
    aside.clear()
    rest = {**stored, **{name: _after(stored[name], old.stored) for name, old in known.items()}}
    given, pristine = restored_data(model, rest), restored_data(model, rest)
    for name, old in known.items():
        vars(given)[name] = _joined(old.given, vars(given)[name])
        vars(pristine)[name] = _joined(old.pristine, vars(pristine)[name])
    return Copies(stored, given, pristine)


def set_aside(model: type[BaseModel], copies: Copies, aside: SetAside) -> Copies:
    """Move the items that a call has left alone to `aside`, and return the copies without them."""
    fields, (stored, given, pristine) = _independent_fields(model), copies
    if type(given) is not model:
        return copies
    stored, given, pristine = dict(stored), given.model_copy(), pristine.model_copy()
    for name in fields:
        old, new, in_log = vars(pristine)[name], vars(given).get(name), stored.get(name, ())
        if type(in_log) is type(old) and len(in_log) == len(old) and _begins(new, old):
            aside[name] = Copies(in_log, _first(new, len(old)), old)
            stored[name], vars(pristine)[name] = type(old)(), type(old)()
            vars(given)[name] = _after(new, old)
    return Copies(stored, given, pristine)


def are_equal(value: object, other: object) -> bool:
    """Compare two values, where a failure to compare counts as a difference."""
    with suppress(Exception):  # an array has no one truth value
        return bool(value == other)
    return False


@lru_cache(maxsize=256)
def compares_every_field(model: type[BaseModel]) -> bool:
    """Whether `==` can be trusted to find any change, as it cannot if a class defines its own."""
    classes = classes_in(model.__pydantic_core_schema__)
    return all(each.__eq__ is BaseModel.__eq__ for each in classes)  # type: ignore[comparison-overlap]


@lru_cache(maxsize=256)
def _independent_fields(model: type[BaseModel]) -> list[str]:
    """Name the lists and dicts whose items are valid or not whatever else the data holds."""
    whole: Any = model.__pydantic_core_schema__
    schema = whole["schema"] if whole["type"] == "definitions" else whole
    sees_other_fields = any(
        part.get("type") == "with-info"
        or part.get("is_field_serializer") is True
        or part.get("default_factory_takes_data") is True
        for part in dicts_in(whole)
    )
    if sees_other_fields or schema["type"] != "model" or not compares_every_field(model):
        return []
    inner = schema["schema"]
    has_hooks = any(map(schema.get, ("post_init", "custom_init", "serialization")))
    if has_hooks or inner["type"] != "model-fields" or inner.get("computed_fields"):
        return []
    return [name for name, field in inner["fields"].items() if _is_plain_collection(field)]


def _is_plain_collection(field: Mapping[str, Any]) -> bool:
    schema = field["schema"]["schema"] if field["schema"]["type"] == "default" else field["schema"]
    is_left_out = any(key.startswith("serialization_exclude") and field[key] for key in field)
    return (
        schema["type"] in ("list", "dict") and schema.keys() <= _UNCONSTRAINED and not is_left_out
    )


def _begins(items: Any, start: Any) -> bool:
    return type(items) is type(start) and are_equal(_first(items, len(start)), start)


def _first(items: Any, count: int) -> Any:
    return items[:count] if isinstance(items, list) else dict(list(items.items())[:count])


def _after(items: Any, start: Any) -> Any:
    count = len(start)
    return items[count:] if isinstance(items, list) else dict(list(items.items())[count:])


def _joined(start: Any, rest: Any) -> Any:
    return start + rest if isinstance(start, list) else start | rest
