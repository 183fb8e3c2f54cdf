import asyncio
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from backtrail import (
    Call,
    Engine,
    Limits,
    Sleep,
    ToolContext,
    ToolError,
    register_secret,
    tool,
)
from backtrail.engine.debugging.debugger import Debugger
from backtrail.engine.runtime.backend import Backend
from backtrail.errors import InvalidInput
from support.agents import results, scripted


class Basket(BaseModel):
    items: list[str] = []
    discount: float = Field(0, le=0.5)


@tool
def add(ctx: ToolContext, item: str) -> int:
    ctx.data.items.append(item)
    if item == "broken":
        raise ToolError("out of stock")
    if item == "greedy":
        ctx.data.discount = 1
    return len(ctx.data.items)


async def test_working_data_is_typed_recorded_and_editable(engine, cli):
    items = "tea", "broken", "greedy", "gated"
    gated = tool(add.function, approve=lambda args: args.item == "gated")
    agent = scripted(*(Call("add", {"item": item}) for item in items), tools=[gated], data=Basket)
    run = await engine.run(agent, "go", id="r", data=Basket(items=["milk"]))
    assert (run.data["items"], results(run)) == (["milk", "tea"], [2, "ToolError", "InvalidData"])

    for bad in ({"discount": 0.9}, {"colour": "red"}, {"items": "tea"}):
        with pytest.raises(InvalidInput, match="does not fit"):
            await engine.edit_data(run, bad)
    assert '"discount": 0.1' in cli("data", "r", "--set", '{"discount": 0.1}').stdout
    await engine.approve(run, "c4-1")
    run = await engine.run(agent, id="r")

    assert run.data == {"items": ["milk", "tea", "gated"], "discount": 0.1}
    assert '"discount":0.1' in agent.prompt(run).messages[-2].text
    assert (await engine.submit(agent, "more", continues=run)).data == run.data


class Notes(BaseModel):
    rows: list[float] = []
    by_key: dict[str, int | None] = {}
    text: str = ""
    anything: object = None


def setting(*changes):
    """Each step, or each call of a step, sets the fields that it is given."""

    @tool(effect="read")
    async def put(ctx: ToolContext, fields: dict) -> None:
        for name, value in fields.items():
            setattr(ctx.data, name, value)

    turns = (each if isinstance(each, list) else [each] for each in changes)
    calls = ([Call("put", {"fields": fields}) for fields in turn] for turn in turns)
    return scripted(*calls, tools=[put], data=Notes, limits=Limits(repeats=None))


async def test_the_log_holds_only_what_a_field_gained(timeless):
    page = "x" * 1000
    agent = setting(
        *(
            {"rows": [*range(n)], "by_key": dict.fromkeys("abc"[:n]), "text": page * n}
            for n in (1, 2, 3)
        )
    )
    run, debugger = await timeless.run(agent, "go"), Debugger(timeless)

    assert run.steps[2].observations[0].data == {
        "rows+": [2],
        "by_key+": {"c": None},
        "text+": page,
    }
    assert (await debugger.replay(run, agent, tools=["put"])).status == "same"
    assert (await debugger.fork(run, agent, at=2)).data == run.data


@given(
    st.lists(
        st.fixed_dictionaries(
            {
                "rows": st.lists(st.sampled_from([0.0, 1.0]), max_size=3),
                "by_key": st.dictionaries(st.sampled_from("ab"), st.sampled_from([None, 1])),
                "text": st.sampled_from(["", "x", "x" * 1000, "x" * 1001, "y" * 1001]),
                "anything": st.sampled_from([None, [], [1], {}, {"a": 1}, "a"]),
            }
        ),
        min_size=1,
        max_size=4,
    )
)
async def test_the_data_is_what_the_last_tool_left(changes):
    async with Engine(backend=Backend()) as engine:
        assert (await engine.run(setting(*changes), "go")).data == changes[-1]


async def test_parallel_calls_both_add_to_a_list_but_not_to_a_word(timeless):
    agent = setting([{"rows": [1, 2], "text": "void"}, {"rows": [1, 3], "text": "paid out"}])
    both_began = asyncio.Barrier(2)

    async def put(ctx: ToolContext, fields: dict) -> None:
        await both_began.wait()
        await agent.tools[0](ctx, fields)

    together = replace(agent, tools=[tool(put, effect="read")])
    run = await timeless.run(together, "go", data={"rows": [1], "text": "paid"})
    assert sorted(run.data["rows"]) == [1, 2, 3]
    assert run.data["text"] in ("void", "paid out")


@pytest.mark.parametrize("value", [object(), [[]] * 2], ids=range(2))
async def test_data_that_is_no_json_is_refused_by_name(timeless, value):
    @tool
    def put(ctx: ToolContext) -> None:
        ctx.data.anything = value
        if isinstance(value, list):
            value.append(value)

    run = await timeless.run(scripted(Call("put"), tools=[put], data=Notes), "go")
    assert (results(run), run.data["anything"]) == (["InvalidData"], None)


@pytest.mark.parametrize(
    ("value", "kept"), [("\ud800", "\ufffd"), (b"\xff", {"base64": "/w=="}), (float("nan"), "NaN")]
)
async def test_data_is_stored_like_any_other_value(timeless, value, kept):
    @tool
    def put(ctx: ToolContext) -> None:
        ctx.data.anything = value

    run = await timeless.run(scripted(Call("put"), tools=[put], data=Notes), "go")
    assert run.data["anything"] == kept


async def test_a_secret_across_two_gains_is_masked(timeless):
    register_secret("notes", "zq81LmNpRsTuVwXy7731")
    text = "x " * 600 + "zq81LmNpRs"

    @tool
    def write(ctx: ToolContext, first: bool) -> None:
        ctx.data.text += text if first else "TuVwXy7731"

    calls = (Call("write", {"first": first}) for first in (True, False))
    run = await timeless.run(scripted(*calls, tools=[write], data=Notes), "go")
    assert run.data["text"].endswith(" [secret:notes]")


async def test_a_parallel_gain_that_no_longer_fits_fails_alone(timeless):
    class Picks(BaseModel):
        picks: list[int] = Field([], max_length=2)

    all_began = asyncio.Barrier(3)

    @tool(effect="read")
    async def pick(ctx: ToolContext, number: int) -> None:
        await all_began.wait()
        ctx.data.picks.append(number)

    calls = [Call("pick", {"number": number}) for number in range(3)]
    run = await timeless.run(scripted(calls, tools=[pick], data=Picks), "go")
    assert (results(run).count("InvalidData"), len(run.data["picks"])) == (1, 2)


async def test_a_fork_keeps_the_data_of_a_tool_that_went_on_to_wait(timeless, clock):
    @tool(effect="read")
    def add_and_rest(ctx: ToolContext):
        ctx.data.items.append("a")
        return Sleep(100)

    calls = Call("add_and_rest"), Call("add", {"item": "b"})
    agent = scripted(*calls, tools=[add_and_rest, add], data=Basket)
    run = await timeless.run(agent, "go")
    clock.now += 100
    run = await timeless.run(agent, id=run.id)
    assert (await Debugger(timeless).fork(run, agent, at=3)).data["items"] == ["a", "b"]
