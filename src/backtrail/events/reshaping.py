"""Rewrites JSON into the shape that a type's validator takes.

Pydantic does not read all that it writes: it writes serialization aliases and computed fields,
and reads validation aliases. This follows a type's core schema to bridge the two. What the
validator already takes stays as it is, so a model's arguments and stored values share one reader.
"""

from base64 import b64decode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from pydantic import BaseModel, TypeAdapter
from pydantic_core import SchemaValidator, core_schema, from_json, to_json

from backtrail.events.base import Json

Schema: TypeAlias = Mapping[str, Any]
Path: TypeAlias = list[str | int]

_RECORDS = "model-fields", "typed-dict", "dataclass-args"
_SEQUENCES = "list", "set", "frozenset", "generator", "deque", "tuple", "named-tuple", "arguments"
_CONTAINERS = *_RECORDS, *_SEQUENCES, "dict", "ordered-dict", "counter", "frozendict"
_INNER = "schema", "json_schema", "lax_schema", "arguments_schema"
_AMBIGUOUS = {
    "union",
    "tagged-union",
    "json",
    "bytes",
    "generator",
    "function-before",
    "function-wrap",
}
_RENAMING = {"validation_alias", "serialization_alias", "property_name"}
_NOT_FINITE = "NaN", "Infinity", "-Infinity"


class Reshaped(NamedTuple):
    """JSON as a validator takes it."""

    data: Any
    has_bytes: bool = False
    """It holds bytes that are not text, so it is no longer JSON."""
    unknown: int = 0
    """How many of its keys the type has no field for."""

    def validated(self, validator: Any, **options: Any) -> Any:
        """Return what a `TypeAdapter` or a `SchemaValidator` makes of the data."""
        if self.has_bytes:
            return validator.validate_python(deepcopy(self.data), strict=False, **options)
        return validator.validate_json(to_json(self.data), **options)


def reshaped(schema: Schema, data: Json, *, by_name: bool = False) -> Reshaped:
    """Return `data` in the shape that the core schema takes.

    With `by_name`, a key is first taken for a field's name, and only then for an alias.
    """
    return _Reshaper(by_name).fit(schema, data, {})


@lru_cache(maxsize=4096)
def has_one_reading(kind: TypeAdapter[Any] | type[BaseModel]) -> bool:
    """Whether reshaping leaves alone all that this type accepts, so that it may be tried first."""
    schema = kind.core_schema if isinstance(kind, TypeAdapter) else kind.__pydantic_core_schema__
    return not any(
        part.get("type") in _AMBIGUOUS or part.keys() & _RENAMING or part.get("init") is False
        for part in dicts_in(schema)
        if isinstance(part.get("type"), str)
    )


def classes_in(schema: object) -> Iterator[type]:
    """Yield the models and dataclasses that a core schema mentions."""
    kinds = "model", "dataclass"
    return (part["cls"] for part in dicts_in(schema) if part.get("type") in kinds)


def dicts_in(schema: object) -> Iterator[dict[str, Any]]:
    """Yield every dict in a core schema, at any depth."""
    if isinstance(schema, dict):
        yield schema
        schema = list(schema.values())
    for part in schema if isinstance(schema, list | tuple) else ():
        yield from dicts_in(part)


