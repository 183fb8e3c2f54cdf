"""One tool of an MCP server as a `Tool`: its name, its schemas and its results."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from hashlib import sha256

import mcp_types as types
from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry

from backtrail.events import Json
from backtrail.events.reshaping import parsed_text
from backtrail.events.values import Image, as_text
from backtrail.tools.classify import as_not_started, classify
from backtrail.tools.context import ToolContext
from backtrail.tools.errors import ToolError
from backtrail.tools.mcp.session import Connection, in_background
from backtrail.tools.tool import Arguments, Tool, ToolOptions


def adapt(remote: types.Tool, connection: Connection, prefix: str, declared: ToolOptions) -> Tool:
    """Return a Tool that calls `remote`, and checks arguments and results by its schemas."""
    input_fault = _checker(remote.input_schema)
    output_fault = _checker(remote.output_schema or {})

    def refuses(name: str, value: Json) -> bool:
        schema = remote.input_schema
        field = {"allOf": [schema.get("properties", {}).get(name, {})]}
        return bool(_checker(field | {"$defs": schema.get("$defs", {})})(value))

    def parse(arguments: dict[str, Json]) -> Arguments:
        if fault := input_fault(arguments):
            # An object or a list may have come as its JSON text, where the schema takes no text.
            arguments = {
                name: parsed_text(value) if refuses(name, value) else value
                for name, value in arguments.items()
            }
            if input_fault(arguments):
                raise ValueError(fault)
        return arguments

    async def run(ctx: ToolContext, arguments: Arguments) -> Json:
        progress = partial(asyncio.get_running_loop().call_soon_threadsafe, ctx.progress)
        call = connection.call(remote.name, arguments, progress)
        try:
            result = await asyncio.wrap_future(in_background(call))
        except Exception as error:
            if classify(error).end != "refusal":
                raise
            raise as_not_started(error) from error  # its one request was turned away
        if result.is_error:
            raise ToolError(_error_text(result))
        if fault := output_fault(result.structured_content):
            message = f"The result does not fit the tool's own schema: {fault}"
            raise ToolError(message, "bad_output", happened=True)
        structured = result.structured_content
        return _content(result) if structured is None else structured

    return Tool(
        name=_provider_name(prefix + remote.name),
        description=remote.description or remote.title or "",
        parameters=remote.input_schema,
        parse=parse,
        run=run,
        **declared,
    )


def _checker(schema: dict[str, Json]) -> Callable[[Json], str | None]:
    # With an empty registry, a `$ref` to a URL is never fetched.
    validator = validator_for(schema, default=Draft202012Validator)(schema, registry=Registry())

    def fault(value: Json) -> str | None:
        with suppress(Exception):  # where its schema is broken, the server must judge
            if error := best_match(validator.iter_errors(value)):
                return f"{error.json_path}: {error.message}"
        return None

    return fault


def _provider_name(name: str) -> str:
    """Fit a name to model providers, which unlike MCP allow no dots and only 64 characters."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return plain if len(plain) <= 64 else f"{plain[:55]}_{sha256(name.encode()).hexdigest()[:8]}"


def _content(result: types.CallToolResult) -> Json:
    blocks = [_block(block) for block in result.content]
    return "\n".join(blocks) if all(isinstance(block, str) for block in blocks) else blocks


def _block(block: types.ContentBlock) -> Json:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ImageContent):
        return asdict(Image(block.mime_type, block.data))
    return block.model_dump(mode="json", by_alias=True, exclude_none=True)


def _error_text(result: types.CallToolResult) -> str:
    parts = [as_text(part) for part in (_content(result), result.structured_content) if part]
    return " ".join(dict.fromkeys(parts)) or "The tool reported an error, with no message."
