"""Whatever a valid model holds reaches its reader whole, or is refused by name."""

import asyncio
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    Base64Bytes,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    Json,
    PlainSerializer,
    RootModel,
    SecretStr,
    TypeAdapter,
    computed_field,
    create_model,
    model_validator,
)
from pydantic.alias_generators import to_camel

from backtrail import Agent, Call, Engine, Reply, Step, ToolContext, Workflow, ref, tool
from backtrail.engine.runtime.backend import Backend
from backtrail.errors import InvalidInput
from backtrail.events.values import restored, storable
from support.agents import results, scripted


class Cart(BaseModel):
    count: int = Field(0, serialization_alias="itemCount")


class Pet(BaseModel):
    name: str


class Dog(Pet):
    breed: str = ""


class Twin(BaseModel):
    name: str


class Card(BaseModel):
    kind: Literal["card"] = "card"
    last_digits: int = Field(0, serialization_alias="last")


class Cash(BaseModel):
    kind: Literal["cash"] = "cash"


class Priced(BaseModel, extra="forbid"):
    cents: int

    @computed_field
    def dollars(self) -> float:
        return self.cents / 100


class Loose(BaseModel, extra="allow"):
    pass


class Tree(BaseModel):
    size: int = Field(0, serialization_alias="n")
    below: "list[Tree | Cart]" = []


class Colour(Enum):
    RED = 1
    BLUE = "b"


class Point(NamedTuple):
    x: int
    cart: Cart


@dataclass
class Box:
    cart: Cart


numbers, words = st.integers(1, 999), st.text("abcé 中{[", max_size=5)
carts, dogs = st.builds(Cart, count=numbers), st.builds(Dog, name=words, breed=st.just("pug"))
SURVIVE = {
    "int": (int, numbers),
    "text": (str, words),
    "float": (float, st.floats(allow_nan=False)),
    "bytes": (bytes, st.binary(max_size=4)),
    "base64": (Base64Bytes, st.just(b"/wA=")),
    "decimal": (Decimal, st.decimals(allow_nan=False, allow_infinity=False, places=3)),
    "times": (
        tuple[date, datetime, timedelta],
        st.tuples(st.dates(), st.datetimes(timezones=st.just(UTC)), st.just(timedelta(1.5))),
    ),
    "uuid": (UUID, st.uuids()),
    "enum": (Colour, st.sampled_from(Colour)),
    "set": (frozenset[int], st.frozensets(numbers, max_size=3)),
    "keys": (dict[int, Cart], st.dictionaries(numbers, carts, max_size=2)),
    "optional": (Cart | None, st.none() | carts),
    "union": (Cart | Pet | str, carts | st.builds(Pet, name=words) | words),
    "tagged": (
        Annotated[Card | Cash, Field(discriminator="kind")],
        st.builds(Card, last_digits=numbers) | st.builds(Cash),
    ),
    "computed": (Priced, st.builds(Priced, cents=numbers)),
    "extra": (Loose, st.builds(Loose, more=numbers)),
    "root": (RootModel[list[Cart]], st.lists(carts, max_size=2).map(RootModel[list[Cart]])),
    "recursive": (Tree, st.builds(Tree, size=numbers, below=st.lists(carts, max_size=2))),
    "named tuple": (Point, st.builds(Point, numbers, carts)),
    "dataclass": (Box, st.builds(Box, carts)),
    "json": (Json[list[int]], st.just("[1, 2]")),
    "serializer": (Annotated[int, PlainSerializer(str), BeforeValidator(int)], numbers),
}
MAY_BE_REFUSED = {
    "excluded": (Annotated[int | None, Field(exclude=True)], numbers),
    "secret": (SecretStr, st.just(SecretStr("hunter2-hush"))),
    "subclass": (Pet, dogs),
    "look-alikes": (Pet | Twin, st.builds(Twin, name=words)),
    "rounding": (Annotated[float, PlainSerializer(round)], st.just(1.25)),
    "scaling": (Annotated[int, AfterValidator(lambda n: n * 100)], numbers),
    "any": (Any, st.sampled_from([(1, 2), date(2027, 1, 2), Cart(count=3), [1, "a"]])),
    "text or date": (str | date, st.dates()),
}
ALIASES = [
    lambda name: {},
    lambda name: {"alias": f"{name}-a"},
    lambda name: {"serialization_alias": f"{name}-s"},
    lambda name: {"validation_alias": f"{name}-v"},
    lambda name: {"validation_alias": f"{name}-v", "serialization_alias": f"{name}-s"},
    lambda name: {"validation_alias": AliasChoices(f"{name}-1", f"{name}-2")},
    lambda name: {"validation_alias": AliasPath("deep", name, 1)},
]
CONFIGS = [
    ConfigDict(),
    ConfigDict(extra="forbid"),
    ConfigDict(alias_generator=to_camel),
    ConfigDict(validate_by_name=True, serialize_by_alias=True),
    ConfigDict(validate_by_name=True, validate_by_alias=False),
    ConfigDict(strict=True),
]


