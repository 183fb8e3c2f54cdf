"""Records what a run's code sets in its context, and sets it again in a resumed run.

What `deps` gives is never stored, so neither is a list, a dict or a model that it has filled. The
context may be shared between runs, so a field is set only if `deps` gave it the value that it had
before the run first changed it.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple, TypeAlias, get_type_hints

from pydantic import BaseModel, PydanticUserError, TypeAdapter
from pydantic_core import to_json

from backtrail.events import Json
from backtrail.events.values import restored, storable
from backtrail.tools.secrets.http_credentials import Scrubber

Changes: TypeAlias = Mapping[str, Json]
"""By field: its `value`, a `version` that orders parallel calls, and a digest of what it `was`."""
_MAX_KEYS = 1000
"""A larger dict is a table, and to go through it would slow every step."""


class ContextData(BaseModel):
    """Holds the changes as working data, since that is stored together with a call's result."""

    context: dict[str, Any] = {}


class _Field(NamedTuple):
    value: object
    content: bytes | None = None
    """Only in a pydantic model, which owns its lists. Another context may hold a shared one."""


class ContextFields:
    """Follows the public fields of a context object, or the keys of a dict."""

    def __init__(self, context: Any, of_earlier_runs: Changes) -> None:
        self._context = context
        self._given = self._seen = self._look()
        self._filled = {name for name, field in self._given.items() if _is_filled(field.value)}
        self.latest: dict[str, Json] = {}
        self._was: dict[str, str] = {}
        self.restore(of_earlier_runs)
        self._was.clear()  # `deps` may give this run other values than it gave those

    def changes(self) -> Changes:
        """Return the fields that have changed since the last look, if they can be restored."""
        before, self._seen, found = self._seen, self._look(), {}
        for name, now in self._seen.items():
            old = before.get(name)
            is_same = old and old.value is now.value and old.content == now.content
            if is_same or name in self._filled:
                continue
            with suppress(ValueError, TypeError):  # a client, or anything else that is not data
                value = storable(now.value)
                if self._typed(name, value) == now.value and not _has_credential(name, value):
                    was = self._was.get(name) or self._digest(name)
                    found[name] = {"value": value, "version": self._version(name) + 1, "was": was}
        self.latest |= found
        return found

    def restore(self, changes: Changes) -> None:
        """Set the fields for which these changes are news."""
        for name, change in changes.items():
            if change["version"] <= self._version(name):
                continue
            self.latest[name], self._was[name] = change, change["was"]
            if change["was"] == self._digest(name):
                value = self._typed(name, storable(change["value"]))
                if isinstance(self._context, dict):
                    self._context[name] = value
                else:
                    setattr(self._context, name, value)
                self._seen = self._seen | {name: self._field(value)}

    def _look(self) -> dict[str, _Field]:
        context = self._context
        if isinstance(context, dict) and len(context) > _MAX_KEYS:
            return {}
        if is_dataclass(context):
            found = {each.name: getattr(context, each.name, None) for each in fields(context)}
        else:
            found = dict(context if isinstance(context, dict) else getattr(context, "__dict__", {}))
        return {
            name: self._field(value)
            for name, value in found.items()
            # To look at an iterator, such as a file, would use it up.
            if isinstance(name, str) and name[:1] != "_" and not isinstance(value, Iterator)
        }

    def _field(self, value: object) -> _Field:
        return _Field(value, _content(value) if isinstance(self._context, BaseModel) else None)

    def _version(self, name: str) -> int:
        return int(self.latest[name]["version"]) if name in self.latest else 0

    def _digest(self, name: str) -> str:
        given = self._given.get(name, _Field(None))
        return sha256(given.content or _content(given.value)).hexdigest()[:8]

    def _typed(self, name: str, value: Json) -> object:
        kind: Any = type(self._context)
        return restored(_adapter(kind, name), value)


def _is_filled(value: object) -> bool:
    has_parts = isinstance(value, Collection | BaseModel) or is_dataclass(value)
    return has_parts and not isinstance(value, str) and bool(value)


def _has_credential(name: str, value: Json) -> bool:
    """A marker in its place would be restored as if it were the credential."""
    content = to_json({name: value})
    return Scrubber().data(content) != content


def _content(value: object) -> bytes:
    with suppress(ValueError):
        return to_json(value, fallback=lambda _: None)
    return b"null"


@lru_cache(maxsize=1024)
def _adapter(kind: type, name: str) -> TypeAdapter[Any]:
    with suppress(KeyError, NameError, PydanticUserError):
        if issubclass(kind, BaseModel):
            hint: Any = kind.model_fields[name].annotation
            return TypeAdapter(hint)
        return TypeAdapter(get_type_hints(kind)[name])
    return TypeAdapter(Any)
