"""What a service adds to an agent: types, dependencies, tenants, tokens, secrets and schedules."""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from hashlib import sha256
from random import Random
from typing import Any

from pydantic_core import to_json

from backtrail import (
    Agent,
    Call,
    Engine,
    Image,
    Provider,
    Reply,
    Request,
    Retention,
    Review,
    RunState,
    Schedule,
    ToolContext,
    Worker,
    handoff,
    tool,
)
from backtrail.engine.runtime.concurrency import for_each
from backtrail.observability.console.tokens import TokenStore
from bench.features.desk import NO_LIMIT, Order, desk, order, task
from bench.features.feature import Case, Feature, Table, counts_to_size, once
from bench.features.long_runs import all_steps, in_rounds
from bench.features.shapes import calling, keyed_write, shape

RUNS_A_TENANT = 2


async def connect(run: RunState) -> AsyncIterator[dict[str, int]]:
    yield {"limit": 10**6}


@tool(approve=lambda ctx, args: args.number > ctx.deps["limit"])
async def pay_within_limit(ctx: ToolContext[dict[str, int]], number: int) -> int:
    """Pay money back."""
    return ctx.deps["limit"] - number


def with_deps(steps: int) -> Agent:
    return calling(
        pay_within_limit, steps, deps=connect, instructions=lambda run: f"Step {len(run.steps)}."
    )


def passing_back_and_forth(steps: int) -> Agent:
    def passing(name: str, to: str, other: Agent | str) -> Agent:
        def rules(run: RunState) -> Reply:
            if len(run.steps) == steps:
                return Reply(answer="done")
            return Reply(calls=[Call(f"transfer_to_{to}")])

        limits = replace(NO_LIMIT, repeats=None)
        return Agent(name, rules, tools=[handoff(other)], limits=limits)

    return passing("triage", "billing", passing("billing", "triage", "triage"))


@tool(secrets=["key"])
async def rotate_key(ctx: ToolContext, number: int, old: str) -> str:
    """Swap a credential for a new one."""
    assert not old.startswith("[secret:")
    return ctx.keep_secret("key", sha256(f"{ctx.run.id} {number}".encode()).hexdigest()[:32])


@tool(effect="read", secrets=["key"])
async def make_key(ctx: ToolContext, number: int) -> str:
    """Fetch a short-lived credential."""
    return await rotate_key(ctx, number, "")


def last_key(run: RunState, n: int) -> dict[str, Any]:
    return {"number": n, "old": run.steps[-1].observations[0].output if run.steps else ""}


@tool(secrets=["key"], approve=True)
async def deploy(number: int) -> Order:
    """Take a step that may need a credential, once a person agrees."""
    return order(number)


@tool(effect="read")
async def photograph(number: int) -> Image:
    """Take a picture of a parcel."""
    return Image.of(b"\x89PNG\r\n\x1a\n" + Random(number).randbytes(20_000), "image/png")


class Typist(Provider):
    """Streams a list of orders, a line at a time."""

    name = "typist"

    def __init__(self, count: int) -> None:
        self._answer = to_json([order(n) for n in range(count)], indent=1).decode()

    async def reply(self, request: Request) -> Reply:
        for line in self._answer.splitlines(keepends=True):
            request.on_text(line)
            await asyncio.sleep(0)
        return Reply(answer=self._answer)


async def a_typist(c: Case) -> None:
    c.agent = Agent("typist", Typist(c.size), output=list[Order])


async def typed_answer(c: Case) -> int:
    return len((await c.engine.run(c.agent, "Go.")).result)


async def followed_answer(c: Case) -> int:
    async with Worker(c.engine, c.agent):
        run = await c.engine.submit(c.agent, "Go.")
        async for _ in c.engine.follow(run):
            pass
    return len((await c.engine.load(run, c.agent)).result)


payer = calling(keyed_write, args=lambda run, n: {"key": run.input})


async def a_run_for_each_tenant(c: Case) -> int:
    """All use the same business key."""
    runs = [await c.engine.run(payer, c.id, tenant=f"t{n}") for n in range(c.size)]
    return sum(run.steps[0].observations[0].output == "paid" for run in runs)


