"""Rewrites what is valid in a tool's JSON Schema, but makes a provider refuse the whole request.

The result only guides the model. A call is still checked against the tool's own schema.
"""

from collections.abc import Iterator

from backtrail.events import Json
from backtrail.events.values import as_text

_COMBINERS = "allOf", "anyOf", "oneOf"
_NOT_AT_THE_TOP = *_COMBINERS, "not", "enum", "const"
_NESTED = *_COMBINERS, "items", "prefixItems", "additionalProperties"
_NESTED_BY_NAME = "properties", "patternProperties", "$defs", "definitions"


def accepted_schema(schema: dict[str, Json]) -> dict[str, Json]:
    """Return the schema with one plain object at its top, and with `items` in every array."""
    top = _target(schema, schema) | {name: v for name, v in schema.items() if name != "$ref"}
    if rules := {name: top.pop(name) for name in _NOT_AT_THE_TOP if name in top}:
        top["properties"] = _properties(top | rules, schema)
        told = f"The arguments must also fit this JSON Schema: {as_text(rules)}"
        top["description"] = f"{top.get('description', '')}\n{told}".strip()
    accepted: dict[str, Json] = _with_items(top | {"type": "object"})
    return accepted


def _target(schema: Json, root: Json) -> dict[str, Json]:
    """Return what a schema's `$ref` points to, or an empty schema."""
    start, *path = as_text(schema.get("$ref")).split("/")
    found = root if start == "#" else None
    for name in path:
        found = found.get(name) if isinstance(found, dict) else None
    return found if isinstance(found, dict) else {}


def _properties(top: Json, root: Json) -> dict[str, Json]:
    """Return the top's own properties, and those that only its alternatives have."""
    choices: dict[str, list[Json]] = {}
    for part in _parts(top, root, set()):
        for name, choice in part.get("properties", {}).items():
            if choice not in choices.setdefault(name, []):
                choices[name].append(choice)
    merged = {name: {"anyOf": each} if each[1:] else each[0] for name, each in choices.items()}
    return {**merged, **top.get("properties", {})}


def _parts(schema: Json, root: Json, seen: set[int]) -> Iterator[Json]:
    """Yield a schema, and those that it refers to or combines, once each."""
    if isinstance(schema, dict) and schema and id(schema) not in seen:
        seen.add(id(schema))
        yield schema
        combined = [part for name in _COMBINERS for part in schema.get(name, ())]
        for part in _target(schema, root), *combined:
            yield from _parts(part, root, seen)


def _with_items(schema: Json) -> Json:
    """OpenAI refuses an array with no `items`, which is how Pydantic writes a tuple."""
    if isinstance(schema, list):
        return list(map(_with_items, schema))
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for name, value in schema.items():
        if name in _NESTED:
            copy[name] = _with_items(value)
        elif name in _NESTED_BY_NAME and isinstance(value, dict):
            copy[name] = {key: _with_items(each) for key, each in value.items()}
    if "array" in as_text(schema.get("type")):
        copy.setdefault("items", {})
    return copy
