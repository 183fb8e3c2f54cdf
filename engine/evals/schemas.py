"""Makes tools of their JSON schemas alone, which is all that an eval of imported runs needs."""

from pathlib import Path
from typing import NoReturn

from pydantic_core import from_json

from backtrail.errors import InvalidInput
from backtrail.events import Json
from backtrail.events.errors import explain
from backtrail.projections.findings.effects import guessed_effect
from backtrail.tools.errors import ToolError
from backtrail.tools.tool import Arguments, Tool


def tools_from_schemas(path: str | Path) -> list[Tool]:
    """Read a JSON list of tools, as OpenAI, Anthropic or MCP describe them. They cannot run.

    A tool's `effect` is its own field, else MCP's `readOnlyHint`, else a guess from its name.
    """
    from jsonschema import SchemaError

    try:
        found = from_json(Path(path).read_text("utf-8-sig"))
        listed = found["tools"] if isinstance(found, dict) else found
        return [_tool(each | each.get("function", {})) for each in listed]
    except (OSError, ValueError, KeyError, TypeError, AttributeError, SchemaError) as error:
        raise InvalidInput(
            f"Expected a JSON list of tools in {path}, each with a name and a schema of its "
            f"parameters: {explain(error):.300}"
        ) from None


def _tool(described: Json) -> Tool:
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry

    name, keys = described["name"], ("parameters", "input_schema", "inputSchema")
    schema = next((described[key] for key in keys if key in described), {"type": "object"})
    Draft202012Validator.check_schema(schema)
    validator = Draft202012Validator(schema, registry=Registry())  # fetches no remote $ref
    hint = {True: "read", False: "write"}.get(described.get("annotations", {}).get("readOnlyHint"))

    def parse(arguments: dict[str, Json]) -> Arguments:
        if error := best_match(validator.iter_errors(arguments)):
            raise ValueError(f"{error.json_path}: {error.message:.300}")
        return arguments

    def run(*_: object) -> NoReturn:
        raise ToolError(f"{name} is only a schema, and has no code to run.", happened=False)

    effect: Json = described.get("effect") or hint or guessed_effect(name) or "write"
    description = described.get("description") or ""
    return Tool(
        name=name, description=description, parameters=schema, parse=parse, run=run, effect=effect
    )