@once
async def many_tenants(c: Case) -> None:
    def add(n: int) -> Any:
        return c.engine.run(desk, task(1, "reopen"), tenant=f"shop-{n % c.size}")

    await for_each(range(RUNS_A_TENANT * c.size), add)
    await Review(c.engine).modes()


async def a_large_tenant(c: Case) -> None:
    await for_each(range(c.size), lambda n: c.engine.run(payer, str(n), tenant=c.id))


@once
async def many_tokens(c: Case) -> dict[str, str]:
    await c.engine.run(desk, task(1), id="theirs", tenant="acme")
    store = TokenStore(c.engine.home)
    return {"token": [store.add(f"user-{n}", "viewer", "acme") for n in range(c.size)][-1]}


async def with_the_token(c: Case) -> list[str]:
    async def show() -> str:
        return (await c.client.get("/api/runs/theirs", headers=headers)).json()["tenant"]

    headers = {"Authorization": f"Bearer {c.token}"}
    return [await show() for _ in range(20)]


async def missed_ticks(c: Case) -> None:
    """An engine whose clock has jumped by `size` minutes since it last served the schedule."""
    jump = 0
    engine = Engine(c.engine.home, clock=lambda: now + jump)
    c.schedule, now = Schedule("* * * * *", desk, missed="all", name=c.id), time.time()
    c.later = await c.stack.enter_async_context(engine)
    await c.schedule.catch_up(c.later)
    jump = 60 * c.size


def has_size(c: Case, items: list[Any]) -> bool:
    return len(items) == c.size


STEPS = [
    shape("deps and instructions", with_deps),
    shape("handoffs", passing_back_and_forth),
    shape("kept secrets", lambda n: calling(rotate_key, n, args=last_key)),
    shape("pictures", lambda n: calling(photograph, n)),
    Feature(
        "secrets, approvals",
        None,
        all_steps,
        python=lambda c: in_rounds(c, calling(deploy, c.size), "Go."),
    ),
]
AT_ONCE = shape("kept secrets, at once", lambda n: calling(make_key, at_once=n))
ITEMS = [
    Feature("typed output", a_typist, counts_to_size, python=typed_answer),
    Feature("typed output, followed", a_typist, counts_to_size, python=followed_answer),
]
TENANTS = [
    Feature("tenants, a run each", None, counts_to_size, python=a_run_for_each_tenant),
    Feature(
        "tenants, one's runs",
        many_tenants,
        lambda c, runs: len(runs) == RUNS_A_TENANT,
        python=lambda c: Review(c.engine).runs(tenant="shop-1"),
        cli="runs --all --tenant shop-1",
        http="GET /runs?tenant=shop-1",
    ),
    Feature(
        "tenants, one's report",
        many_tenants,
        lambda c, report: report["runs"]["failed"] == RUNS_A_TENANT,
        python=lambda c: Review(c.engine).report(all=True, tenant="shop-1"),
        cli="report --all --tenant shop-1",
        http="GET /report?all=true&tenant=shop-1",
    ),
]
FORGET = Feature(
    "forget --tenant",
    a_large_tenant,
    lambda c, done: len(done["runs"]) == c.size,
    python=lambda c: Retention(c.engine).forget(tenant=c.id),
    cli="forget --tenant $id",
)
TOKENS = [
    Feature(
        "token, 20 requests", many_tokens, lambda c, r: r == ["acme"] * 20, http=with_the_token
    ),
    Feature("token list", many_tokens, has_size, cli="token list"),
    Feature(
        "token add",
        many_tokens,
        lambda c, made: made["token"].startswith("bt_"),
        cli="token add $id --role viewer",
    ),
]
TICKS = Feature(
    "schedule, missed ticks", missed_ticks, has_size, python=lambda c: c.schedule.catch_up(c.later)
)

TABLES = [
    Table(20, "steps", STEPS),
    Table(20, "calls", [AT_ONCE]),
    Table(50, "items", ITEMS),
    Table(30, "tenants", TENANTS),
    Table(30, "runs", [FORGET]),
    Table(30, "tokens", TOKENS),
    Table(50, "ticks", [TICKS]),
]
