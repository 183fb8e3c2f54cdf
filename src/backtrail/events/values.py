"""Turn whatever a model, tool or user produced into plain JSON, or refuse it by name.

The result survives a round trip through the log unchanged, so live and resumed runs agree.
"""

import math
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from numbers import Integral, Rational, Real
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from backtrail.errors import InvalidInput
from backtrail.events.base import Json
from backtrail.events.reshaping import has_one_reading, reshaped

T = TypeVar("T")

MAX_VALUE_SIZE = 64 * 2**20
"""Characters of text, plus `_ITEM_SIZE` for each item."""
MAX_NESTING = 100
_ITEM_SIZE = 16
_IMAGE_TYPES = "image/png", "image/jpeg", "image/gif", "image/webp"
_MAX_INT_BITS = 14_000  # JSON parsers refuse integers of over 4,300 digits


class UnstorableValue(InvalidInput):
    """A value is too large, too deep, or of a type that JSON cannot hold."""


@dataclass(frozen=True)
class Image:
    """Anywhere in a tool's result, it is shown to the model as a picture."""

    media_type: str
    base64: str

    @classmethod
    def of(cls, data: bytes, media_type: str = "image/png") -> "Image":
        return cls(media_type, b64encode(data).decode())

    @classmethod
    def stored_as(cls, value: Json) -> "Image | None":
        if not (isinstance(value, dict) and value.keys() == {"media_type", "base64"}):
            return None
        known = value["media_type"] in _IMAGE_TYPES and isinstance(value["base64"], str)
        return cls(**value) if known else None


def storable(value: object) -> Json:
    """Return a value as plain JSON, or raise `UnstorableValue`."""
    if type(value) is str and len(value) <= MAX_VALUE_SIZE:
        return valid_text(value)
    try:
        return _Walk().convert(value, 0)
    except UnstorableValue:
        raise
    except Exception as error:  # conversion runs the value's own code, which may raise anything
        raise UnstorableValue(f"the value cannot be stored as JSON: {error}") from error


def restored(adapter: TypeAdapter[T], stored: Json) -> T:
    """Return stored JSON as a value of the adapter's type, or raise a `ValidationError`.

    It reads what `storable` writes, and also JSON that follows the type's own schema.
    """
    if has_one_reading(adapter):
        with suppress(ValidationError):
            return adapter.validate_json(to_json(stored))
    value: T = reshaped(adapter.core_schema, stored).validated(adapter)
    return value


def restored_data(model: type[BaseModel], data: object) -> BaseModel:
    """Return stored working data. A field's name comes before another's alias of that spelling."""
    if has_one_reading(model):
        with suppress(ValidationError):
            return model.model_validate_json(to_json(data or {}))
    fitted = reshaped(model.__pydantic_core_schema__, data or {}, by_name=True)
    typed: BaseModel = fitted.validated(model.__pydantic_validator__)
    return typed


def valid_text(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot hold."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def as_text(value: Json) -> str:
    """Return text as it is, and any other value as JSON."""
    return value if isinstance(value, str) else to_json(value).decode()


def map_text(value: Json, change: Callable[[str], str]) -> Json:
    """Apply `change` to every string in a value, keys included."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        items: dict[str, Json] = {}
        for place, (key, item) in enumerate(value.items(), 1):
            key = change(key)
            while key in items:  # two keys that are masked alike must both keep their items
                key = f"{key} ({place})"
            items[key] = map_text(item, change)
        return items
    if isinstance(value, (list, tuple)):
        return [map_text(item, change) for item in value]
    return value


def map_leaves(value: object, change: Callable[[Any], object]) -> object:
    """Apply `change` to all that nested dicts, lists and tuples hold. Iterators become lists."""
    room = MAX_VALUE_SIZE // _ITEM_SIZE

    def walk(part: Any, depth: int) -> object:
        nonlocal room
        if (room := room - 1) < 0:
            raise UnstorableValue(f"the value is over the limit of {MAX_VALUE_SIZE >> 20} MiB")
        if depth > MAX_NESTING:
            raise UnstorableValue(f"the value holds itself, or nests over {MAX_NESTING} levels")
        if type(part) is dict:
            return {key: walk(item, depth + 1) for key, item in part.items()}
        if type(part) in (list, tuple) or isinstance(part, Iterator):
            items = [walk(item, depth + 1) for item in part]
            return tuple(items) if type(part) is tuple else items
        return change(part)

    return walk(value, 0)


class _Walk:
    def __init__(self) -> None:
        self.room = MAX_VALUE_SIZE

    def convert(self, value: object, depth: int) -> Json:
        self.room -= _ITEM_SIZE + (len(value) if isinstance(value, (str, bytes)) else 0)
        if self.room < 0:
            raise UnstorableValue(f"the value is over the limit of {MAX_VALUE_SIZE >> 20} MiB")
        if type(value) is str:
            return valid_text(value)
        if value is None or type(value) is bool:
            return value
        if type(value) is int:
            if value.bit_length() > _MAX_INT_BITS:
                raise UnstorableValue(f"an integer is over the limit of {_MAX_INT_BITS} bits")
            return value
        if type(value) is float:
            return value if math.isfinite(value) else to_json(value).decode()
        if depth >= MAX_NESTING:
            raise UnstorableValue(f"the value holds itself, or nests over {MAX_NESTING} levels")
        depth += 1
        if isinstance(value, (dict, Mapping)):
            items = {}
            for key, item in value.items():
                if type(key) is str and key.isascii():
                    self.room -= _ITEM_SIZE + len(key)
                    items[key] = self.convert(item, depth)
                else:
                    items[as_text(self.convert(key, depth))] = self.convert(item, depth)
            if len(items) != len(value):
                raise UnstorableValue("two keys of a mapping are the same once written as text")
            return items
        if isinstance(value, (list, tuple, Iterator)):
            return [self.convert(item, depth) for item in value]
        if isinstance(value, set | frozenset):
            return sorted((self.convert(item, depth) for item in value), key=to_json)
        try:
            return self.convert(_simplified(value), depth)
        except PydanticSerializationError:
            if not isinstance(value, BaseModel):
                raise
            # A field's type may have a serializer for JSON only.
            return self.convert(value.model_dump(mode="json", by_alias=True), depth)


def _simplified(value: Any) -> object:
    if isinstance(value, bytes | bytearray | memoryview):
        try:
            return str(value, "utf-8")
        except UnicodeDecodeError:
            return {"base64": b64encode(value).decode()}
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
        return None
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, BaseModel):
        return value.model_dump(by_alias=True)
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    for plain in (str, int, float):
        if isinstance(value, plain):
            return plain(value)
    return _from_data_library(value)


def _from_data_library(value: Any) -> object:
    """Convert the scalars and arrays of NumPy, pandas, Arrow and the like, importing none."""
    if type(value).__name__ == "Series" and hasattr(value, "index"):
        is_labelled = list(value.index) != list(range(len(value)))
        if is_labelled and not value.index.is_unique:
            raise UnstorableValue("a Series repeats a label. Use .tolist() or .reset_index()")
        return value.to_dict() if is_labelled else value.tolist()
    if getattr(getattr(value, "dtype", None), "kind", None) in ("M", "m"):
        return value.astype(str).tolist()  # as numbers, times would lose their unit
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real) and not isinstance(value, Rational):
        return float(value)
    for method in ("tolist", "to_list", "to_pylist", "as_py"):
        if hasattr(type(value), method):
            return getattr(value, method)()
    return to_jsonable_python(value)
