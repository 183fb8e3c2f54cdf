"""Random tools under every policy, error branch, undo and redrive. Their ledger is the truth."""

from collections import Counter

import httpx
from hypothesis import given, settings
from hypothesis import strategies as st

from backtrail import (
    AskPerson,
    Debugger,
    Fail,
    Fallback,
    Pause,
    Refresh,
    Retry,
    Step,
    TellModel,
    ToolError,
    WaitAndRetry,
    Workflow,
    failed,
    tool,
)
from backtrail.engine.replay.writes import Forks
from backtrail.testing import Clock, memory_engine


def status(code):
    request = httpx.Request("POST", "http://shop.invalid")
    return httpx.HTTPStatusError("no", request=request, response=httpx.Response(code))


REFUSALS = {
    "refused": ConnectionRefusedError,
    "401": lambda: status(401),
    "422": lambda: status(422),
    "429": lambda: status(429),
    "throttled": lambda: ToolError("slow down", "rate_limit"),
    "declined": lambda: ToolError("no", "business_rule"),
}
OTHER_ERRORS = {
    "driver": type("DriverError", (Exception,), {}),
    "bug": KeyError,
    "timeout": TimeoutError,
    "409": lambda: status(409),
    "503": lambda: status(503),
}
ENDINGS = [*REFUSALS, *OTHER_ERRORS, "result", "invalid result", "vouches", "wrapped refusal"]
RESPONSES = {
    "retry": lambda spare: Retry(4, backoff=0.001),
    "wait": lambda spare: WaitAndRetry(5, times=2),
    "refresh": lambda spare: Refresh(lambda: None),
    "fallback": Fallback,
    "tell": lambda spare: TellModel(),
    "ask": lambda spare: AskPerson(),
    "pause": lambda spare: Pause(),
    "fail": lambda spare: Fail(),
}
KINDS = "transient", "auth", "invalid_input", "business_rule", "bad_output", "internal", "unknown"


class Shop:
    """Each attempt reads, pays or not, and ends as its script says. No declaration is false."""

    def __init__(self, script, atomic, idempotent):
        self.script, self.atomic, self.idempotent = list(script), atomic, idempotent
        self.ledger, self.calls = Counter(), set()
        self.paid_and_declined = False

    async def pay(self, ctx):
        pays, ending = self.script.pop(0) if self.script else (True, "result")
        pays = pays or "result" in ending
        # An atomic tool pays with its last request, so that one was not refused.
        pays &= not (self.atomic and ending in (*REFUSALS, "wrapped refusal"))
        if pays and not (self.idempotent and ctx.idempotency_key in self.calls):
            self.calls.add(ctx.idempotency_key)
            self.ledger["paid"] += 1
        self.paid_and_declined |= pays and ending == "declined"
        if "result" in ending:
            return "paid" if ending == "result" else object()
        if ending == "vouches":
            raise ToolError("no receipt", "unavailable", happened=pays)
        if ending == "wrapped refusal":
            raise RuntimeError("no") from ConnectionRefusedError()
        raise (REFUSALS | OTHER_ERRORS)[ending]()

    async def refund(self):
        self.ledger["refunded"] += 1

    def is_paid(self):
        return self.ledger["paid"] > self.ledger["refunded"]


class Unforked(Debugger):
    async def _forks(self):
        return Forks([])  # spares each example the making of tables


@settings(max_examples=300)
@given(
    script=st.lists(st.tuples(st.booleans(), st.sampled_from(ENDINGS)), min_size=1, max_size=4),
    responses=st.lists(st.sampled_from(list(RESPONSES)), max_size=3, unique=True),
    flags=st.sets(st.sampled_from(["atomic", "idempotent", "undo", "keyed", "branch", "person"])),
)
async def test_no_ledger_shows_a_payment_twice(script, responses, flags):
    shop, clock = Shop(script, "atomic" in flags, "idempotent" in flags), Clock()
    declared = {
        "atomic": shop.atomic,
        "effect": "idempotent" if shop.idempotent else "write",
        "undo": shop.refund if "undo" in flags else None,
        "breaker": None,
    }
    spare = tool(shop.pay, name="spare", **declared)
    policy = [RESPONSES[name](spare) for name in responses]
    key = (lambda args: "17") if "keyed" in flags else None
    pay = tool(shop.pay, key=key, on=dict.fromkeys(KINDS, policy), **declared)

    def give_up():
        raise ToolError("out of stock", "business_rule")

    steps = [Step("pay", pay)]
    steps += [Step("other", spare, when=failed("pay"))] * ("branch" in flags)
    steps += [Step("ship", give_up, after=[step.name for step in steps])]
    agent = Workflow("shop", steps).agent()

    async def drive_until_idle(engine, run):
        """A person looks before saying what happened, and approves nothing."""
        for _ in range(20):
            run = await engine.run(agent, id=run.id)
            if run.ended or (wait := run.waiting[0]).reason == "approval":
                break
            if wait.reason == "timer":
                clock.advance(60)
            elif "person" not in flags:
                break
            elif wait.reason == "in_doubt":
                await engine.resolve(run, wait.call_id, happened=shop.is_paid())
            else:
                await (engine.resume(run) if run.paused else engine.send(run, "Go on."))
        return run

    async with memory_engine(clock) as engine:
        run = await drive_until_idle(engine, await engine.run(agent))
        debugger = Unforked(engine)
        [redrive] = await debugger.redrive(agent, await debugger.plan_redrive(agent, runs=[run]))
        if redrive.status:
            await drive_until_idle(engine, await engine.load(redrive.id))
        if "keyed" in flags and "branch" not in flags:
            await drive_until_idle(engine, await engine.run(agent))

    # A branch for a tool's own decline is its author's word that nothing was paid.
    allowed = 1 + (shop.paid_and_declined and "branch" in flags)
    assert 0 <= shop.ledger["paid"] - shop.ledger["refunded"] <= allowed
