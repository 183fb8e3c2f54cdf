"""Tools' return types for the log, since a person who settles a call may not have the code."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter

from backtrail.events import Json
from backtrail.tools.function import FunctionTool
from backtrail.tools.tool import Tool


def result_schemas(tools: Iterable[Tool]) -> dict[str, Json]:
    """Return the schema of each tool's result, by name, where its return type gives one."""
    schemas = {}
    for tool in tools:
        hint = tool.hints.get("return", Any) if isinstance(tool, FunctionTool) else Any
        if hint not in (Any, object, None, type(None)):
            with suppress(Exception):  # a type with no schema must not keep the agent from running
                schemas[tool.name] = TypeAdapter(hint).json_schema()
    return schemas
