"""Holds a result that a person gives for a write in doubt to the type that its tool returns."""

from backtrail.engine.runtime.services import Services
from backtrail.errors import InvalidInput
from backtrail.events import Json, Resolved
from backtrail.projections.run.state import child_id


async def with_fitting_output(services: Services, run_id: str, decision: Resolved) -> Resolved:
    """Return the decision to record, or raise if its output does not fit the tool."""
    if decision.output is None:
        return decision
    for call_id in decision.call_id.split("/"):  # the path leads through sub-agents
        run, _ = await services.open_runs.load(run_id)
        if not (found := run.find(call_id)):
            return decision  # it is refused when it is appended
        run_id, tool = child_id(run_id, call_id), found[1].tool
    schema = (await services.definitions.load(run.definition)).result_schemas.get(tool)
    return decision.model_copy(update={"output": _fitting(tool, schema or {}, decision.output)})


def _fitting(tool: str, schema: Json, output: Json) -> Json:
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match

    validator = Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)
    if not (error := best_match(validator.iter_errors(output))):
        return output
    if type(output) is int and validator.is_valid(str(output)):
        return str(output)  # a receipt such as 1017, typed with no quotes
    field = ".".join(map(str, error.absolute_path))
    where = f"In its field “{field}”, " if field else ""
    raise InvalidInput(
        f"The result does not fit what {tool} returns, so nothing was recorded. "
        f"{where}{error.message:.300}. Give it as JSON of that type."
    )