@st.composite
def instances(draw, first):
    """A model with this feature and up to two more. Defaults would hide a loss."""
    features = [first, *draw(st.lists(st.sampled_from(list(SURVIVE.values())), max_size=2))]
    fields, values = {}, {}
    for at, (kind, strategy) in enumerate(features):
        name = f"field_{at}"
        fields[name] = kind, Field(None, **draw(st.sampled_from(ALIASES))(name))
        values[name] = draw(strategy)
    model = create_model("Held", __config__=draw(st.sampled_from(CONFIGS)), **fields)
    return model.model_validate(values, by_name=True, by_alias=False)


def typed(function, **hints):
    function.__annotations__ = hints
    return function


async def between_steps(engine, value, got):
    take = typed(lambda held: got.append(held), held=type(value))
    steps = [Step("give", lambda: value), Step("take", take, {"held": ref("give")})]
    return await engine.run(Workflow("w", steps).agent(), "go")


async def as_input(engine, value, got):
    take = typed(lambda held: got.append(held), held=type(value))
    return await engine.run(
        Workflow("w", [Step("take", take, {"held": ref("input")})]).agent(), value
    )


async def from_a_rule(engine, value, got):
    take = typed(lambda held: got.append(held), held=type(value))
    return await engine.run(Workflow("w", [Step("take", take, {"held": lambda: value})]).agent(), 1)


async def as_answer(engine, value, got):
    agent = Agent("a", lambda run: Reply(answer=value), output=type(value))
    run = await engine.run(agent, "go")
    if run.status == "completed":
        got.append(run.result)
    return run


async def from_a_sub_agent(engine, value, got):
    child = Agent("child", lambda run: Reply(answer=value), output=type(value))
    take = typed(lambda held: got.append(held), held=type(value))
    steps = [Step("ask", child, {"task": "go"}), Step("take", take, {"held": ref("ask")})]
    return await engine.run(Workflow("w", steps).agent(), "go")


async def to_undo(engine, value, got):
    undo = typed(lambda result: got.append(result), result=type(value))
    book = tool(typed(lambda: value, **{"return": type(value)}), name="book", undo=undo)

    def model(run):
        if not run.steps:
            return Reply(calls=[Call("book")])
        error = run.steps[0].observations[0].error
        return Reply(error.message if error else "stop", gave_up=True)

    run = await engine.run(Agent("a", model, tools=[book]), "go")
    if run.steps[0].observations[0].error:
        got.clear()
    return run


async def as_working_data(engine, value, got):
    def write(ctx: ToolContext):
        for name, part in value:
            setattr(ctx.data, name, part)

    def read(ctx: ToolContext):
        got.append(ctx.data)

    data = create_model("Data", held=(type(value) | None, None))
    value = data(held=value)
    steps = [Step("write", write), Step("read", read, needs="write")]
    run = await engine.run(Workflow("w", steps).agent(data=data), "go")
    got[:] = [each.held for each in got]
    return run


ROUTES = between_steps, as_input, from_a_rule, as_answer, from_a_sub_agent, to_undo, as_working_data


async def travel(value):
    """Return, for each route, what arrived or else why not."""
    ends = {}
    async with Engine(backend=Backend()) as engine:
        for route in ROUTES:
            got = []
            try:
                run = await route(engine, value, got)
                assert "hunter2" not in str(await engine.events(run))
                ends[route.__name__] = got[0] if got else run.error.message
            except InvalidInput as error:
                ends[route.__name__] = str(error)
    return ends


@pytest.mark.parametrize("feature", SURVIVE)
@settings(max_examples=3)
@given(data=st.data())
def test_these_features_survive_every_route(feature, data):
    value = data.draw(instances(SURVIVE[feature]))
    for route, end in asyncio.run(travel(value)).items():
        assert end == value, route


