"""No value poisons a run, and the log holds little more than the values."""

import itertools
import os
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic_core import from_json, to_json

from backtrail import Agent, Call, Engine, Limits, Reply, tool
from backtrail.errors import DamagedLog, InvalidInput
from backtrail.events import Journal
from backtrail.events.values import UnstorableValue, storable
from support.agents import results, scripted
from support.names import BLOB_STREAM, LOG_STREAMS, locate

MIB = 2**20


def cycle():
    items = []
    items.append(items)
    return items


def doubling(levels):
    value = "x" * 1000
    for _ in range(levels):
        value = [value, value]
    return value


@dataclass
class Point:
    x: float


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        ("a\0b", "a\0b"),
        ("lone \ud800, pair \ud83d\ude00", "lone \ufffd, pair \U0001f600"),
        (b"text", "text"),
        (b"\xff\x00", {"base64": "/wA="}),
        ([float("nan"), float("-inf")], ["NaN", "-Infinity"]),
        (Decimal("1.10"), "1.10"),
        ({3, 1, 2}, [1, 2, 3]),
        (
            {1: (date(2027, 1, 2),), None: Point(float("inf"))},
            {"1": ["2027-01-02"], "null": {"x": "Infinity"}},
        ),
        (Enum("Colour", {"RED": "red"}).RED, "red"),
        (10**40, 10**40),
        (cycle(), "InvalidResult"),
        (object(), "InvalidResult"),
        ({1: "a", "1": "b"}, "InvalidResult"),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_an_odd_result_is_stored_or_refused_after_one_execution(engine, value, stored):
    executions = []

    @tool
    def odd():
        executions.append(1)
        return value

    agent = scripted(Call("odd"), tools=[odd])
    live = await engine.run(agent, "NUL \0 and \udc80")
    resumed = await engine.run(agent, id=live.id)

    assert (live.status, results(live), executions) == ("completed", [stored], [1])
    assert resumed == live
    assert agent.prompt(resumed) == agent.prompt(live)


async def test_odd_text_in_an_exception_a_thought_and_a_tool_name(engine):
    @tool(effect="read")
    def broken():
        raise ValueError("NUL \0 and \ud800")

    def model(run):
        calls = [] if run.steps else [Call("broken"), Call("\ud800\0", id="\udfff")]
        return Reply(thought="\0\ud800", goal="\ud800", calls=calls)

    live = await engine.run(Agent("odd", model, tools=[broken]))

    assert "NUL \0 and " in live.steps[0].observations[0].error.message
    assert live.status == "completed"
    assert await engine.load(live) == live


@pytest.mark.parametrize(
    "value", [doubling(60), itertools.repeat("x" * 1000), 10**5000, "x" * (65 * MIB)], ids=type
)
def test_a_value_past_the_limits_is_refused(value):
    with pytest.raises(UnstorableValue, match="limit"):
        storable(value)


async def test_the_deepest_value_allowed_can_be_read_back(timeless):
    deep = "core"
    for _ in range(100):
        deep = [deep]
    assert (await timeless.load(await timeless.run(scripted(), deep))).input == deep
    with pytest.raises(InvalidInput, match="100 levels"):
        await timeless.run(scripted(), [deep])


LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.binary() | st.decimals()
TEXT = st.text(st.characters(exclude_categories=()))
VALUES = st.recursive(
    LEAVES | TEXT | st.datetimes() | st.sets(st.integers()),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@given(VALUES)
def test_a_stored_value_survives_the_log_unchanged(value):
    stored = storable(value)
    assert from_json(to_json(stored)) == stored == storable(stored)


async def test_results_around_the_payload_limit_are_stored_whole(engine):
    sizes = [*range(MIB - 1400, MIB - 300, 100), MIB - 1, MIB, MIB + 1, 20 * MIB]
    executions = []

    @tool
    def dump(size: int) -> str:
        executions.append(size)
        return "x" * (size - 3) + "end"

    agent = scripted(*(Call("dump", {"size": size}) for size in sizes), tools=[dump])
    run = await engine.load(await engine.run(agent))

    assert executions == sizes == [len(output) for output in results(run)]
    shown = agent.prompt(run).messages[-2].text
    assert len(shown) < 21_000
    assert "Shortened" in shown
    assert shown.endswith("end")


async def test_storage_stays_close_to_the_unique_content(engine):
    @tool
    async def fetch(n: int) -> str:
        return os.urandom(2500).hex()

    calls = (Call("fetch", {"n": n}) for n in range(200))
    await engine.run(scripted(*calls, tools=[fetch], limits=Limits(steps=200)), "p" * 800_000)

    assert 1_800_000 < await stored_bytes(engine) < 1.15 * 1_800_000


async def test_a_conversation_sees_its_history_and_stores_each_turn_once(engine, home):
    def model(run):
        return Reply(answer=f"{len(agent.prompt(run).messages)} messages")

    agent, last = Agent("chat", model), None
    for turn in range(30):
        last = await engine.run(agent, f"{turn} " + "x" * 10_000, continues=last)

    assert last.output == "59 messages"
    assert await stored_bytes(engine) < 1.2 * 300_000
    async with Engine(home=home) as other:
        assert await other.load(last.id) == last


async def stored_bytes(engine):
    infos = [
        await engine.log.requester.api(f"STREAM.INFO.{s}") for s in (*LOG_STREAMS, BLOB_STREAM)
    ]
    return sum(info["state"]["bytes"] for info in infos)


@pytest.mark.parametrize(("steps", "deleted"), [(3, 0), (3, 2), (40, 0), (40, 5), (40, 40)])
async def test_a_deleted_commit_is_reported_as_a_gap(engine, steps, deleted):
    @tool
    async def write(n: int) -> int:
        return n

    calls = (Call("write", {"n": n}) for n in range(steps))
    agent = scripted(*calls, tools=[write], limits=Limits(steps=steps))
    await engine.run(agent, "go", id="holed")
    stream, subject = locate(Journal("holed"))
    first = await engine.log.requester.api(
        f"STREAM.MSG.GET.{stream}", {"seq": 1, "next_by_subj": subject}
    )
    await engine.log.requester.api(
        f"STREAM.MSG.DELETE.{stream}", {"seq": first["message"]["seq"] + deleted}
    )

    with pytest.raises(DamagedLog, match="run 'holed' has a gap"):
        await engine.load("holed")
    with pytest.raises(DamagedLog, match="gap"):
        await engine.run(agent, "go", id="holed")
