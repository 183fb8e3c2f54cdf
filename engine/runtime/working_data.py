"""A run's typed working data. It is stored as JSON, and changed field by field."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from pydantic import BaseModel
from pydantic_core import to_json

from backtrail.engine.runtime.data_copies import (
    SetAside,
    are_equal,
    compares_every_field,
    read,
    set_aside,
)
from backtrail.errors import InvalidInput
from backtrail.events import ADDED, Json
from backtrail.events.errors import explain, make_error
from backtrail.events.reshaping import classes_in
from backtrail.events.round_trip import refuse_changes
from backtrail.events.values import restored_data, storable
from backtrail.projections.run.evolve import changed_data
from backtrail.projections.run.state import RunState
from backtrail.tools.context import ToolContext
from backtrail.tools.invoke import Outcome, invoke
from backtrail.tools.secrets.masking import mask
from backtrail.tools.tool import Arguments, Tool

_LONG_TEXT = 1000
"""A shorter one is set whole: "paid" to "paid out" must not add to a parallel call's "void"."""


def stored(model: type[BaseModel], data: object) -> Json:
    """Validate working data, and return it as JSON."""
    with _fitting(model):
        return storable(_checked(model, data))


def _checked(model: type[BaseModel], data: object) -> dict[str, Json]:
    """Validated in full: assigning to a model's field checks nothing by default."""
    typed = restored_data(model, storable(_fields(data)))
    as_json = _as_json(typed)
    back = restored_data(model, as_json)
    if not (compares_every_field(model) and are_equal(data, typed) and are_equal(typed, back)):
        refuse_changes(data, typed, set(classes_in(model.__pydantic_core_schema__)), assigned=True)
        refuse_changes(typed, back)
    return as_json


def _as_json(data: BaseModel) -> dict[str, Json]:
    try:
        return data.model_dump(mode="json", by_alias=False)
    except ValueError:  # such as bytes that are not text
        as_json: dict[str, Json] = storable(_fields(data))
        return as_json


def _fields(data: object) -> object:
    return data.model_dump(by_alias=False, warnings=False) if isinstance(data, BaseModel) else data


@contextmanager
def _fitting(model: type[BaseModel]) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InvalidInput(f"The data does not fit {model.__name__}: {explain(error)}") from None


def check_edit(schema: Json, data: Json, changes: Json) -> None:
    """Check a person's edit against the schema in the log, since no agent is at hand."""
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match

    if schema is None:
        raise InvalidInput("This run's agent declares no `data`.")
    validator = Draft202012Validator(
        schema | {"additionalProperties": False}, format_checker=Draft202012Validator.FORMAT_CHECKER
    )
    known = {name: value for name, value in (data or {}).items() if name in schema["properties"]}
    if error := best_match(validator.iter_errors(known | changes)):
        raise InvalidInput(
            f"The edit does not fit the data at {error.json_path}: {error.message:.300}"
        )


async def invoke_with_data(
    model: type[BaseModel] | None,
    tool: Tool,
    ctx: ToolContext,
    args: Arguments,
    latest: Callable[[], RunState] | None = None,
    aside: SetAside | None = None,
) -> tuple[Outcome, Json]:
    """Make an attempt. Return its outcome, and how it changed the working data.

    `latest` gives the run as parallel calls have left it, which the change must fit too.
    `aside` passes from each call of a run to the next.
    """
    if model is None:
        return await invoke(tool, ctx, args), None
    outcome, aside = None, {} if aside is None else aside
    try:
        with _fitting(model):
            copies = read(model, ctx.run.data or {}, aside)
        ctx.data = copies.given
        outcome = await invoke(tool, ctx, args)
        if outcome.error:
            return outcome, None
        with _fitting(model):
            in_log, given, pristine = set_aside(model, copies._replace(given=ctx.data), aside)
            before = _as_json(pristine)
            if are_equal(given, pristine) and _as_json(given) == before:
                return outcome, None
            try:
                after = _checked(model, given)
            except ValueError:
                _checked(model, ctx.data)  # so that the error counts items from the true start
                raise
            changes = storable(_changes(in_log, before, after))
            if latest and (meanwhile := latest().data) is not ctx.run.data:
                restored_data(model, changed_data(meanwhile, changes))
            return outcome, changes or None
    except InvalidInput as error:
        invalid = make_error("observation", "bad_output", "InvalidData", str(error))
        return Outcome(error=invalid, happened=outcome is not None), None


def _changes(in_log: Mapping[str, Json], before: Json, after: Json) -> dict[str, Json]:
    """Of a field that only grew, only what it gained, so that the log grows no faster."""
    changes = {}
    for name, new in after.items():
        if to_json(new) == to_json(old := before.get(name)):  # as text, where NaN equals itself
            continue
        if name.endswith(ADDED):
            raise ValueError(f"a field's name cannot end in {ADDED!r}, as {name!r} does")
        if in_log.get(name) == old and (gain := _gain(old, new)):
            changes[name + ADDED] = gain
        else:
            changes[name] = new
    return changes


def _gain(old: Json, new: Json) -> Json:
    if type(old) is not type(new):
        return None
    if isinstance(old, dict) and old.keys() <= new.keys():
        return {key: item for key, item in new.items() if key not in old or item != old[key]}
    # Masking sees only the gain, and would miss a secret across the join.
    is_text = isinstance(old, str) and len(old) >= _LONG_TEXT and mask(new) == new
    grows = is_text or isinstance(old, list)
    return new[len(old) :] if grows and new[: len(old)] == old else None
