"""A payment service that pays whenever it is asked, and an agent that uses it.

The service ignores idempotency keys, so only the engine stands between a fault and a double
payment. Its ledger is the evidence.
"""

import asyncio
import json
import os
import zlib
from collections import Counter
from pathlib import Path

from aiohttp import web

from backtrail import (
    Agent,
    Call,
    CannotHappen,
    Happened,
    Reply,
    ToolContext,
    ToolError,
    sleep,
    tool,
)
from backtrail.engine.nats.archived_log import ArchivedLog

LARGE = 1_500_000
VOIDED = "This attempt was voided."


class PaymentService:
    def __init__(self, before_request, before_reply):
        """The hooks are given the calling worker's pid while it waits at that point."""
        self.ledger = Counter()
        self.intents = set()
        """Each attempt that a worker was about to make, as (order, call id, number)."""
        self._voided = set()
        self._before_request, self._before_reply = before_request, before_reply

    async def __aenter__(self):
        app = web.Application()
        app.router.add_post("/{operation}", self._handle)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def void(self, order, call_id, number):
        """Whether the order is paid. If it is not, this attempt never will be."""
        self._voided.add((order, call_id, number))
        return order in self.ledger

    async def _handle(self, request):
        operation, query = request.match_info["operation"], request.query
        order, pid = query["order"], int(query["pid"])
        attempt = order, query["call"], int(query["attempt"])
        if operation == "about-to-pay":
            self.intents.add(attempt)
            self._before_request(pid)
        elif operation == "void":
            self.void(*attempt)
        elif attempt in self._voided:
            return web.json_response(False)
        else:
            self.ledger[order] += 1
            self._before_reply(pid)
        return web.json_response(order in self.ledger)


async def _ask(ctx, operation, order):
    query = {"order": order, "call": ctx.call_id, "attempt": ctx.attempt, "pid": os.getpid()}
    return (await ctx.http.post(f"{os.environ['PAYMENTS_URL']}/{operation}", params=query)).json()


async def _pay(ctx: ToolContext, order: str) -> str:
    """Pay for an order."""
    await _ask(ctx, "about-to-pay", order)
    if not await _ask(ctx, "pay", order):
        raise ToolError(VOIDED, kind="business_rule")
    return "paid"


async def _void(ctx: ToolContext, order: str):
    return Happened("paid") if await _ask(ctx, "void", order) else CannotHappen()


@tool(effect="read")
async def look_up(size: int) -> str:
    """Fetch the order's papers."""
    await asyncio.sleep(0.2)
    return "paper " * (size // 6)


async def model(run):
    """Orders differ: some sleep, some have large papers, and some need a person."""
    await asyncio.sleep(0.05)
    number = run.input
    plan = [
        Call("look_up", {"size": LARGE if number % 100 == 7 else 60}),
        *([Call("sleep", {"seconds": 1})] if number % 5 == 1 else []),
        Call("pay_by_hand" if number % 4 == 2 else "pay", {"order": run.id}),
        Call("look_up", {"size": 6}),
    ]
    # A frozen worker may wake to report that its attempt was voided. Only then is it asked again.
    results = [step.observations[0] for step in run.steps]
    done = [seen for seen in results if not (seen.error and VOIDED in seen.error.message)]
    if len(done) < len(plan):
        return Reply(calls=[plan[len(done)]])
    return Reply(answer=done[-2].output)


agent = Agent(
    "cashier",
    model,
    tools=[
        look_up,
        sleep,
        tool(_pay, name="pay", reconcile=_void),
        tool(_pay, name="pay_by_hand", approve=lambda args: True),
    ],
)


def fingerprint(events):
    return zlib.crc32(b",".join(events))


def record_acknowledgements(path):
    """Have this process note each commit in a file, as soon as the log acknowledges it."""
    append = ArchivedLog.append

    def note(*commit):
        with Path(path).open("a") as file:
            file.write(json.dumps(commit) + "\n")

    async def noted(self, journal, after, events, wake=None):
        end = await append(self, journal, after, events, wake)
        note(journal.name, end.seq, fingerprint(events))
        return end

    ArchivedLog.append = noted