@pytest.mark.parametrize("feature", MAY_BE_REFUSED)
@settings(max_examples=3)
@given(data=st.data())
def test_the_rest_survive_or_are_refused_by_name(feature, data):
    value = data.draw(instances(MAY_BE_REFUSED[feature]))
    for route, end in asyncio.run(travel(value)).items():
        # In working data, a field with no type holds JSON.
        if (feature, route) == ("any", "as_working_data") and not isinstance(end, str):
            assert storable(end.field_0) == storable(value.model_dump(by_alias=False)["field_0"])
        else:
            assert end == value or (isinstance(end, str) and "field_0" in end), route


@settings(max_examples=200)
@given(st.sampled_from(list(SURVIVE.values())).flatmap(instances))
def test_restored_is_the_inverse_of_storable(value):
    assert restored(TypeAdapter(type(value)), storable(value)) == value


class Account(BaseModel):
    name: str
    token: SecretStr
    internal: int = Field(0, exclude=True)


async def test_a_result_that_only_a_model_reads_hides_what_its_type_hides(timeless):
    account = Account(name="Ada", token="hunter2-hush", internal=7)
    agent = scripted(Call("look"), tools=[tool(lambda: account, name="look")])
    assert results(await timeless.run(agent, "go")) == [{"name": "Ada", "token": "**********"}]


async def test_an_answer_that_its_serializer_would_change_is_kept_as_given(timeless):
    class Price(BaseModel):
        amount: Annotated[float, PlainSerializer(round)]

    run = await timeless.run(
        Agent("a", lambda run: Reply(answer={"amount": 1.25}), output=Price), 1
    )
    assert run.output == {"amount": 1.25}


async def test_working_data_may_have_aliases_that_are_other_fields_names(timeless):
    class Swapped(BaseModel):
        a: int = Field(0, alias="b")
        b: int = Field(0, alias="a")

    @tool
    def read(ctx: ToolContext):
        return [ctx.data.a, ctx.data.b]

    agent = scripted(Call("read"), tools=[read], data=Swapped)
    assert results(await timeless.run(agent, "go", data=Swapped(b=1, a=2))) == [[1, 2]]


async def test_checking_a_result_does_not_use_up_its_iterators(timeless):
    def take(carts: list[Cart]):
        return [cart.count for cart in carts]

    give = Step("give", lambda: {"carts": (Cart(count=n) for n in (1, 2))})
    flow = Workflow("w", [give, Step("take", take, {"carts": ref("give.carts")})])
    assert (await timeless.run(flow.agent(), "go")).output == [1, 2]


@pytest.mark.parametrize("mode", ["before", "wrap"])
async def test_an_answer_in_json_text_passes_a_models_own_validator(timeless, mode):
    class Checked(Cart):
        look = model_validator(mode=mode)(
            (lambda cls, data: data) if mode == "before" else lambda cls, data, go_on: go_on(data)
        )

    agent = Agent("a", lambda run: Reply(answer='{"count": 4}'), output=Checked)
    assert (await timeless.run(agent, "go")).result == Checked(count=4)


def test_json_text_is_read_only_where_text_will_not_do():
    @tool
    def pack(cart: Cart, sizes: list[int] | None, note: str | list[int], rest: Any): ...

    texts = {"cart": '{"count": 4}', "sizes": "[1]", "note": "[1]", "rest": "[1]"}
    assert pack.parse(texts) == texts | {"cart": Cart(count=4), "sizes": [1]}


@pytest.mark.parametrize(
    ("value", "hint", "stored"),
    [
        (np.int64(2**62 + 1), int, 2**62 + 1),
        (np.uint8(3), Any, 3),
        (np.float32(0.5), float, 0.5),
        (np.longdouble(0.5), Any, 0.5),
        (np.float32("nan"), Any, "NaN"),
        (np.True_, bool, True),
        (np.arange(4).reshape(2, 2), list[list[int]], [[0, 1], [2, 3]]),
        ({np.int64(1): np.arange(2)}, dict, {"1": [0, 1]}),
        (np.datetime64("2027-01-02T03:04:05", "ns"), Any, "2027-01-02T03:04:05.000000000"),
        (np.timedelta64(3, "D"), Any, "3 days"),
    ],
)
async def test_numpy_values_are_plain_numbers(timeless, value, hint, stored):
    give = tool(typed(lambda: value, **{"return": hint}), name="give", check=lambda _: np.True_)
    [result] = results(await timeless.run(scripted(Call("give"), tools=[give]), "go"))
    assert (result, type(result)) == (stored, type(stored))
