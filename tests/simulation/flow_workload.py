"""Random flows: branches that await tools, a model and recorded values, at the same time."""

import asyncio
from random import Random

from backtrail import Reply, ToolError, Usage, flow

USAGE = Usage(input_tokens=10)


class FlowTrouble(ToolError):
    """Ends tasks of a flow, which is no fault of the engine."""


def random_flow(name, random, faults, tools, **options):
    """A flow whose arguments follow from all that it has been given, so a wrong replay shows."""
    plan = [
        [random.choices([*tools, "model", "draw"], k=random.randint(1, 2)) for _ in range(width)]
        for width in random.choices((1, 1, 2, 3), k=random.choice((1, 2)))
    ]
    fails, catches = random.random() < 0.2, random.random() < 0.7

    async def model(run):
        await asyncio.sleep(faults.moment())
        if faults.strikes("model trouble"):
            raise FlowTrouble("no reply", kind=random.choice(("unavailable", "auth")))
        return Reply(answer=random.random(), usage=USAGE)

    async def draw():
        await asyncio.sleep(faults.moment())
        return random.random()

    async def branch(ctx, number, items, seen):
        for place, item in enumerate(items):
            try:
                if item == "model":
                    seen += await ctx.model(model, str(number))
                elif item == "draw":
                    seen += str(await ctx.record(draw))
                else:
                    await ctx.call(item, Random(seen).randrange(3))
            except ToolError as error:
                if item == "model" and not catches:
                    raise
                follows_a_call = any(each in tools for each in items[:place])
                seen += error.kind if item == "model" or follows_a_call else ""  # c1-1 is corrected
        return seen

    async def body(ctx):
        seen = ""
        for branches in plan:
            together = (branch(ctx, n, items, seen) for n, items in enumerate(branches))
            seen = "".join(await asyncio.gather(*together))
        if fails:
            raise FlowTrouble("The flow gives up.", "business_rule")
        return seen

    return flow(body, name=name, tools=tools, **options)
