"""The API's routes as its page lists them, with types and an example of each. Pure."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from backtrail.observability.console.permissions import Rule, rule_for

Schema = dict[str, Any]
_EXAMPLES: dict[str, object] = {
    "call_id": "c2-1",
    "query": "SELECT count(*) FROM runs",
    "ids": ["FM-1a2b3c4d"],
    "string": "text",
    "integer": 1,
    "boolean": True,
    "object": {},
}


class Field(NamedTuple):
    """A query parameter, or a field of a body."""

    name: str
    type: str
    required: bool
    about: str


class Route(NamedTuple):
    """One route of the API."""

    method: str
    path: str
    about: str
    rule: Rule
    query: list[Field]
    body: list[Field]
    reply: str
    example: str


def routes(document: Schema, address: str) -> Iterator[Route]:
    """Yield the routes of an OpenAPI document that is served at `address`."""
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            query = [
                Field(p["name"], _type(p["schema"]), p["required"], p.get("description", ""))
                for p in operation.get("parameters", [])
                if p["in"] == "query"
            ]
            name = _type(_json_schema(operation.get("requestBody", {})))
            model = document["components"]["schemas"].get(name, {})
            body = [
                Field(key, _type(its), key in model.get("required", ()), its.get("description", ""))
                for key, its in model.get("properties", {}).items()
            ]
            reply = _json_schema(operation["responses"][min(operation["responses"])])
            yield Route(
                method.upper(),
                path,
                operation.get("description", ""),
                rule_for(method, path),
                query,
                body,
                _type(reply) if reply else "",
                _curl(method, address + path, query, body) if path.startswith("/api/") else "",
            )


def _json_schema(message: Schema) -> Schema:
    return dict(message.get("content", {}).get("application/json", {}).get("schema", {}))


def _type(schema: Schema) -> str:
    if "$ref" in schema:
        return str(schema["$ref"].rpartition("/")[2])
    if "enum" in schema:
        return " or ".join(map(json.dumps, schema["enum"]))
    if "anyOf" in schema:
        return " or ".join(_type(each) for each in schema["anyOf"] if each.get("type") != "null")
    if schema.get("type") == "array":
        return f"list of {_type(schema['items'])}"
    return str(schema.get("format") or schema.get("type", "any JSON"))


def _curl(method: str, address: str, query: list[Field], body: list[Field]) -> str:
    address = address.format(run="RUN", mode="MODE", step=1)
    if needed := "&".join(
        f"{field.name}={field.name.upper()}" for field in query if field.required
    ):
        address = f"'{address}?{needed}'"
    command = f'curl -H "Authorization: Bearer $TOKEN" {address}'
    shown = [field for field in body if field.required or field.name in ("input", "cause")]
    values = {f.name: _EXAMPLES.get(f.name, _EXAMPLES.get(f.type, "text")) for f in shown}
    return f"{command} -d '{json.dumps(values)}'" if method == "post" else command
