"""A tool's result as the log holds it, and as the framework gets it back."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter
from pydantic_ai import AgentStreamEvent, ModelMessage, RunContext, ToolReturn
from pydantic_ai.durable_exec import JSON_CODEC
from pydantic_ai.messages import ToolReturnContent, is_multi_modal_content

from backtrail.events import Json
from backtrail.events.reshaping import classes_in
from backtrail.events.round_trip import refuse_changes
from backtrail.events.values import restored

_EXTRAS = "pydantic_ai"
"""The key of a stored result that holds more than the tool's value."""
_ANY: TypeAdapter[Any] = TypeAdapter(Any, config=ConfigDict(ser_json_bytes="base64"))


def result_type(function: Callable[..., object]) -> TypeAdapter[Any] | None:
    """Return the type of a tool's result, if it holds a model or a dataclass."""
    with suppress(Exception):  # the framework does not need the hint, so it may be anything
        adapter = TypeAdapter(get_type_hints(function, include_extras=True)["return"])
        return adapter if any(classes_in(adapter.core_schema)) else None
    return None


def stored_result(
    result: object, kind: TypeAdapter[Any] | None, emitted: list[Any], ctx: RunContext[Any]
) -> object:
    """Return a tool's value as JSON, with whatever else it gave the run."""
    extras: dict[str, Json] = {}
    if emitted:
        extras["emitted"] = JSON_CODEC.dump(list[AgentStreamEvent], emitted)
    if ctx.pending_messages:
        extras["enqueued"] = [
            [JSON_CODEC.dump(list[ModelMessage], each.messages), each.priority]
            for each in ctx.pending_messages
        ]
    returned = result.return_value if isinstance(result, ToolReturn) else result
    if files := [n for n, each in enumerate(_items(returned)) if is_multi_modal_content(each)]:
        extras["files"] = files
    if isinstance(result, ToolReturn):
        return {"value": _as_shown(result), _EXTRAS: extras | {"whole": True}}
    try:
        value = _as_shown(result)
    except ValueError:
        return result  # the engine refuses it by name, and knows that the tool has run
    if kind and not _comes_back(result, value, kind):
        extras["untyped"] = True
    if extras or (isinstance(value, dict) and _EXTRAS in value):
        return {"value": value, _EXTRAS: extras}
    return value


async def loaded_result(
    stored: Json, kind: TypeAdapter[Any] | None, ctx: RunContext[Any], emit: bool
) -> Any:
    """Return a tool's value, and give the run what else the tool gave it."""
    if not (isinstance(stored, dict) and stored.keys() == {"value", _EXTRAS}):
        return _typed(stored, kind)
    extras = stored[_EXTRAS]
    for messages, priority in extras.get("enqueued", ()):
        ctx.enqueue(*JSON_CODEC.load(list[ModelMessage], messages), priority=priority)
    for event in JSON_CODEC.load(list[AgentStreamEvent], extras.get("emitted", [])) if emit else ():
        await ctx.emit(event)
    value, files = stored["value"], extras.get("files", ())
    if "whole" in extras:
        whole = JSON_CODEC.load(ToolReturn, value | {"return_value": None})
        return replace(whole, return_value=_with_files(value["return_value"], files))
    return _with_files(value, files) if files or "untyped" in extras else _typed(value, kind)


def _items(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _with_files(stored: Json, places: Collection[int]) -> Any:
    """Only what was a file becomes one. Data that looks like a URL must not be downloaded."""
    items = [
        JSON_CODEC.load(ToolReturnContent, each) if place in places else each
        for place, each in enumerate(_items(stored))
    ]
    return items if isinstance(stored, list) else items[0]


def _as_shown(result: object) -> Json:
    """Return a result as the framework writes it for the model."""
    return _ANY.dump_python(result, mode="json", by_alias=True)


def _comes_back(result: object, stored: Json, kind: TypeAdapter[Any]) -> bool:
    with suppress(ValueError):
        refuse_changes(result, restored(kind, stored))
        return True
    return False


def _typed(stored: Json, kind: TypeAdapter[Any] | None) -> Any:
    if kind:
        with suppress(ValueError):  # a person or a fallback may have given another type
            return restored(kind, stored)
    return stored
