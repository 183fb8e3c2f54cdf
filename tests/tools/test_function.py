import math
from datetime import date
from functools import cache, partial, wraps
from typing import Annotated, Literal, TypedDict, Unpack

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


def opaque(value: Opaque): ...
def unresolved(value: "Missing"): ...  # noqa: F821


@pytest.mark.parametrize("function", [max, opaque, unresolved, lambda: None, "name"])
def test_a_function_that_a_model_cannot_call_is_refused(function):
    with pytest.raises(InvalidInput):
        tool(function)


class Greeter:
    def __call__(self, name: "str") -> str:
        """Say hello."""
        return f"Hello, {name}"


class Extras(TypedDict, total=False):
    loud: bool


def total(start: int, /, *values: int, **named: int) -> int:
    return start + sum(values) + sum(named.values())


def shout(text: str, **extras: Unpack[Extras]):
    return text.upper() if extras.get("loud") else text


@pytest.mark.parametrize(
    ("function", "name", "args", "result"),
    [
        (math.sqrt, "sqrt", {"x": 9}, 3),
        (Greeter(), "Greeter", {"name": "Ada"}, "Hello, Ada"),
        (partial(total, 1), "total", {"values": ["2"]}, 3),
        (total, "total", {"start": 1, "values": [2, 3], "tip": "4"}, 10),
        (cache(shout), "shout", {"text": "a", "loud": "true"}, "A"),
        (Address, "Address", {"city": "Oslo"}, Address(city="Oslo")),
    ],
)
async def test_any_callable_is_a_tool(function, name, args, result):
    made = tool(function)
    assert (made.name, await made.run(ToolContext(), made.parse(args))) == (name, result)


@pytest.mark.parametrize("hint", ["ToolContext[Unimported]", "ToolContext[int] | None"])
def test_a_postponed_generic_context_is_the_context(hint):
    def look(context, what: str): ...

    look.__annotations__["context"] = hint
    assert (list(tool(look).parameters["properties"]), tool(look).takes_context) == (["what"], True)


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    amount (int): What to\n        pay.",
        "Parameters\n----------\namount : int\n    What to\n    pay.",
        ":param amount: What to\n    pay.\n:type amount: int",
    ],
)
def test_a_description_keeps_all_but_the_notes_on_parameters(section):
    def pay(amount: int): ...

    rest = "Amounts are in cents.\n\nRaises:\n    Declined: If the card is."
    pay.__doc__ = f"Pay.\n\n{section}\n\n{rest}"
    assert tool(pay).description == f"Pay.\n\n{rest}"
    assert tool(pay).parameters["properties"]["amount"]["description"] == "What to\npay."
