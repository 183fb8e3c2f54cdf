"""Times an eval against its model's own time: `python bench/evals.py [CASES]`.

Each case takes five turns of a model that needs a second, and 100 run at once, on a real server.
It exits with 1 if the eval takes more than 1.2 times what the model alone would.
"""

import asyncio
import math
import sys
import time
from dataclasses import replace
from tempfile import TemporaryDirectory

from backtrail import Agent, Call, Debugger, Engine, Reply, RunState, tool
from backtrail.engine.runtime.concurrency import for_each

TURNS, AT_ONCE, SECONDS, BAR = 5, 100, 1.0, 1.2


@tool(effect="read")
async def look(order: str, page: int) -> str:
    """Read a page of an order."""
    return f"page {page} of {order}"


@tool
async def refund(order: str) -> str:
    """Pay money back."""
    return "paid"


async def quick(run: RunState) -> Reply:
    """Read three pages, refund, and answer."""
    if len(run.steps) < TURNS - 2:
        return Reply(calls=[Call("look", {"order": run.input, "page": len(run.steps)})])
    if len(run.steps) < TURNS - 1:
        return Reply(calls=[Call("refund", {"order": run.input})])
    return Reply(answer="Refunded.")


async def slow(run: RunState) -> Reply:
    """Do the same, in a second."""
    await asyncio.sleep(SECONDS)
    return await quick(run)


async def main(cases: int) -> bool:
    """Record the runs, time their eval, and return whether it is within the bar."""
    agent = Agent("support", quick, tools=[look, refund])
    with TemporaryDirectory() as home:
        async with Engine(home) as engine:
            await for_each(range(cases), lambda n: engine.run(agent, f"order {n}"))
            began, cpu = time.perf_counter(), time.process_time()
            result = await Debugger(engine).evaluate(
                replace(agent, model=slow), concurrency=AT_ONCE
            )
            took, cpu = time.perf_counter() - began, time.process_time() - cpu
    own = math.ceil(cases / AT_ONCE) * TURNS * SECONDS
    print(f"{len(result.still_passing):,} of {cases:,} cases still pass.")
    print(
        f"{took:.1f} s, or {took / own:.2f} times the model's {own:g} s, with {cpu:.1f} s of CPU."
    )
    return len(result.still_passing) == cases and took <= BAR * own


if __name__ == "__main__":
    sys.exit(not asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 1_000)))
