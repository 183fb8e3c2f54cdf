"""Stores a result together with what ties it to the state that its node or tool was given."""

from collections.abc import Iterator
from copy import copy
from dataclasses import is_dataclass
from functools import cached_property
from typing import Any

from langchain_core.messages import BaseMessage
from pydantic import BaseModel

from backtrail.events import Json
from backtrail.integrations.langgraph.values import TYPE, dump, load

_CHANGES = "changes"
_SCALARS = frozenset({str, int, float, bool, type(None)})


class Given:
    """The input of a node or a tool, which a resume does not run again.

    Code may change its input in place, and LangGraph keeps that, so the change is stored. A result
    may also replace or remove a message by its id. Many ids are random, and others after a resume,
    so the message's path in the input is stored.
    """

    def __init__(self, input: object) -> None:
        self.input = input
        self._before: dict[str, object] | None = None

    def watch(self) -> None:
        """Note how the input is, before the code runs."""
        self._before = {path: copy(_contents(part)) for path, part in self._parts.items()}

    def changed(self) -> dict[str, object]:
        """Return the outermost parts that have changed since `watch`, by path."""
        found: dict[str, object] = {}
        outer = None
        for path, before in (self._before or {}).items():
            if not (outer and path.startswith(outer)) and before != _contents(self._parts[path]):
                found[outer := path] = self._parts[path]
        return found

    def dump(self, result: object) -> Json:
        """Return the code's result as JSON."""
        paths = {message.id: path for path, message in self._messages() if message.id}
        stored = dump(result, paths)
        if changed := self.changed():
            return {TYPE: _CHANGES, "parts": dump(changed, paths), "result": stored}
        return stored

    def load(self, stored: Json, messages: list[BaseMessage] | None = None) -> Any:
        """Return a stored result. If the code has not run here, its changes are made for it."""
        if not (isinstance(stored, dict) and stored.get(TYPE) == _CHANGES):
            return load(stored, self._id_at, messages)
        for path, new in load(stored["parts"], self._id_at, messages).items():
            if self._before is None and isinstance(old := self._parts.get(path), type(new)):
                contents = _contents(old)
                contents.clear()
                (contents.extend if isinstance(old, list) else contents.update)(_contents(new))
        return load(stored["result"], self._id_at, messages)

    @cached_property
    def _parts(self) -> dict[str, object]:
        return dict(_parts_in(self.input, ""))

    def _messages(self) -> Iterator[tuple[str, BaseMessage]]:
        return ((path, part) for path, part in self._parts.items() if isinstance(part, BaseMessage))

    def _id_at(self, path: str) -> str | None:
        part = self._parts.get(path)
        return part.id if isinstance(part, BaseMessage) else None


def _contents(value: Any) -> Any:
    """Return the container that holds a value's parts, or None if it cannot be changed."""
    if isinstance(value, list | dict | set):
        return value
    is_record = isinstance(value, BaseModel) or is_dataclass(type(value))
    return getattr(value, "__dict__", None) if is_record else None


def _parts_in(value: object, path: str) -> Iterator[tuple[str, object]]:
    """Yield all that can be changed inside a value, outer parts first. A message is one part."""
    contents = _contents(value)
    if not isinstance(contents, list | dict):
        return
    for key, part in list(contents.items() if isinstance(contents, dict) else enumerate(contents)):
        if type(part) not in _SCALARS and _contents(part) is not None:
            yield (inner := f"{path}{key}/"), part
            if not isinstance(part, BaseMessage):
                yield from _parts_in(part, inner)
