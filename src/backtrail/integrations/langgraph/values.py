"""A node's or a tool's result as JSON, and back. Nothing is pickled, so secrets can be masked."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import lru_cache
from typing import Any
from uuid import uuid4

from langchain_core.messages import BaseMessage
from langgraph.types import Command, Overwrite, Send
from pydantic import BaseModel, PydanticUserError, TypeAdapter

from backtrail.events import Json
from backtrail.events.values import UnstorableValue, restored, storable

TYPE = "$type"
_FIELDS: dict[type, tuple[str, ...]] = {
    Command: ("graph", "update", "resume", "goto"),
    Send: ("node", "arg"),
    Overwrite: ("value",),
}
_COLLECTIONS = tuple, set, frozenset
_BY_NAME: dict[str, type] = {kind.__name__: kind for kind in (*_FIELDS, *_COLLECTIONS)}

_adapter: Callable[[Any], TypeAdapter[Any]] = lru_cache(maxsize=256)(TypeAdapter)
_classes: dict[str, type] = {}
"""Those that this process has stored, since one that is defined in a function has no path."""


def dump(value: Any, paths: Mapping[str, str]) -> Json:
    """Return a value as JSON that names its types. `paths` has the input's messages, by id."""
    kind = type(value)
    if value is None or kind in (str, int, bool, float):
        return value
    if kind is list:
        return [dump(item, paths) for item in value]
    if isinstance(value, dict):
        if TYPE not in value and all(type(key) is str for key in value):
            return {key: dump(item, paths) for key, item in value.items()}
        return {TYPE: "dict", "value": [dump(list(pair), paths) for pair in value.items()]}
    if kind in _COLLECTIONS:
        return {TYPE: kind.__name__, "value": dump(list(value), paths)}
    if kind in _FIELDS:
        held = {name: getattr(value, name) for name in _FIELDS[kind]}
        return {TYPE: kind.__name__, "value": dump(held, paths)}
    if isinstance(value, str) and not isinstance(value, Enum):  # such as a message's `text`
        return str(value)
    name = f"{kind.__module__}:{kind.__qualname__}"
    _classes[name] = kind
    if isinstance(value, BaseMessage):
        value.id = value.id or str(uuid4())  # or each resume would give it another
        place = {"path": paths[value.id]} if value.id in paths else {}
        return {TYPE: name, "fields": dump(dict(value), paths), **place}
    if isinstance(value, BaseModel):  # as an update, it leaves alone a None that was never set
        given = sorted(value.model_fields_set)
        return {TYPE: name, "fields": dump(dict(value), paths), "set": given}
    if is_dataclass(kind):
        held = {field.name: getattr(value, field.name) for field in fields(value)}
        return {TYPE: name, "fields": dump(held, paths)}
    try:
        _adapter(kind)
    except PydanticUserError:
        raise UnstorableValue(f"a graph's state cannot hold a {name}: it is not JSON") from None
    return {TYPE: name, "value": storable(value)}


def load(
    stored: Json, id_at: Callable[[str], str | None], messages: list[BaseMessage] | None = None
) -> Any:
    """Return the value that `dump` was given. Its `messages` are collected on the way."""
    if isinstance(stored, list):
        return [load(item, id_at, messages) for item in stored]
    if not isinstance(stored, dict):
        return stored
    if TYPE not in stored:
        return {key: load(item, id_at, messages) for key, item in stored.items()}
    name = stored[TYPE]
    if name == "dict":
        return dict(load(stored["value"], id_at, messages))
    if kind := _BY_NAME.get(name):
        value = load(stored["value"], id_at, messages)
        return kind(**value) if kind in _FIELDS else kind(value)
    kind = _class_named(name)
    if "fields" not in stored:
        return restored(_adapter(kind), stored["value"])
    # Its validators, or its `__post_init__`, have run once.
    held = load(stored["fields"], id_at, messages)
    if not issubclass(kind, BaseModel):
        value = object.__new__(kind)
        for key, item in held.items():
            object.__setattr__(value, key, item)
        return value
    value = kind.model_construct(set(stored.get("set", held)), **held)
    if isinstance(value, BaseMessage):
        value.id = ("path" in stored and id_at(stored["path"])) or value.id
        if messages is not None:
            messages.append(value)
    return value


def _class_named(name: str) -> type:
    """Only classes that are loaded already: the log never decides what is imported."""
    if name not in _classes:
        module, _, path = name.partition(":")
        found: object = sys.modules.get(module)
        for part in path.split("."):
            found = getattr(found, "__dict__", {}).get(part)
        _classes[name] = found if isinstance(found, type) else _moved(name)
    return _classes[name]


def _moved(name: str) -> type:
    """Find a class by its own name. A script's are in `__main__`, and a worker's are not."""
    classes: list[type] = [object]
    for each in classes:
        classes += type.__subclasses__(each)
    found = {each for each in classes if each.__qualname__ == name.partition(":")[2]}
    if len(found) != 1:
        raise LookupError(f"The log holds a {name}, and {len(found)} classes now have that name.")
    return found.pop()
