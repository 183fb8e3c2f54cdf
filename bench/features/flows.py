"""Flows, by their number of steps, of calls awaited together, and of waits.

A flow that waits keeps nothing, and runs again from the top. So the rows that wait at every step
grow as the square, while one resume is linear.
"""

import asyncio

from backtrail import Agent, Debugger, FlowContext, Worker, flow
from bench.features.desk import look_up, order
from bench.features.feature import Case, Feature, Table, counts_to_size
from bench.features.long_runs import all_steps, in_rounds
from bench.features.one_run import completed, listed


@flow
async def one_by_one(count: int) -> int:
    return len([await look_up(number) for number in range(count)])


@flow
async def together(count: int) -> int:
    return len(await asyncio.gather(*map(look_up, range(count))))


@flow
async def in_branches(count: int) -> int:
    async def branch(number: int) -> object:
        return await look_up((await look_up(number)).id + count)

    return len(await asyncio.gather(*map(branch, range(count))))


@flow
async def recording(ctx: FlowContext, count: int) -> int:
    return len([await ctx.record(order, number) for number in range(count)])


@flow
async def recording_together(ctx: FlowContext, count: int) -> int:
    return len(await asyncio.gather(*(ctx.record(order, number) for number in range(count))))


@flow
async def asking(ctx: FlowContext, count: int) -> int:
    return len([await ctx.ask(f"And number {number}?") for number in range(count)])


@flow
async def sleeping(ctx: FlowContext, count: int) -> int:
    return len([await ctx.sleep(0.001) for _ in range(count)])


@flow
async def asking_last(ctx: FlowContext, count: int) -> int:
    found = [await look_up(number) for number in range(count)]
    await ctx.ask("Is that all?")
    return len(found)


@flow
async def together_then_asking(ctx: FlowContext, count: int) -> int:
    found = await asyncio.gather(*map(look_up, range(count)))
    await ctx.ask("Is that all?")
    return len(found)


async def result(c: Case, agent: Agent, **options: str) -> int:
    return (await c.engine.run(agent, c.size, **options)).result


def a_run(name: str, agent: Agent) -> Feature:
    return Feature(f"flow, {name}", None, counts_to_size, python=lambda c: result(c, agent))


def resumed(name: str, agent: Agent) -> Feature:
    async def answered(c: Case) -> None:
        await c.engine.send(await c.engine.run(agent, c.size, id=c.id), "Yes.")

    return Feature(
        f"flow, {name}",
        answered,
        lambda c, run: run["output"] == c.size,
        python=lambda c: c.engine.run(agent, id=c.id),
        cli=f"run {__name__}:{agent.name} --id $id",
    )


async def woken_by_a_worker(c: Case) -> int:
    async with Worker(c.engine, sleeping):
        await listed(c.engine.follow(await c.engine.submit(sleeping, c.size, id=c.id)))
    return (await c.engine.load(c.id)).result


async def an_ended_flow(c: Case) -> None:
    await result(c, one_by_one, id=c.id)


STEPS = [
    a_run("steps", one_by_one),
    a_run("recorded values", recording),
    resumed("resumed", asking_last),
    Feature(
        "flow, replay",
        an_ended_flow,
        lambda c, replay: replay["status"] == "same" and replay["steps"] >= c.size,
        python=lambda c: Debugger(c.engine).replay(c.id, one_by_one),
    ),
    Feature(
        "flow, fork",
        an_ended_flow,
        completed,
        python=lambda c: Debugger(c.engine).fork(c.id, one_by_one, at=c.size),
    ),
]
CALLS_AT_ONCE = [
    a_run("gather", together),
    a_run("branches", in_branches),
    a_run("gathered values", recording_together),
    resumed("a gather resumed", together_then_asking),
]

WAITS = [
    Feature("flow, questions", None, all_steps, python=lambda c: in_rounds(c, asking, c.size)),
    Feature("flow, timers", None, counts_to_size, python=woken_by_a_worker),
]

TABLES = [Table(30, "steps", STEPS), Table(50, "calls", CALLS_AT_ONCE), Table(30, "waits", WAITS)]
