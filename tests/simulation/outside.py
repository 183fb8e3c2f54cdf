"""The system that tools act on. It keeps its own ledger, and knows nothing of the log."""

import asyncio
from concurrent.futures import Future
from types import SimpleNamespace
from typing import NamedTuple

from backtrail import CannotHappen, Happened, NotFound, ToolError
from backtrail.tools.execution.awaitable import ThreadCall
from simulation.network import deliver

_TROUBLES = (
    "throttled",
    "unauthorised",
    "declined",
    "slow request",
    "slow reply",
    "error before",
    "error after",
    "garbled reply",
    "driver error before",
    "driver error after",
)
# A tool that is not atomic goes on after its change, and that next request can fail in any way.
_LATER_TROUBLES = {
    "refused after": ConnectionRefusedError,
    "throttled after": lambda: ToolError("slow down", kind="rate_limit"),
    "declined after": lambda: ToolError("no such address", kind="business_rule"),
}


class DriverError(Exception):
    """Of a library that the engine has never heard of."""


class Request(NamedTuple):
    run_id: str
    call_id: str
    attempt: int
    tool: str
    effect: str
    order: int
    idempotency_key: str
    atomic: bool


class Outside:
    def __init__(self, scheduler, faults, random, history):
        self._scheduler, self._faults, self._random = scheduler, faults, random
        self._history = history
        self.ledger = []
        """The requests that took effect."""
        self._voided = {}

    async def call(self, tool, ctx, args):
        request = self._start(tool, ctx, args)
        await asyncio.sleep(0)  # a process can die between an intent's ack and the request
        process = asyncio.get_running_loop()
        reply = process.create_future()
        self._send(request, lambda result: deliver(reply, result))
        return self._heard(process, request, await reply)

    def call_in_thread(self, tool, ctx, args):
        """Like a sync tool, whose result can still come after its timeout."""
        process, thread = asyncio.get_running_loop(), Future()
        thread.set_running_or_notify_cancel()
        request = self._start(tool, ctx, args)

        def finish(result):
            deliver(thread, self._heard(process, request, result))

        self._send(request, lambda result: process.call_soon(finish, result))
        return ThreadCall(thread)

    async def undo(self, ctx, order):
        tool = SimpleNamespace(name=ctx.run.calls[ctx.call_id].tool, effect="write", atomic=False)
        return await self.call(tool, ctx, {"order": order})

    async def reconcile(self, ctx):
        await asyncio.sleep(self._faults.moment())
        if self._faults.strikes("tool trouble"):
            raise ToolError("no answer", kind="unavailable")
        if self.took_effect(ctx.run_id, ctx.call_id):
            answer = Happened(f"done {ctx.run_id} {ctx.call_id}")
        elif self._random.random() < 0.5:
            answer = NotFound()
        else:
            self.void(ctx.run_id, ctx.call_id, ctx.attempt)
            answer = CannotHappen()
        await asyncio.sleep(self._faults.moment())
        return answer

    def took_effect(self, run_id, call_id):
        return any(made[:2] == (run_id, call_id) for made in self.ledger)

    def void(self, run_id, call_id, attempt):
        """Refuse this attempt and those before it, should they still arrive."""
        self._voided[run_id, call_id] = max(attempt, self._voided.get((run_id, call_id), 0))

    def _start(self, tool, ctx, args):
        about = ctx.run_id, ctx.call_id, ctx.attempt, tool.name, tool.effect
        request = Request(*about, args["order"], ctx.idempotency_key, tool.atomic)
        self._history.started(asyncio.get_running_loop().name, request)
        return request

    def _heard(self, process, request, result):
        if isinstance(result, str):
            self._history.confirmed.append((process.name, request))
        return result

    def _send(self, request, reply):
        faults, later = self._faults, self._scheduler.later
        troubles = _TROUBLES if request.atomic else (*_TROUBLES, *_LATER_TROUBLES)
        if "_keyed" in request.tool:  # few calls meet at a key, and fewer after a decline
            troubles += ("declined",) * 6
        trouble = faults.strikes("tool trouble") and self._random.choice(troubles)

        def arrive():
            delay = faults.age() if trouble == "slow reply" else faults.moment()
            later(delay, reply, self._serve(request, trouble))

        later(faults.age() if trouble == "slow request" else faults.moment(), arrive)

    def _serve(self, request, trouble):
        if request.attempt <= self._voided.get(request[:2], 0):
            return ToolError("voided", kind="business_rule", happened=False)
        if trouble == "throttled":
            return ToolError("slow down", kind="rate_limit")
        if trouble == "unauthorised":
            return ToolError("token expired", kind="auth", happened=False)
        if trouble == "error before":
            return ToolError("bad gateway", kind="unavailable")
        if trouble == "driver error before":
            return DriverError()
        key = request.tool, request.idempotency_key
        done_before = request.effect == "idempotent" and any(
            (made.tool, made.idempotency_key) == key for made in self.ledger
        )
        if trouble == "declined" and not done_before:
            self.void(*request[:3])
            return ToolError("the order is closed", kind="business_rule")
        if request.effect != "read" and not done_before:
            self.ledger.append(request)
        if trouble == "error after":
            return ToolError("bad gateway", kind="unavailable")
        if trouble == "driver error after":
            return DriverError()
        if trouble in _LATER_TROUBLES:
            return _LATER_TROUBLES[trouble]()
        return object() if trouble == "garbled reply" else f"done {request[0]} {request[1]}"