class _Reshaper:
    def __init__(self, by_name: bool) -> None:
        self.by_name = by_name
        self.definitions: dict[str, Any] = {}
        # Without it, a recursive union would take exponential time. It keeps each id's object.
        self.chosen: dict[tuple[int, int], tuple[Json, Reshaped]] = {}

    def fit(self, schema: Schema, data: Json, config: Schema) -> Reshaped:
        kind = schema["type"]
        if not isinstance(data, str | dict | list):
            return Reshaped(data)
        if kind == "definitions":
            self.definitions |= {each["ref"]: each for each in schema["definitions"]}
        elif kind == "definition-ref":
            return self.fit(self.definitions[schema["schema_ref"]], data, config)
        elif kind in ("union", "tagged-union"):
            if (key := (id(schema), id(data))) not in self.chosen:
                self.chosen[key] = data, self._best_choice(schema, data, config)
            return self.chosen[key][1]
        elif kind == "json":
            return Reshaped(data if isinstance(data, str) else to_json(data).decode())
        elif kind == "bytes" and isinstance(data, dict) and data.keys() == {"base64"}:
            with suppress(ValueError, TypeError):
                return Reshaped(b64decode(data["base64"], validate=True), has_bytes=True)
        elif kind == "float" and data in _NOT_FINITE:
            return Reshaped(float(str(data)))
        elif kind in ("function-before", "function-wrap") and isinstance(data, str):
            return Reshaped(data)  # the user's validator has its own reading of text
        elif kind in ("model", "dataclass") and not schema.get("root_model"):
            data = parsed_text(data)
        config = schema.get("config", config)
        if kind in _CONTAINERS:
            return self._container(schema, parsed_text(data), config)
        inner = next((schema[key] for key in _INNER if key in schema), None)
        inner = schema["steps"][0] if kind == "chain" else inner
        return self.fit(inner, data, config) if inner else Reshaped(data)

    def _container(self, schema: Schema, data: Json, config: Schema) -> Reshaped:
        if schema["type"] in _RECORDS:
            return self._record(schema, data, config) if isinstance(data, dict) else Reshaped(data)
        if isinstance(data, dict) and (values := schema.get("values_schema")):
            parts = [self.fit(values, item, config) for item in data.values()]
            return _joined({key: part.data for key, part in zip(data, parts, strict=True)}, parts)
        places = schema.get("arguments_schema") or schema.get("fields") or ()
        items = schema.get("items_schema") or [place["schema"] for place in places]
        if not (isinstance(data, list) and items):
            return Reshaped(data)
        items = items if isinstance(items, list) else [items]
        last = len(items) - 1
        parts = [self.fit(items[min(at, last)], item, config) for at, item in enumerate(data)]
        return _joined([part.data for part in parts], parts)

    def _record(self, schema: Schema, data: dict[str, Json], config: Schema) -> Reshaped:
        fields = schema["fields"]
        if isinstance(fields, list):
            fields = {field["name"]: field for field in fields}
        paths = {name: _paths(name, field, config) for name, field in fields.items()}
        read = {path[0] for choices in paths.values() for path in choices}
        result, parts = dict(data), []
        for each in schema.get("computed_fields", ()):
            for key in {each["property_name"], each.get("alias")} - read:
                result.pop(key, None)
        renamed = [name for name in fields if name in data and [name] not in paths[name][:1]]
        named = {name: result.pop(name) for name in renamed if self.by_name}
        given = dict(result)
        for name, field in fields.items():
            if field.get("init") is False:
                result.pop(name, None)
                continue
            found = (path for path in paths[name] if _at(given, path) is not _ABSENT)
            path: Path | None
            if name in named:
                path, value = paths[name][0], named[name]
            elif path := next(found, None):
                value = _at(given, path)
            else:
                written = (field.get("serialization_alias"), name)
                key = next((key for key in written if key in result and key not in read), None)
                if key is None:
                    continue
                path, value = paths[name][0], result.pop(key)
            parts.append(part := self.fit(field["schema"], value, config))
            result[str(path[0])] = _with(result.get(str(path[0])), path[1:], part.data)
        return _joined(result, parts, unknown=len(result.keys() - read))

    def _best_choice(self, schema: Schema, data: Json, config: Schema) -> Reshaped:
        """Of the choices that accept the data, take the one that knows most of its keys."""
        listed = schema["choices"]
        listed = listed.values() if isinstance(listed, dict) else listed
        choices = [each[0] if isinstance(each, tuple) else each for each in listed]
        fits = [(self.fit(choice, data, config), choice) for choice in choices]
        if all(fit.data == data for fit, _ in fits):
            return Reshaped(data)
        fits.sort(
            key=lambda pair: (
                isinstance(data, str) and pair[0].data != data,  # text stays text where it can
                pair[0].unknown,
                not pair[0].has_bytes,
                pair[0].data != data,
            )
        )
        definitions = list(self.definitions.values())
        for fit, choice in fits:
            with suppress(ValueError):
                fit.validated(SchemaValidator(core_schema.definitions_schema(choice, definitions)))
                return fit
        return Reshaped(data)


def _joined(data: Json, parts: list[Reshaped], unknown: int = 0) -> Reshaped:
    has_bytes = any(part.has_bytes for part in parts)
    return Reshaped(data, has_bytes, unknown + sum(part.unknown for part in parts))


def parsed_text(data: Json) -> Json:
    """Return the object or list that JSON text holds, and anything else as it is."""
    if isinstance(data, str) and data.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return from_json(data)
    return data


def _paths(name: str, field: Schema, config: Schema) -> list[Path]:
    """Return the places where the validator looks for a field, in its order."""
    alias = field.get("validation_alias")
    if alias is None or config.get("validate_by_alias") is False:
        return [[name]]
    paths: list[Any] = (
        [[alias]] if isinstance(alias, str) else [alias] if isinstance(alias[0], str) else alias
    )
    return [*paths, [name]] if config.get("validate_by_name") else paths


_ABSENT = object()


def _at(data: Json, path: list[Any]) -> Json:
    for key in path:
        try:
            data = data[key] if isinstance(data, dict | list) else _ABSENT
        except (LookupError, TypeError):
            return _ABSENT
    return data


def _with(data: Json, path: Path, value: Json) -> Json:
    """Return a copy of `data` that has `value` at `path`."""
    if not path:
        return value
    key = path[0]
    if isinstance(key, str):
        items = data if isinstance(data, dict) else {}
        return items | {key: _with(items.get(key), path[1:], value)}
    places = list(data) if isinstance(data, list) else []
    places += [None] * (max(key + 1, -key) - len(places))
    places[key] = _with(places[key], path[1:], value)
    return places
