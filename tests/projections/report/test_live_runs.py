"""The report reads what the real runner writes."""

import asyncio
import time

from backtrail import Agent, Call, Limits, Reply, Review, ToolError, check, tool


@tool(effect="read")
async def lookup(order: str) -> str:
    """Find an order."""
    if order == "missing":
        raise ToolError("there is no such order", kind="not_found")
    return order


@tool(timeout=0.05, approve=lambda args: args.order == "large")
async def refund(order: str) -> str:
    """Pay money back."""
    await asyncio.sleep(5)
    return "paid"


@check
def paid_if_promised(run):
    return run.output != "refund done"


def model(run):
    task, steps = run.input, len(run.steps)
    if task == "endless":
        return Reply(calls=[Call("lookup", {"order": str(steps)})])
    if task == "stubborn":
        return Reply(calls=[Call("lookup", {"wrong": steps})])
    if not steps:
        name = {"slow": "refund", "large": "refund", "typo": "look_up"}.get(task, "lookup")
        return Reply(calls=[Call(name, {"order": task})])
    return Reply(answer="refund done" if task == "lie" else "bye", gave_up=task == "missing")


async def test_each_kind_of_ending_lands_in_its_mode(engine):
    tools = [lookup, refund]
    agent = Agent(
        "shop", model=model, tools=tools, checks=[paid_if_promised], limits=Limits(steps=3)
    )
    for task in ("fine", "typo", "missing", "lie", "endless", "stubborn", "slow", "large"):
        await engine.run(agent, task, id=task)

    report = await Review(engine, clock=lambda: time.time() + 2 * 86_400).report(all=True)
    runs = report.runs
    assert (runs.completed, runs.recovered, runs.failed, runs.open) == (2, 1, 4, 2)
    assert {mode.examples[0]: mode.kind for mode in report.modes if mode.failed_runs} == {
        "missing": "not_found",
        "lie": "check_failed",
        "endless": "limit",
        "stubborn": "invalid_input",
    }
    waiting = {task.topic: task.items[0].run_id for task in report.act_today}
    assert waiting == {"in_doubt": "slow", "approval": "large"}
