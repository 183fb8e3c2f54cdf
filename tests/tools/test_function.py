from datetime import date
from functools import partial, wraps
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from backtrail import ToolContext, tool
from backtrail.errors import InvalidInput


class Address(BaseModel):
    city: str


def test_the_schema_comes_from_hints_and_docstring():
    @tool
    def ship(
        context: ToolContext,
        to: Address,
        on: date,
        count: Annotated[int, Field(gt=0)] = 1,
        speed: Literal["slow", "fast"] = Field("slow", description="How fast."),
    ) -> str:
        """Send a parcel.

        It cannot be recalled.

        Args:
            on: The day it leaves.
        """

    properties = ship.parameters["properties"]
    assert ship.description == "Send a parcel.\n\nIt cannot be recalled."
    assert list(properties) == ["to", "on", "count", "speed"]
    assert ship.parameters["required"] == ["to", "on"]
    assert properties["on"]["description"] == "The day it leaves."
    assert (properties["count"]["exclusiveMinimum"], properties["speed"]["description"]) == (
        0,
        "How fast.",
    )
    assert ship.parse({"to": {"city": "Oslo"}, "on": "2027-01-02"}) == {
        "to": Address(city="Oslo"),
        "on": date(2027, 1, 2),
        "count": 1,
        "speed": "slow",
    }


async def test_any_parameter_name_works_and_the_function_stays_callable():
    @tool
    def query(schema: str, json: int, _id: int, self: int, model_config: int, function: int):
        return schema

    args = {"schema": "s", "json": 1, "_id": 2, "self": 3, "model_config": 4, "function": 5}
    assert await query.run(ToolContext(), query.parse(args)) == query(**args) == "s"


async def test_wrapped_partial_and_callable_objects_are_tools():
    async def scale(value: int, factor: int) -> int:
        return value * factor

    @wraps(scale)
    def logged(**arguments):
        return scale(**arguments)

    class Tripler:
        async def __call__(self, value: int) -> int:
            return 3 * value

    ctx = ToolContext()
    assert await tool(logged).run(ctx, {"value": 2, "factor": 3}) == 6
    for each in tool(partial(scale, factor=3), name="triple"), tool(Tripler(), name="triple"):
        assert list(each.parameters["properties"]) == ["value"]
        assert await each.run(ctx, each.parse({"value": "2"})) == 6


class Opaque:
    pass


def star(*values: int): ...
def opaque(value: Opaque): ...
def unresolved(value: "Missing"): ...  # noqa: F821


@pytest.mark.parametrize("function", [star, opaque, unresolved, lambda: None, "name"])
def test_a_function_that_a_model_cannot_call_is_refused(function):
    with pytest.raises(InvalidInput):
        tool(function)
