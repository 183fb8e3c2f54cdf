import random
from dataclasses import dataclass
from decimal import Decimal

import pytest
from agents import Agent, RunContextWrapper, function_tool, handoff
from pydantic import BaseModel, SecretStr

from backtrail.integrations.openai_agents import durable
from support.flows import finish, resumed_after_each_event
from support.wrapped_agents import sdk_model

CHOOSE, BOOK = ("choose", {"seat": "1A"}), ("book", {})


class Seat(BaseModel):
    name: str
    price: Decimal


class Trip(BaseModel):
    seats: list[Seat] = []
    flight: float | None = None
    password: str = "given by deps"
    token: SecretStr | None = None


@dataclass(slots=True)
class Counter:
    seats: int = 0


@function_tool
def choose(ctx: RunContextWrapper, seat: str) -> str:
    if isinstance(ctx.context, Counter):
        ctx.context.seats += 1
    else:
        ctx.context.seats.append(Seat(name=seat, price="9.50"))
        ctx.context.token = SecretStr("made by a tool")
    return "chosen"


@function_tool
def book(ctx: RunContextWrapper) -> str:
    return repr(ctx.context.seats)


def booking(provider, deps, **options):
    theirs = Agent("a", model=sdk_model(provider.url), tools=[choose, book])
    tools = {"choose": {"effect": "idempotent"}, "book": {"effect": "read", "approve": True}}
    return durable(theirs, deps=deps, tools=tools, **options)


@pytest.mark.sweep
async def test_what_a_tool_sets_survives_a_kill_after_each_event(provider):
    provider.turns = [[CHOOSE], [CHOOSE, BOOK], "{results}"]
    seats = repr([Seat(name="1A", price="9.50")] * 2)
    agent = booking(provider, lambda run: Trip())
    async for _, run in resumed_after_each_event(agent, "Go.", lambda: None):
        assert run.output == f"chosen | chosen | {seats}", run.error


async def test_the_next_turn_has_it_and_neither_the_model_nor_the_log_has_more(engine, provider):
    provider.turns = [[CHOOSE], "Chosen.", [BOOK], [BOOK], "{results}"]
    agent = booking(provider, lambda run: Trip())
    first = await engine.run(agent, "Go.")
    run = await finish(engine, agent, await engine.run(agent, "Book.", continues=first))
    assert "price=Decimal('9.50')" in run.output
    assert "9.50" not in str(provider.requests[2])
    assert list(run.data["context"]) == ["seats"]
    assert "given by deps" not in str(await engine.events(first))


async def test_no_dependency_or_credential_is_stored_with_a_field_that_changes(engine, provider):
    @function_tool
    def log_in(ctx: RunContextWrapper) -> str:
        ctx.context["customers"] = [*ctx.context["customers"], "bo"]
        ctx.context |= {"api_token": "hush", "headers": {"Authorization": "hush"}, "seat": "1A"}
        return "in"

    provider.turns = [[("log_in", {})], "Done."]
    theirs = Agent("a", model=sdk_model(provider.url), tools=[log_in])
    run = await engine.run(durable(theirs, deps=lambda run: {"customers": ["hush"]}), "Go.")
    assert list(run.data["context"]) == ["seat"]
    assert "hush" not in str(await engine.events(run))


async def test_a_shared_context_is_not_set_back(engine, provider):
    provider.turns, shared = [[CHOOSE], [BOOK], "{results}"], Counter()
    agent = booking(provider, lambda run: shared)
    first, _ = await engine.run(agent, "Go."), await engine.run(agent, "Go.")
    assert ((await finish(engine, agent, first)).output, shared.seats) == ("chosen | 2", 2)


@pytest.mark.parametrize(("options", "seats"), [({}, 1), ({"data": None}, 0)])
async def test_a_field_of_a_dataclass_is_kept_unless_told_not_to(engine, provider, options, seats):
    provider.turns = [[CHOOSE], [BOOK], "{results}"]
    agent = booking(provider, lambda run: Counter(), **options)
    run = await finish(engine, agent, await engine.run(agent, "Go."))
    assert run.output == f"chosen | {seats}"


async def test_a_number_that_a_harmless_hook_drew_stays_the_same(engine, provider):
    def draw(ctx):
        ctx.context.flight = random.random()

    seats = Agent(
        "seats",
        instructions=lambda ctx, agent: f"Flight {ctx.context.flight}",
        model=sdk_model(provider.url),
        tools=[book],
    )
    triage = Agent("a", model=sdk_model(provider.url), handoffs=[handoff(seats, on_handoff=draw)])
    provider.turns = [[("transfer_to_seats", {})], [BOOK], "Done."]
    agent = durable(triage, deps=lambda run: Trip(), tools={"book": {"approve": True}})
    await finish(engine, agent, await engine.run(agent, "Go."))
    before, after = (request["messages"][0]["content"] for request in provider.requests[1:])
    assert before == after != "Flight None"
