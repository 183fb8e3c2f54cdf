"""A run's typed working data. It is stored as JSON, and changed field by field."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import BaseModel
from pydantic_core import to_json

from backtrail.errors import InvalidInput
from backtrail.events import Json
from backtrail.events.values import storable
from backtrail.tools.context import ToolContext
from backtrail.tools.invoke import Outcome, explain, invoke, problem
from backtrail.tools.tool import Arguments, Tool


def _typed(model: type[BaseModel], data: Json) -> BaseModel:
    return model.model_validate_json(to_json(data or {}), by_name=True)


def stored(model: type[BaseModel], data: object) -> dict[str, Json]:
    """Validated in full: assigning to a model's field checks nothing by default."""
    if isinstance(data, BaseModel):
        data = data.model_dump(warnings=False)
    with _fitting(model):
        fields: dict[str, Json] = storable(_typed(model, storable(data)).model_dump(mode="json"))
    return fields


@contextmanager
def _fitting(model: type[BaseModel]) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InvalidInput(f"The data does not fit {model.__name__}: {explain(error)}") from None


def check_edit(schema: Json, data: Json, changes: Json) -> None:
    """An operator has no agent at hand, so the edit is held to the schema in the log."""
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match

    if schema is None:
        raise InvalidInput("This run's agent declares no `data`.")
    if not isinstance(changes, dict):
        raise InvalidInput("An edit is an object of the fields to set.")
    validator = Draft202012Validator(
        schema | {"additionalProperties": False}, format_checker=Draft202012Validator.FORMAT_CHECKER
    )
    known = {name: value for name, value in (data or {}).items() if name in schema["properties"]}
    if error := best_match(validator.iter_errors(known | changes)):
        raise InvalidInput(
            f"The edit does not fit the data at {error.json_path}: {error.message:.300}"
        )


async def invoke_with_data(
    model: type[BaseModel] | None, tool: Tool, ctx: ToolContext, args: Arguments
) -> tuple[Outcome, Json]:
    """The outcome of an attempt, and the fields of the working data that it changed."""
    if model is None:
        return await invoke(tool, ctx, args), None
    outcome = None
    try:
        with _fitting(model):
            ctx.data, untouched = _typed(model, ctx.run.data), _typed(model, ctx.run.data)
        outcome = await invoke(tool, ctx, args)
        with _fitting(model):
            if outcome.error or ctx.data == untouched:
                return outcome, None
        before, after = stored(model, untouched), stored(model, ctx.data)
    except InvalidInput as error:
        invalid = problem("observation", "bad_output", "InvalidData", str(error))
        return Outcome(error=invalid, happened=outcome is not None), None
    return outcome, {k: value for k, value in after.items() if value != before.get(k)} or None
