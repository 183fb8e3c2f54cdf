"""Twelve refunds, and a model that reads its instructions, for the tests of evals."""

from backtrail import Agent, Call, Provider, Reply, Usage, check, tool

OLD, FIX, MIXED = "Refund.", "Refund, also when late.", "Refund, also when late. Round big ones."
KINDS = ["late"] * 4 + ["big"] * 4 + ["plain"] * 4
LATE, BIG, PLAIN = ([f"r{n:02}" for n in range(at, at + 4)] for at in (0, 4, 8))


class Clerk(Provider):
    name = "clerk"

    def __init__(self):
        self.asked = []

    async def reply(self, request):
        run, told = request.run, request.prompt.instructions
        self.asked.append((run.id, len(run.steps)))
        kind, order = run.input.split()
        paid = {"usage": Usage(input_tokens=10), "cost": 0.01}
        if not run.steps:
            return Reply(calls=[Call("lookup", {"order": order})], **paid)
        found = run.steps[0].observations[0].output
        if len(run.steps) > 1 or found["refunded"] or (kind == "late" and "late" not in told):
            return Reply(answer="Refunded.", **paid)
        amount = 50 if kind == "big" and "Round" in told else found["amount"]
        return Reply(calls=[Call("refund", {"order": order, "amount": amount})], **paid)


@check
def paid(run):
    return any(each.tool == "refund" for step in run.steps for each in step.actions) or "not paid"


def desk(ledger, **options):
    @tool(effect="read", cache=60)
    async def lookup(order: str) -> dict:
        """Find an order."""
        return {"amount": 40, "refunded": order in ledger}

    @tool(key=lambda args: args.order, **options)
    async def refund(order: str, amount: float) -> str:
        """Pay money back."""
        ledger.append(order)
        return f"paid {order}"

    return Agent("desk", Clerk(), instructions=OLD, tools=[lookup, refund], checks=[paid])


async def record(engine, agent):
    for n, kind in enumerate(KINDS):
        await engine.run(agent, f"{kind} o{n}", id=f"r{n:02}", tenant="ab"[n % 2])
    agent.model.asked.clear()


LEDGER = []
agent = desk(LEDGER)
